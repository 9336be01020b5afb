"""Predictions: the best answers to queries, and the scores of given triples.

A query is a triple in which one place is ``OPEN``. ``Predictor`` works on ids, and the functions
at the end give its results as Arrow tables of labels.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtransx.errors import InputError
from dtransx.evidence.index import is_among
from dtransx.kernels.model import HEAD, TAIL
from dtransx.scoring.candidates import Candidates
from dtransx.scoring.known import KnownAnswers, known_answers, known_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import (
    OPEN,
    UNKNOWN,
    Batch,
    ids_of,
    is_list,
    labelled_triples,
    vocabularies,
)
from dtransx.scoring.scan import Span
from dtransx.scoring.top_k import NOBODY, TopK, checked_k, queries_at_once, top_entities
from dtransx.store.graph import COLUMNS
from dtransx.triples.rows import distinct

_MOST_PAIRS = 1 << 14  # at once


class Predictions(NamedTuple):
    """A row for each answer, by query and then by rank."""

    queries: np.ndarray  # the position of the query that it answers
    triples: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray
    probabilities: np.ndarray  # NaN unless evidence has ordered the answers


class Predictor:
    """Finds the k best heads, relations or tails.

    Heads and tails that only the split ``blind_to`` has are offered as if they were new.
    """

    def __init__(
        self,
        loaded: LoadedRun,
        k: int,
        include_known: bool = False,
        candidates: Iterable[Any] | None = None,
        blind_to: str | None = None,
    ) -> None:
        self.loaded = loaded
        self.graph = loaded.graph
        self.k = checked_k(k)
        self.include_known = include_known
        known = tuple(split for split in self.graph.splits if split != blind_to)
        self.left_out = () if include_known else known
        self.candidates = Candidates(self.graph, candidates, typed=True)
        self._embedding = loaded.embedding

    def with_k(self, k: int) -> "Predictor":
        other = copy(self)
        other.k = k
        return other

    @property
    def _k(self) -> int:
        """Of one query, which has no more answers than that."""
        return min(self.k, max(len(self.graph.entities), len(self.graph.relations)))

    def answer(self, queries: np.ndarray) -> Iterator[Predictions]:
        """In order, and in batches of bounded size. There is a batch even for no queries."""
        step = queries_at_once(self._k)
        for start in range(0, max(len(queries), 1), step):
            batch = queries[start : start + step]
            top = TopK.empty(len(batch), self._k)
            probabilities, asks_relation = np.full(top.ids.shape, np.nan), batch[:, 1] == OPEN
            if (some := asks_relation).any():
                top.ids[some], top.scores[some] = self._relations(batch[some])
            if (some := ~asks_relation).any():
                top.ids[some], top.scores[some], probabilities[some] = self._entities(batch[some])
            rows, places = np.nonzero(top.ids >= 0)
            triples = np.where(batch[rows] == OPEN, top.ids[rows, places, None], batch[rows])
            scores, chances = top.scores[rows, places], probabilities[rows, places]
            yield Predictions(start + rows, triples, scores, places + 1, chances)

    def _spans(
        self, given: np.ndarray, roles: np.ndarray, splits: tuple[str, ...]
    ) -> Iterable[Span]:
        """Without the splits' triples. One span if those are in memory, and otherwise several."""
        known = None
        if not splits:
            known = KnownAnswers.none(len(given))
        elif index := self.loaded.index(*splits):
            known = index.known_answers(given, roles)
        if known and (span := self.candidates.whole_span(self.loaded, known)):
            return [span]
        return self.candidates.spans(
            lambda: known_triples(self.graph, *splits) if splits else (), given, roles
        )

    def _triples_with(
        self, entities: np.ndarray, column: int, *splits: str
    ) -> Iterable[np.ndarray]:
        """Parts that hold at least the splits' triples with these entities in this column."""
        if index := self.loaded.index(*splits):
            return [index.triples_with(entities, column)]
        return known_triples(self.graph, *splits)

    @cached_property
    def _may_loop(self) -> np.ndarray:
        """For each relation, whether an answer may link an entity to itself.

        Models rate such a triple highly, since an entity is like itself. A list of candidates
        offers only what the user named.
        """
        if self.candidates.is_list:
            return np.ones(len(self.graph.relations), bool)
        return self.loaded.has_loops

    def _entities(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best heads or tails, with their scores and probabilities."""
        sides = np.where(queries[:, 0] == OPEN, HEAD, TAIL)
        order = np.lexsort((sides, queries[:, 1]))
        given = np.where(sides == HEAD, queries[:, 2], queries[:, 0])[order]
        roles = np.column_stack([queries[:, 1], sides])[order]
        probabilities = np.full((len(queries), self._k), np.nan)
        if evidence := self.loaded.evidence:
            from dtransx.scoring.answers import Offer, best_answers

            offer = Offer(self._spans, self.graph.learned, self.left_out, self._may_loop)
            found = best_answers(evidence, np.column_stack([given, roles @ [2, 1]]), self._k, offer)
            top, at = TopK.empty(len(queries), self._k), (found.rows, found.places())
            top.ids[at], top.scores[at], probabilities[at] = found[1:4]
        else:
            barred = np.where(self._may_loop[roles[:, 0]], NOBODY, given)
            spans = self._spans(given, roles, self.left_out)
            top = top_entities(self._embedding, given, roles, self._k, spans, barred)
        unsorted = order.argsort()
        return top.ids[unsorted], top.scores[unsorted], probabilities[unsorted]

    def _relations(self, queries: np.ndarray) -> TopK:
        """The best relations. Each makes another query vector, so all are scored exactly."""
        heads, tails, count = queries[:, 0], queries[:, 2], len(self.graph.relations)
        parts = () if self.include_known else self._triples_with(heads, 0)
        known = _relations_between((part[:, [0, 2, 1]] for part in parts), heads, tails)
        seen = []
        if self.candidates.only_seen:
            seen = [self._seen_relations(heads, 0), self._seen_relations(tails, 2)]
        listed = self.candidates.relations
        head_vectors, tail_vectors = self._embedding.entities[np.stack([heads, tails])]

        top, step = TopK.empty(len(queries), self._k), max(_MOST_PAIRS // count, 1)
        for start in range(0, len(queries), step):
            some = slice(start, start + step)
            allowed = listed & ~_as_mask(known.select(some), count)
            if (is_loop := heads[some] == tails[some]).any():
                allowed[is_loop] &= self._may_loop
            for each in seen:
                allowed &= _as_mask(each.select(some), count)
            rows, relations = np.nonzero(allowed)
            rows += start
            if self.candidates.only_typed:
                triples = np.column_stack([heads[rows], relations, tails[rows]])
                fits = self.graph.types.fit_triples(triples)
                rows, relations = rows[fits], relations[fits]
            scores = self._embedding.score_vectors(
                head_vectors[rows], relations, tail_vectors[rows]
            )
            top.merge(rows, relations, scores)
        return top

    def _seen_relations(self, entities: np.ndarray, column: int) -> KnownAnswers:
        """The relations that have each entity in this column of a training triple."""
        rows = np.empty((0, 3), np.int32)  # kept distinct, since a hub has millions of triples
        for part in self._triples_with(entities, column, *self.graph.learned):
            own = part[np.isin(part[:, column], entities)][:, [column, 1, 1]]
            own[:, 1] = 0  # whatever the other entity is
            rows = distinct(np.concatenate([rows, own]))
        return _relations_between([rows], entities, np.zeros_like(entities))


def _relations_between(
    parts: Iterable[np.ndarray], given: np.ndarray, other: np.ndarray
) -> KnownAnswers:
    """``parts`` has rows of (given, other, relation), so relations take the place of tails."""
    return known_answers(parts, given, np.column_stack([other, np.full(len(given), TAIL)]))


def _as_mask(answers: KnownAnswers, width: int) -> np.ndarray:
    mask = np.zeros((len(answers.starts), width), bool)
    for row, start, stop in zip(mask, answers.starts, answers.stops, strict=True):
        row[answers.ids[start:stop]] = True
    return mask


def answer_labels(predictor: Predictor, head: Any, relation: Any, tail: Any) -> pa.Table:
    """One of the three is ``None``; the others are labels, or lists of them."""
    places = head, relation, tail
    if sum(place is None for place in places) != 1:
        raise InputError(
            "give two of head, relation and tail, to have the third predicted; or a relation alone"
        )
    columns, lengths = [], set()
    for place, (labels, kind) in zip(places, vocabularies(predictor.graph), strict=True):
        if place is None:
            columns.append(np.array([OPEN]))
        elif not is_list(place):
            columns.append(ids_of(labels, [place], kind))
        else:
            columns.append(ids_of(labels, list(place), kind))
            lengths.add(len(columns[-1]))
    if len(lengths) > 1:
        raise InputError("the lists of labels differ in length: {} and {}".format(*lengths))
    queries = np.column_stack(np.broadcast_arrays(*columns))
    numbers = np.arange(len(queries)) if lengths else None
    return pa.concat_tables(_answer_tables(predictor, queries, numbers))


def answer_batches(predictor: Predictor, batches: Iterable[Batch]) -> Iterator[pa.Table]:
    """For a file of queries, numbered from 1. One with an unknown label has no answers."""
    for batch in batches:
        rows = np.flatnonzero(batch.is_known)
        yield from _answer_tables(predictor, batch.ids[rows], batch.first + rows + 1)


def _answer_tables(
    predictor: Predictor, queries: np.ndarray, numbers: np.ndarray | None
) -> Iterator[pa.Table]:
    """With ``numbers``, a ``query`` column says which query each row answers."""
    for found in predictor.answer(queries):
        more = {} if numbers is None else {"query": numbers[found.queries]}
        yield answer_table(predictor, found, queries[found.queries] == OPEN, **more)


def answer_table(
    predictor: Predictor, found: Predictions, asked: np.ndarray | None = None, **more: np.ndarray
) -> pa.Table:
    """``asked`` marks the open place of each answer's query, if it had one."""
    loaded, triples = predictor.loaded, found.triples
    table = labelled_triples(predictor.graph, triples, score=found.scores, rank=found.ranks, **more)
    if not loaded.manifest.evidence:
        return table
    from dtransx.scoring.explain import evidence_columns

    added = evidence_columns(loaded, triples, asked, found.probabilities)
    if predictor.include_known:
        added["known"] = pa.array(are_known(loaded, triples))
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | added)


