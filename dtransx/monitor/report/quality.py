"""The model's filtered ranks beside the baseline's: overall, by kind of relation, by relation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dtransx.kernels.model import HEAD, TAIL
from dtransx.monitor.labels import display_names
from dtransx.scoring.cross_fit import FirstAnswers
from dtransx.scoring.metrics import RANK_METRICS, summarize
from dtransx.store.graph import StoredGraph

KINDS = ("1-1", "1-N", "N-1", "N-N")
_MANY = 1.5  # on average (Bordes et al. 2013)
MOST_RANKED = 65_536  # of a larger split, the report looks at an even sample


@dataclass(frozen=True)
class Ranked:
    """A split's triples or a sample of them, and their filtered ranks by triple and side."""

    triples: np.ndarray
    ranks: np.ndarray  # by the vectors alone
    answers: np.ndarray | None = None  # with evidence
    first: FirstAnswers | None = None  # where those are cross-fitted


def relation_kinds(graph: StoredGraph) -> np.ndarray:
    """Each relation's place in ``KINDS``."""
    triples, heads, tails = np.maximum(graph.relation_counts.T, 1)  # some may have no triple
    return 2 * (triples >= _MANY * tails) + (triples >= _MANY * heads)


def overall(graph: StoredGraph, split: str, baseline: np.ndarray, tie: bool) -> dict[str, Any]:
    """The baseline's figures, with unseen labels counted as they are for the model."""
    ranks = np.stack([baseline, baseline], axis=-1)
    unseen = round(graph.unseen(split) * len(ranks) / graph.count(split))
    return summarize(ranks, unseen, len(graph.entities), tie)["filtered"]


def _rows(ranked: Ranked, baseline: np.ndarray | None, groups: np.ndarray) -> dict[int, Any]:
    """The figures of each group that has triples, the largest first. The order is ``predict``'s."""
    keys, places, counts = np.unique(groups, return_inverse=True, return_counts=True)
    best = ranked.ranks if ranked.answers is None else ranked.answers

    def means(ranks: np.ndarray | None, metric: str = "mrr") -> list[Any]:
        if ranks is None:
            return [None] * len(keys)
        each = RANK_METRICS[metric](ranks).reshape(len(places), -1).mean(axis=1)
        return (np.bincount(places, each) / counts).tolist()

    columns = {
        "triples": counts.tolist(),
        "mrr": means(best),
        "vectors": means(ranked.ranks),
        "baseline": means(baseline),
        "tails": means(best[:, TAIL]),
        "heads": means(best[:, HEAD]),
        "hits": means(best, "hits@10"),
    }
    rows = {}
    for at in np.argsort(-counts, kind="stable").tolist():
        row = rows[int(keys[at])] = {name: column[at] for name, column in columns.items()}
        # As they are shown, so that no mark rests on a difference that cannot be seen
        row["gain"] = None if baseline is None else round(row["mrr"], 3) - round(row["baseline"], 3)
    return rows


def breakdown(graph: StoredGraph, ranked: Ranked, baseline: np.ndarray | None) -> dict[str, Any]:
    relations, kinds = ranked.triples[:, 1], relation_kinds(graph)
    by_relation, by_kind = (_rows(ranked, baseline, each) for each in (relations, kinds[relations]))
    ids = list(by_relation)
    names, sizes = display_names(graph.relations, ids), np.bincount(kinds[ids])
    return {
        "kinds": [
            row | {"name": KINDS[kind], "detail": int(sizes[kind])}
            for kind, row in sorted(by_kind.items())
        ],
        "relations": [
            row | {"name": name, "detail": KINDS[kinds[each]], "id": each}
            for (each, row), name in zip(by_relation.items(), names, strict=True)
        ],
    }
