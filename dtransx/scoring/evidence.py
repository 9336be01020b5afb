"""A run's evidence, joined with its vectors: shortlists for queries, and probabilities of triples.

A query is a row of (given entity, role), and an edge a row of (entity, role, target), as in
``evidence/index.py``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dtransx.evidence import pairs
from dtransx.evidence.blend import BY_VECTORS, SHORTLIST, Blend, Shortlists, among_unknown
from dtransx.evidence.classifier import Classifier
from dtransx.evidence.features import candidate_features, query_features
from dtransx.evidence.index import GraphIndex, as_queries, both_ways, build_index
from dtransx.evidence.reasons import Reason, best_reasons
from dtransx.evidence.rules import Rules
from dtransx.kernels.model import HEAD, TAIL
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.known import KnownAnswers, known_triples
from dtransx.scoring.scan import Span
from dtransx.scoring.top_k import NOBODY, top_entities
from dtransx.scoring.typed import TypedEntities
from dtransx.store.graph import StoredGraph

_NUMBERS_AT_ONCE = 1 << 23  # of the candidates' vectors and features
_FEATURE_NUMBERS = 200  # of one candidate, with their copies


class Classifiers(NamedTuple):
    """All that is fitted on validation triples."""

    blend: Blend
    promise: Classifier
    pairs: Classifier


def index_of(graph: StoredGraph) -> GraphIndex:
    """Of the triples that are learned."""
    learned = partial(known_triples, graph, *graph.learned)
    return build_index(learned, len(graph.entities), len(graph.relations))


def as_roles(queries: np.ndarray) -> np.ndarray:
    """Rows of (relation, side), as the scan takes them."""
    return np.column_stack(np.divmod(queries[:, 1], 2))


def edge_scores(embedding: Embedding, edges: np.ndarray) -> np.ndarray:
    """The score of each edge's target, as an answer to its query."""
    scores = np.empty(len(edges), np.float32)
    step = max(_NUMBERS_AT_ONCE // (3 * embedding.scorer.model.dim), 1)
    for first in range(0, len(edges), step):
        some = edges[first : first + step]
        (given, answers), roles = embedding.entities[some[:, ::2].T], as_roles(some)
        queries = embedding.query_vectors(given, roles)
        scores[first : first + step] = embedding.exact_scores(queries, answers, roles)
    return scores


@dataclass(frozen=True)
class Sources:
    """The vectors, and the graph that they have learned with its rules."""

    embedding: Embedding
    index: GraphIndex
    rules: Rules
    has_loops: np.ndarray  # by relation
    graph: StoredGraph
    blind: bool = False  # to direct links, for the benchmark

    def batches(self, count: int, width: int = SHORTLIST) -> Iterator[slice]:
        """Of so many queries with that many candidates each. No result depends on them."""
        numbers = width * (self.embedding.scorer.model.dim + _FEATURE_NUMBERS)
        step = max(_NUMBERS_AT_ONCE // numbers, 1)
        return (slice(first, first + step) for first in range(0, count, step))

    def barred(self, queries: np.ndarray) -> np.ndarray:
        """The given entity, unless the relation may link an entity to itself."""
        return np.where(self.has_loops[queries[:, 1] >> 1], NOBODY, queries[:, 0])

    def is_possible(self, edges: np.ndarray) -> np.ndarray:
        return (edges[:, 2] != self.barred(edges)) & self.has_type(edges)

    def has_type(self, edges: np.ndarray) -> np.ndarray:
        """Whether each target has a type that its role has, or there are no types."""
        if not self.graph.has_types:
            return np.ones(len(edges), bool)
        return self.graph.types.fit(edges[:, 1], edges[:, 2])

    def _drop_other_types(self, queries: np.ndarray, ids: np.ndarray, features: np.ndarray) -> None:
        """In place. A path may end in any type."""
        rows, places = np.nonzero(ids >= 0)
        is_wrong = ~self.has_type(np.column_stack([queries[rows], ids[rows, places]]))
        for row in np.unique(rows[is_wrong]):
            wrong = places[is_wrong & (rows == row)]
            ids[row, wrong], features[row, wrong] = NOBODY, 0
            order = np.argsort(ids[row] < 0, kind="stable")
            ids[row], features[row] = ids[row, order], features[row, order]

    def shortlists(self, queries: np.ndarray) -> Shortlists:
        """For a batch in order of role. They depend on no triple that is not learned."""
        index, rules = self.index, self.rules
        typed = TypedEntities.of(self.graph)
        span = Span(range(index.entities), KnownAnswers(*index.answers(queries)), typed)
        given, roles, barred = queries[:, 0], as_roles(queries), self.barred(queries)
        ids = np.full((len(queries), SHORTLIST), NOBODY)
        best = top_entities(self.embedding, given, roles, BY_VECTORS, [span], barred)
        ids[:, :BY_VECTORS] = best.ids
        found = candidate_features(index, rules, queries, ids, nominates=True, blind=self.blind)
        if typed:
            self._drop_other_types(queries, ids, found)

        scores = np.zeros(ids.shape, np.float32)
        scores[:, :BY_VECTORS], is_nominated = best.scores, ids >= 0
        is_nominated[:, :BY_VECTORS] &= best.ids < 0
        edges = np.column_stack([queries[np.nonzero(is_nominated)[0]], ids[is_nominated]])
        scores[is_nominated] = edge_scores(self.embedding, edges)
        return Shortlists(ids, scores, found, query_features(index, rules, queries))

    def pair_features(self, promise: Classifier, triples: np.ndarray) -> np.ndarray:
        scores = edge_scores(self.embedding, both_ways(triples)).reshape(2, -1).T
        return pairs.pair_features(promise, self.index, self.rules, triples, scores)


@dataclass(frozen=True)
class Evidence:
    sources: Sources
    classifiers: Classifiers

    def promise(self, entities: np.ndarray, relation: int, side: int = TAIL) -> np.ndarray:
        """For each given entity, the chance that its query for this side has a held-out answer.

        It takes about a microsecond for each, and reads no vector.
        """
        queries = np.column_stack([entities, np.full(len(entities), 2 * relation + side)])
        sources = self.sources
        return pairs.promise(self.classifiers.promise, sources.index, sources.rules, queries)

    def probabilities(self, triples: np.ndarray) -> np.ndarray:
        """For (head, relation, tail) rows of which nothing is given; 1 for those that are learned.

        It scans no entities. It is quickest where rows near each other share their entities.
        """
        sources, found = self.sources, np.empty(len(triples))
        # An undirected pair has one probability, whichever way round it is given.
        heads, relations, tails = triples.T
        is_turned = np.isin(relations, sources.graph.undirected) & (heads > tails)
        triples = np.where(is_turned[:, None], triples[:, ::-1], triples)
        for some in sources.batches(len(triples), width=8):
            features = sources.pair_features(self.classifiers.promise, triples[some])
            odds = self.classifiers.pairs.log_odds(features)
            found[some] = among_unknown(odds, odds)
        edges = as_queries(triples, TAIL)
        found *= sources.is_possible(edges) & sources.has_type(as_queries(triples, HEAD))
        return np.where(sources.index.has(edges), 1, found)

    def reasons(self, triples: np.ndarray) -> list[Reason | None]:
        """The best rule for each (head, relation, tail) row, from either direction."""
        found = best_reasons(self.sources.index, self.sources.rules, both_ways(triples))
        return [
            max(filter(None, both), key=lambda reason: reason.merit, default=None)
            for both in zip(found[: len(triples)], found[len(triples) :], strict=True)
        ]
