"""The metrics: of link prediction, from ranks, and of triple classification, from scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dtransx.scoring.ranks import FILTERED, RAW

# Each is the mean, over all ranks, of a function of one rank. A new entry appears in
# metrics.json and in the output of `dtransx evaluate`.
RANK_METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mr": lambda ranks: ranks,
    "mrr": lambda ranks: 1 / ranks,
    "hits@1": lambda ranks: ranks <= 1,
    "hits@3": lambda ranks: ranks <= 3,
    "hits@10": lambda ranks: ranks <= 10,
}


def _sums(ranks: np.ndarray) -> np.ndarray:
    return np.array([metric(ranks).sum() for metric in RANK_METRICS.values()], float)


def _means(sums: np.ndarray, count: int) -> dict[str, float | None]:
    named = zip(RANK_METRICS, sums, strict=True)
    return {name: float(total / count) if count else None for name, total in named}


def figures(ranks: np.ndarray) -> dict[str, float | None]:
    """Each of the ``RANK_METRICS``, or ``None`` for each if there are no ranks."""
    return _means(_sums(ranks), ranks.size)


class Totals:
    """Takes ranks a batch at a time, and keeps only their sums."""

    def __init__(self) -> None:
        self._sums = np.zeros((2, len(RANK_METRICS)))  # RAW and FILTERED
        self._ranks = self._triples = 0

    def add(self, ranks: np.ndarray) -> None:
        self._sums += [_sums(ranks[..., kind]) for kind in (RAW, FILTERED)]
        self._ranks += ranks.size // 2
        self._triples += len(ranks)

    def summary(self, unseen: int, entities: int, tie_unseen: bool) -> dict[str, Any]:
        """A split's entry in ``metrics.json``.

        ``unseen`` more triples have a label that training lacks. With ``tie_unseen`` their answers
        tie with all entities; otherwise they are skipped.
        """
        tied = unseen if tie_unseen else 0
        sums = self._sums + 2 * tied * _sums(np.array([(entities + 1) / 2]))
        return {
            "evaluated": self._triples + tied,
            "skipped": unseen - tied,
            "unseen": unseen,
            "raw": _means(sums[RAW], self._ranks + 2 * tied),
            "filtered": _means(sums[FILTERED], self._ranks + 2 * tied),
        }


def summarize(ranks: np.ndarray, unseen: int, entities: int, tie_unseen: bool) -> dict[str, Any]:
    totals = Totals()
    totals.add(ranks)
    return totals.summary(unseen, entities, tie_unseen)


class Examples(NamedTuple):
    """Triples to classify (Socher et al. 2013): true is a score above its relation's threshold."""

    relations: np.ndarray
    scores: np.ndarray
    is_true: np.ndarray


def _threshold(scores: np.ndarray, is_true: np.ndarray) -> float:
    """The most accurate cut: midway between two scores, or just beyond them all."""
    values, places = np.unique(scores.astype(np.float64), return_inverse=True)
    gains = np.cumsum(np.bincount(places, np.where(is_true, -1, 1)))  # of refusing up to each value
    cuts = [np.nextafter(values[0], -np.inf), *(values[:-1] + values[1:]) / 2, values[-1]]
    return float(cuts[np.argmax([0, *gains])])


def thresholds(valid: Examples, relations: int) -> np.ndarray:
    """For each relation. One without both true and false examples gets that of all together."""
    found = np.full(relations, _threshold(valid.scores, valid.is_true))
    for relation in np.intersect1d(valid.relations[valid.is_true], valid.relations[~valid.is_true]):
        own = valid.relations == relation
        found[relation] = _threshold(valid.scores[own], valid.is_true[own])
    return found


def _by_order(test: Examples) -> dict[str, float]:
    """The areas under the ROC and the precision-recall curve. Equal scores are one point."""
    _, places = np.unique(-test.scores, return_inverse=True)
    true, false = np.bincount(places, test.is_true), np.bincount(places, ~test.is_true)
    hits = np.cumsum(true)
    return {
        "auroc": float(np.average(hits - true / 2, weights=false) / hits[-1]),
        "average_precision": float(np.average(hits / np.cumsum(true + false), weights=true)),
    }


def classify(test: Examples, cuts: np.ndarray) -> dict[str, Any]:
    accepted = test.scores > cuts[test.relations]
    hits, claimed, true = (int(a.sum()) for a in (accepted & test.is_true, accepted, test.is_true))
    return {
        "positives": true,
        "negatives": len(accepted) - true,
        "accuracy": float((accepted == test.is_true).mean()),
        "precision": hits / claimed if claimed else None,
        "recall": hits / true,
        "f1": 2 * hits / (claimed + true),
        **_by_order(test),
    }