def are_known(loaded: LoadedRun, triples: np.ndarray, *splits: str) -> np.ndarray:
    """Whether these splits, by default any of the run's, hold each."""
    heads, roles = triples[:, 0], np.column_stack([triples[:, 1], np.full(len(triples), TAIL)])
    if index := loaded.index(*splits):
        known = index.known_answers(heads, roles)
    else:
        parts = known_triples(loaded.graph, *splits) if len(heads) else ()
        known = known_answers(parts, heads, roles)
    return is_among(known, np.arange(len(triples)), triples[:, 2])


def score_batches(loaded: LoadedRun, batches: Iterable[Batch]) -> Iterator[pa.Table]:
    """For a file of triples, row for row. One with an unknown label has no score."""
    for batch in batches:
        scores, is_known = np.zeros(len(batch.ids), np.float32), batch.is_known
        scores[is_known] = loaded.embedding.score(batch.ids[is_known])
        shown, names = {}, {}
        places = zip(COLUMNS, vocabularies(loaded.graph), batch.ids.T, strict=True)
        for key, (labels, _), ids in places:
            shown[key] = batch.labels[key]
            if labels.named:  # then the file may hold names, and results hold labels
                is_found, ids = ids != UNKNOWN, np.maximum(ids, 0)
                shown[key] = pc.if_else(is_found, labels.column(ids), shown[key])
                names[f"{key}_name"] = pc.if_else(is_found, labels.column(ids, "name"), None)
        more = {}
        if loaded.manifest.evidence:
            from dtransx.scoring.explain import evidence_columns

            triples, rows = batch.ids[is_known], pa.array(is_known.cumsum() - 1, mask=~is_known)
            more = evidence_columns(loaded, triples) | {
                "known": pa.array(are_known(loaded, triples))
            }
            more = {key: column.take(rows) for key, column in more.items()}
        yield pa.table(shown | {"score": pa.array(scores, mask=~is_known)} | names | more)
