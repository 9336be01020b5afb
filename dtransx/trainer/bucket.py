"""A bucket: a group's triples between two hands, numbered by the rows that a node holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dtransx.configurator.memory import KEPT_BYTES_PER_TRIPLE
from dtransx.configurator.shares import Shares
from dtransx.grid import Grid
from dtransx.kernels.compiling import kernel
from dtransx.kernels.corruption import copy_weight
from dtransx.kernels.rejection import Known, Pool, known_triples
from dtransx.kernels.streams import Bits, stream
from dtransx.kernels.threads import ThreadPool

_RUNS_PER_HAND = 4

StreamKey = tuple[int | str, ...]  # the seed and the position in a run that name a random stream


def sample_sources(key: StreamKey) -> tuple[Bits, Bits]:
    """The streams that decide the order of a bucket's samples, and their negatives."""
    return stream(*key, "order"), stream(*key, "negatives")


class Assignment(NamedTuple):
    """The two hands whose bucket one node trains, in one of a tournament's ``steps``.

    A hand's inner triples, with both ends in it, are cut into ``parts``: one for each other hand.
    """

    group: int
    node: int
    step: int
    steps: int
    hands: tuple[list[int], list[int]]  # each one's blocks
    part: tuple[int, int]  # of each one's inner triples
    parts: int

    @classmethod
    def only(cls, one: list[int], other: list[int]) -> "Assignment":
        """That of a lone node with two hands, which are all there is."""
        return cls(group=0, node=0, step=0, steps=1, hands=(one, other), part=(0, 0), parts=1)

    @property
    def blocks(self) -> list[int]:
        return sorted(self.hands[0] + self.hands[1])

    def triples(self, shares: Shares) -> np.ndarray:
        if self.parts == 1:
            return shares.cells(self.group, self.blocks, self.blocks)
        one, other = self.hands
        between = [shares.cells(self.group, one, other), shares.cells(self.group, other, one)]
        inside = [
            shares.cells(self.group, hand, hand)[part :: self.parts]
            for hand, part in zip(self.hands, self.part, strict=True)
        ]
        return np.concatenate(between + inside)


