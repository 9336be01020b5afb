"""Merge the sorted runs, one range of triples to a task, and store and count the triples."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtransx.cluster.executor import Executor
from dtransx.config.data import SPLITS
from dtransx.store.folder import Folder
from dtransx.store.graph import INHERITED, INHERITED_HELD_OUT, StoredGraph, write_triples
from dtransx.triples.rows import Rows, starts, within, without
from dtransx.triples.shuffle.ranges import (
    HELD_MIRRORED,
    MIRRORED,
    WITHDRAWN,
    RowRange,
    SortedRuns,
    row_ranges,
)


class _Weights(NamedTuple):
    """Their sum is exact, so that it does not depend on how the triples were cut."""

    least: float = np.inf
    total: Fraction = Fraction()
    most: float = 0

    @classmethod
    def of(cls, rows: Rows) -> "_Weights":
        if rows.shape[1] == 3 or not len(rows):
            return cls()
        weights = rows[:, 3].view(np.float32)
        fractions, exponents = np.frexp(weights)
        sums = np.zeros(256, np.int64)
        np.add.at(sums, exponents + 127, (fractions * 2**24).astype(np.int64))
        total = Fraction(sum(each << at for at, each in enumerate(sums.tolist())), 2 ** (127 + 24))
        return cls(float(weights.min()), total, float(weights.max()))

    def join(self, other: "_Weights") -> "_Weights":
        least, most = min(self.least, other.least), max(self.most, other.most)
        return _Weights(least, self.total + other.total, most)

    def summary(self, count: int) -> dict[str, float] | None:
        if not self.total:
            return None
        return {"least": self.least, "mean": float(self.total / count), "most": self.most}


@dataclass(frozen=True)
class _StoredRange:
    parts: dict[str, list[str]]
    counts: dict[str, Counter[str]]
    relation_counts: NDArray[np.int64]
    edges: dict[int, list[list[int]]]
    """For the counts of heads (1) and of tails (2): the first and the last (entity, relation)."""
    weights: _Weights


class _RelationCounts:
    """Adds up the ranges, in their order."""

    def __init__(self, relations: int) -> None:
        self.counts = np.zeros((relations, 3), np.int64)
        self._last: dict[int, list[int]] = {}

    def add(self, stored: _StoredRange) -> None:
        self.counts += stored.relation_counts
        for column, (first, last) in stored.edges.items():
            self.counts[first[1], column] -= first == self._last.get(column)  # counted by both
            self._last[column] = last


class _Plan(NamedTuple):
    splits: list[str]
    held_out: list[str]
    limits: list[int]  # ids from these up are of labels that training lacks
    undirected: NDArray[np.int64]
    has_weights: bool


def _store_range(folder: Folder, plan: _Plan, part: RowRange) -> _StoredRange:
    limits = plan.limits
    triples = {
        name: part.triples(name, plan.has_weights and name == "train") for name in plan.splits
    }
    withdrawn = {split: part.triples(name) for split, name in WITHDRAWN.items()}
    if plan.has_weights:  # a final pass may learn these
        triples |= {split: within(triples["train"], triples[split]) for split in plan.held_out}
    held = np.concatenate([withdrawn["train"], *(triples[name][:, :3] for name in plan.held_out)])
    train = triples["train"] = without(triples["train"], held)
    mirrored = without(part.triples(MIRRORED), part.triples(HELD_MIRRORED))
    mirrored = without(mirrored, withdrawn["train"])
    if "valid" in triples:
        triples["valid"] = without(triples["valid"], withdrawn["valid"])
    if INHERITED in triples:
        triples[INHERITED] = without(triples[INHERITED], train)
    parts, counts = {}, {}
    for split, rows in triples.items():
        known = rows if split == "train" else rows[(rows[:, :3] < limits).all(axis=1)]
        parts[split] = write_triples(folder, split, part.number, known)
        loops = int((known[:, 0] == known[:, 2]).sum())
        counts[split] = Counter(triples=len(known), unseen=len(rows) - len(known), loops=loops)
        if len(plan.undirected):
            is_mirror = np.isin(rows[:, 1], plan.undirected) & (rows[:, 0] > rows[:, 2])
            gone = withdrawn.get(split, rows[:0])
            pairs = int((gone[:, 0] <= gone[:, 2]).sum())
            counts[split].update(mirrors=int(is_mirror.sum()), withdrawn=pairs)
    ends = {1: train, 2: mirrored}
    once_per_end = [rows[starts(rows[:, 0], rows[:, 1]), 1] for rows in ends.values()]
    columns = [np.bincount(ids, minlength=limits[1]) for ids in (train[:, 1], *once_per_end)]
    edges = {column: rows[[0, -1], :2].tolist() for column, rows in ends.items() if len(rows)}
    return _StoredRange(parts, counts, np.column_stack(columns), edges, _Weights.of(train))


class StoredTriples(NamedTuple):
    parts: dict[str, list[str]]
    """Each split's files."""
    counts: dict[str, Counter[str]]
    """Each split's distinct triples: those stored, those with an unseen label, and loops. Of
    undirected pairs: the `mirrors` among those triples, and how many were `withdrawn`."""
    relation_counts: NDArray[np.int64]
    weights: dict[str, float] | None


def store_triples(
    executor: Executor,
    graph: StoredGraph,
    scratch: Folder,
    runs: SortedRuns,
    held: SortedRuns,
    undirected: NDArray[np.int64],
    has_weights: bool,
) -> StoredTriples:
    """The triples that are `held` leave training, and become splits of their own."""
    runs = runs | held
    splits = [split for split in (*SPLITS, INHERITED, INHERITED_HELD_OUT) if split in runs]
    held_out = [split for split in splits if split in held]
    limits = [len(graph.entities), len(graph.relations), len(graph.entities)]
    ranges = row_ranges(executor, scratch, runs)
    plan = _Plan(splits, held_out, limits, undirected, has_weights)
    calls = ((graph.folder, plan, each) for each in ranges)

    parts: dict[str, list[str]] = {split: [] for split in splits}
    counts = {split: Counter[str]() for split in splits}
    by_relation, weights = _RelationCounts(len(graph.relations)), _Weights()
    for stored in executor.stream("store-triples", _store_range, calls):
        by_relation.add(stored)
        weights = weights.join(stored.weights)
        for split in splits:
            parts[split] += stored.parts[split]
            counts[split].update(stored.counts[split])
    return StoredTriples(
        parts, counts, by_relation.counts, weights.summary(counts["train"]["triples"])
    )
