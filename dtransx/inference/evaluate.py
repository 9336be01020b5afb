"""A finished model on new triples: link prediction, and triple classification. Needs no Dask."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dtransx.errors import InputError
from dtransx.evaluation.classification import Examples, classify, thresholds
from dtransx.evaluation.known import known_triples
from dtransx.evaluation.limits import Limit
from dtransx.evaluation.metrics import summarize
from dtransx.evaluation.ranks import rank
from dtransx.evaluation.tasks import split_triples
from dtransx.inference.candidates import Candidates
from dtransx.inference.inputs import TripleFile
from dtransx.inference.opened import Opened
from dtransx.models.base import HEAD, TAIL
from dtransx.store.labels import hash_labels
from dtransx.triples.rows import distinct, mix, shared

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
            strange = batch.labels.filter(~batch.is_known)
            keys = np.zeros(len(strange), np.uint64)
            for column in strange.columns:
                keys = mix(keys + hash_labels(column.combine_chunks()))
            unseen.append(keys)
        sample = cls(distinct(np.concatenate(triples)), len(np.unique(np.concatenate(unseen))))
        if not len(sample.triples):
            raise InputError(f"every triple has a label that the run lacks: {file.unknown(batch)}")
        return sample

    @classmethod
    def stored(cls, opened: Opened, split: str) -> "Sample":
        if not opened.graph.count(split):
            raise InputError(f"the run has no {split} triples of its own; give --{split} FILE")
        return cls(split_triples(opened.graph, split), opened.graph.unseen(split))


def _outside(triples: np.ndarray, limit: Limit) -> np.ndarray:
    """By triple and side, whether the true answer is not among the candidates."""
    outside = np.empty((len(triples), 2), bool)
    for relation in np.unique(triples[:, 1]):
        own = triples[:, 1] == relation
        for side, column in ((TAIL, 2), (HEAD, 0)):
            outside[own, side] = ~np.isin(triples[own, column], limit.ids(relation, side))
    return outside


def link_prediction(
    opened: Opened, test: Sample, candidates: Candidates, warn: Callable[[str], None]
) -> dict[str, Any]:
    graph, triples = opened.graph, test.triples
    if leaked := sum(shared(part, triples) for part in known_triples(graph, "train")):
        warn(f"test triples that the model was trained on: {leaked:,}")
    ranks, outside = np.empty((len(triples), 2, 2)), np.zeros((len(triples), 2), bool)
    order, limit = np.argsort(triples[:, 1], kind="stable"), None
    for start in range(0, len(order), _RANKED_AT_ONCE):
        some = order[start : start + _RANKED_AT_ONCE]
        limit, known = candidates.limit(triples[some, 1]), chain(known_triples(graph), [triples])
        ranks[some] = rank(opened.embedding, triples[some], known, limit)
        if limit is not None:
            outside[some] = _outside(triples[some], limit)

    entities, counted = len(graph.entities), {"outside": int(outside.sum())}
    if limit is None or candidates.seen:
        ranks[outside] = entities  # predict would never give it
        tie = opened.manifest.settings["evaluation"]["unseen"] == "tie"
        return summarize(ranks, test.unseen, entities, tie) | (counted if limit else {})
    # A list says which questions matter, such as those whose answer is a disease.
    evaluated = {"evaluated": int((~outside).any(axis=1).sum())}
    return summarize(ranks[~outside], test.unseen, entities, False) | evaluated | counted


def _examples(opened: Opened, true: Sample, false: Sample) -> Examples:
    triples = np.concatenate([true.triples, false.triples])
    is_true = np.arange(len(triples)) < len(true.triples)
    return Examples(triples[:, 1], opened.embedding.score(triples), is_true)


def classification(
    opened: Opened, test: tuple[Sample, Sample], valid: tuple[Sample, Sample]
) -> dict[str, Any]:
    """Each pair is the true triples and the false ones."""
    relations = opened.graph.relations
    cuts = thresholds(_examples(opened, *valid), len(relations))
    return classify(_examples(opened, *test), cuts) | {
        "skipped": sum(sample.unseen for sample in test),
        "thresholds": dict(sorted(zip(relations, cuts.tolist(), strict=True))),
    }