@kernel
def _renumber(triples: np.ndarray, shifts: np.ndarray, block_rows: int, places: np.ndarray) -> None:
    for triple in triples:
        triple[0] += shifts[np.uint32(triple[0]) // np.uint32(block_rows)]
        triple[1] = places[triple[1]]
        triple[2] += shifts[np.uint32(triple[2]) // np.uint32(block_rows)]


@dataclass(frozen=True)
class Bucket:
    """Its triples name rows of the node's own tables: its two hands, and its relations."""

    records: np.ndarray  # as kernels take them: each triple, and the bits of any weight
    rows: int  # of entities
    relations: np.ndarray  # for each of its relations, the id in the graph
    counts: np.ndarray  # of each one's triples
    pools: list[Pool]  # of negatives: each hand's rows, or all where the two are the whole table
    pool_of_row: np.ndarray
    threads: int  # that will train it

    @classmethod
    def of(cls, triples: np.ndarray, grid: Grid, assignment: Assignment, threads: int) -> "Bucket":
        """Takes over ``triples``, which may end in weights, and renumbers them in place."""
        blocks = assignment.blocks
        sizes = [grid.size(block) for block in blocks]
        starts = np.zeros(grid.count, np.int64)
        starts[blocks] = np.arange(len(blocks)) * grid.block_rows
        counts = np.bincount(triples[:, 1])
        shifts = starts - np.arange(grid.count) * grid.block_rows
        _renumber(triples, shifts, grid.block_rows, np.cumsum(counts > 0) - 1)

        hands = [blocks] if assignment.parts == 1 else assignment.hands
        pools = [Pool(starts[hand], grid.block_rows, sum(map(grid.size, hand))) for hand in hands]
        pool_of_block = np.array([block not in hands[0] for block in blocks], np.uint8)
        pool_of_row = np.repeat(pool_of_block, sizes)
        relations = np.flatnonzero(counts)
        return cls(triples, sum(sizes), relations, counts[relations], pools, pool_of_row, threads)

    @property
    def triples(self) -> np.ndarray:
        return self.records[:, :3]

    @cached_property
    def known(self) -> Known:
        """Negatives are rejected against the bucket's own triples, which is enough."""
        heads, relations, tails = self.triples.T
        return known_triples(heads, relations, tails, (len(self.relations), self.rows))

    @cached_property
    def sub_buckets(self) -> "SubBuckets":
        return SubBuckets.of(self.records, self.rows, self.threads)

    def index(self, threads: ThreadPool) -> None:
        """Make what the per-sample routine needs side by side, and before threads race for it."""
        names = ["known", "sub_buckets"][: threads.size]

        def make(thread: int) -> None:
            if thread < len(names):
                getattr(self, names[thread])

        if any(name not in vars(self) for name in names):
            threads.each(make)

    def __sizeof__(self) -> int:  # Dask schedules and spills by this
        return self.records.size * KEPT_BYTES_PER_TRIPLE // 3


@dataclass(frozen=True)
class SubBuckets:
    """A bucket's triples, sorted so that each of a node's threads finds its own by itself.

    The bucket's rows are cut into ``runs``, which are to threads what blocks are to nodes. The
    triples are sorted by the run that has the head, and then by the one that has the tail.
    """

    runs: Grid
    triples: np.ndarray
    starts: np.ndarray  # by the head's run and the tail's

    @classmethod
    def of(cls, triples: np.ndarray, rows: int, threads: int) -> "SubBuckets":
        runs = Grid.cut(rows, 2 * threads * _RUNS_PER_HAND)
        triples, starts = _sort(triples, runs.block_rows, runs.count)
        by_run = np.lib.stride_tricks.sliding_window_view(starts, runs.count + 1)[:: runs.count]
        return cls(runs, triples, by_run.copy())

    def between(
        self, hands: list[list[int]], part: tuple[int, int], parts: int, relations: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The triples of two hands of runs, as in ``Assignment``, and their relation counts."""
        held = [(run, hand) for hand, runs in enumerate(hands) for run in runs]
        runs, counts = np.array(held, np.int64).reshape(-1, 2), np.zeros(relations, np.int64)
        return _collect(self.triples, self.starts, runs, np.array(part), parts, counts), counts


@kernel
def _sort(triples: np.ndarray, run_rows: int, runs: int) -> tuple[np.ndarray, np.ndarray]:
    cells, starts = np.empty(len(triples), np.uint32), np.zeros(runs * runs + 1, np.int64)
    for n in range(len(triples)):
        head, tail = np.uint32(triples[n, 0]), np.uint32(triples[n, 2])
        cells[n] = head // np.uint32(run_rows) * runs + tail // np.uint32(run_rows)
        starts[cells[n] + 1] += 1
    starts = np.cumsum(starts)
    out, cursors = np.empty_like(triples), starts.copy()
    for n in range(len(triples)):
        for column in range(3):
            out[cursors[cells[n]], column] = triples[n, column]
        copy_weight(out[cursors[cells[n]]], triples[n])
        cursors[cells[n]] += 1
    return out, starts


@kernel
def _collect(
    triples: np.ndarray,
    starts: np.ndarray,
    runs: np.ndarray,
    part: np.ndarray,
    parts: int,
    counts: np.ndarray,
) -> np.ndarray:
    """``runs`` has a (run, hand) row for each run that is held. ``starts`` is by run and run."""
    spans = [
        range(starts[a, b] + (part[one] - starts[a, b]) % parts, starts[a, b + 1], parts)
        if one == other
        else range(starts[a, b], starts[a, b + 1], 1)
        for a, one in runs
        for b, other in runs
    ]
    shape = sum([len(span) for span in spans]), triples.shape[1]
    out, at = np.empty(shape, triples.dtype), np.uint64(0)
    for span in spans:
        for n in span:
            for column in range(3):
                out[at, column] = triples[np.uint64(n), column]
            copy_weight(out[at], triples[np.uint64(n)])
            counts[np.uint32(out[at, 1])] += 1
            at += np.uint64(1)
    return out
