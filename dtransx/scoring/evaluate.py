"""A finished model on new triples: link prediction, and triple classification. Needs no cluster."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from dask.system import CPU_COUNT

from dtransx.errors import InputError
from dtransx.kernels.model import HEAD, TAIL
from dtransx.scoring.candidates import Candidates
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.inputs import TripleFile
from dtransx.scoring.known import known_triples, split_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.metrics import Examples, classify, summarize, thresholds
from dtransx.scoring.ranks import TripleQueries, count_better
from dtransx.scoring.scan import Span
from dtransx.store.labels import hash_labels
from dtransx.triples.rows import distinct, mix, shared, with_mirrors

_RANKED_AT_ONCE = 8192


class Sample(NamedTuple):
    """Distinct triples of ids, and the number of others with a label that training lacks."""

    triples: np.ndarray
    unseen: int

    @classmethod
    def read(cls, file: TripleFile) -> "Sample":
        triples, unseen = [], []
        for batch in file:
            triples.append(batch.ids[batch.is_known].astype(np.int32))
            unknown = batch.labels.filter(~batch.is_known)
            keys = np.zeros(len(unknown), np.uint64)
            for column in unknown.columns:
                keys = mix(keys + hash_labels(column.combine_chunks()))
            unseen.append(keys)
        sample = cls(distinct(np.concatenate(triples)), len(np.unique(np.concatenate(unseen))))
        if not len(sample.triples):
            raise InputError(
                f"every triple has a label that the run lacks: {file.unknown_label(batch)}"
            )
        return sample

    @classmethod
    def stored(cls, loaded: LoadedRun, split: str) -> "Sample":
        if not loaded.graph.count(split):
            raise InputError(f"the run has no {split} triples of its own; give --{split} FILE")
        return cls(split_triples(loaded.graph, split), loaded.graph.unseen(split))


def _outside(triples: np.ndarray, span: Span) -> np.ndarray:
    """By triple and side, whether the true answer is in the span and not among its candidates."""
    outside, entities = np.zeros((len(triples), 2), bool), span.entities
    if span.allowed is not None:
        for relation in np.unique(triples[:, 1]):
            for side, answers in ((TAIL, triples[:, 2]), (HEAD, triples[:, 0])):
                own = (triples[:, 1] == relation) & (answers >= entities.start)
                own &= answers < entities.stop
                outside[own, side] = ~span.allowed.has(relation, side, answers[own])
    return outside


def _rank(
    loaded: LoadedRun, some: np.ndarray, test: np.ndarray, candidates: Candidates
) -> tuple[np.ndarray, np.ndarray]:
    """The ranks of some of the test triples, and which answers are outside the candidates."""

    def known() -> Iterable[np.ndarray]:
        return chain(known_triples(loaded.graph), [test])

    embedding, queries = loaded.embedding, TripleQueries.of(some)
    encoded = queries.encode(embedding)
    better, outside = np.zeros((2 * len(some), 2)), np.zeros((len(some), 2), bool)
    for span in candidates.spans(known, queries.given, queries.roles):
        better += count_better(embedding, encoded, [span], CPU_COUNT)
        outside |= _outside(some, span)
    return queries.ranks(better), outside


def link_prediction(
    loaded: LoadedRun, test: Sample, candidates: Candidates, warn: Callable[[str], None]
) -> dict[str, Any]:
    """The metrics of the test triples' ranks, filtered by the run's triples and their own."""
    graph = loaded.graph
    triples = distinct(with_mirrors(test.triples, graph.undirected))
    if leaked := sum(shared(part, triples) for part in known_triples(graph, *graph.learned)):
        warn(f"test triples that the model was trained on: {leaked:,}")
    ranks, outside = np.empty((len(triples), 2, 2)), np.zeros((len(triples), 2), bool)
    order = np.argsort(triples[:, 1], kind="stable")
    for start in range(0, len(order), _RANKED_AT_ONCE):
        some = order[start : start + _RANKED_AT_ONCE]
        ranks[some], outside[some] = _rank(loaded, triples[some], triples, candidates)

    entities, counted = len(graph.entities), {"outside": int(outside.sum())}
    if not candidates.is_list:
        ranks[outside] = entities  # predict would never give it
        tie = loaded.manifest.settings["evaluation"]["unseen"] == "tie"
        summary = summarize(ranks, test.unseen, entities, tie)
        return summary | counted if candidates.only_seen or candidates.only_typed else summary
    # A list says which queries matter, such as those whose answer is a disease.
    evaluated = {"evaluated": int((~outside).any(axis=1).sum())}
    return summarize(ranks[~outside], test.unseen, entities, False) | evaluated | counted


def _examples(embedding: Embedding, true: Sample, false: Sample) -> Examples:
    triples = np.concatenate([true.triples, false.triples])
    is_true = np.arange(len(triples)) < len(true.triples)
    return Examples(triples[:, 1], embedding.score(triples), is_true)


def classification(
    loaded: LoadedRun, test: tuple[Sample, Sample], valid: tuple[Sample, Sample]
) -> dict[str, Any]:
    """Each pair is the true triples and the false ones."""
    relations = loaded.graph.relations
    # The final pass may have learned the validation triples, which would raise the thresholds.
    before = replace(loaded.embedding, checkpoint=loaded.validated)
    cuts = thresholds(_examples(before, *valid), len(relations))
    return classify(_examples(loaded.embedding, *test), cuts) | {
        "skipped": sum(sample.unseen for sample in test),
        "thresholds": dict(sorted(zip(relations, cuts.tolist(), strict=True))),
    }
