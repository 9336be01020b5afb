"""Cut sorted runs into ranges of keys, each of which one task can hold in memory.

The sizes follow the workers' memory; the stored graph never does. Hashes are spread evenly, so
their ranges are equally wide. Triples are not, so they are cut at quantiles of the pages' first
keys: an entity with very many triples just spans several ranges.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dtransx.cluster.executor import Executor
from dtransx.store.folder import Folder
from dtransx.triples.rows import Rows, distinct, row_keys
from dtransx.triples.shuffle import scratch as files
from dtransx.triples.shuffle.scratch import KeyRange, SortedRun, Span, read_hashed, write_slices

_USUAL_BYTES = 128 << 20  # larger tasks are slower for each row
_USUAL_RANGES = 32  # each range reads a slice of every chunk, so first let the ranges grow
_PARSING_BYTES = 24 << 20

# What a task holds at its peak, as measured
_PER_LABEL, _PER_LABEL_BYTE = 64, 2.5
_PER_ROW, _PER_PAIR = 64, 192


def label_memory(labels: int, size: int) -> int:
    """For finding the distinct ones among some labels of `size` bytes, and sorting them."""
    return int(_PER_LABEL * labels + _PER_LABEL_BYTE * size)


def row_memory(rows: int) -> int:
    """For sorting rows of ids."""
    return _PER_ROW * rows


def pair_memory(rows: int) -> int:
    """For sorting triples by their pairs of entities, and choosing those to hold out."""
    return _PER_PAIR * rows


@dataclass(frozen=True)
class TaskSizes:
    budget: int

    @classmethod
    def of(cls, executor: Executor) -> "TaskSizes":
        return cls(executor.task_budget)

    @property
    def chunk(self) -> int:
        """The memory for one chunk, beside the block of text that is being parsed."""
        return min(_USUAL_BYTES, max(self.budget - _PARSING_BYTES, self.budget // 2))

    def tasks(self, memory: int) -> int:
        """Among how many tasks to share work that would take `memory` at once."""
        return max(-(-memory // self.budget), min(-(-memory // _USUAL_BYTES), _USUAL_RANGES), 1)


SortedRuns = dict[str, list[SortedRun]]  # by split, or by one of these:
MIRRORED = "mirrored"  # the training triples as (tail, relation, head)
HELD_MIRRORED = "held-mirrored"  # those of them that are held out
# Undirected pairs that leave a split, both ways, because the files of a later split have them
WITHDRAWN = {"train": "withdrawn-train", "valid": "withdrawn-valid"}


def write_rows(scratch: Folder, name: str, rows: Rows) -> SortedRun:
    rows, page = distinct(rows), files.PAGE
    pages = (rows[start : start + page] for start in range(0, len(rows), page))
    return SortedRun(write_slices(scratch, name, pages), row_keys(rows[::page]), len(rows))


@dataclass(frozen=True)
class RowRange:
    """A task's share of some sorted runs of triples."""

    scratch: Folder
    number: int
    keys: KeyRange
    spans: dict[str, list[Span]]

    def _read(self, spans: Iterable[Span], width: int) -> Rows:
        found = [np.empty((0, width), np.int32)]
        for span in spans:
            rows = np.frombuffer(span.read(self.scratch), np.int32).reshape(-1, width)
            found.append(rows[self.keys.among(row_keys(rows))].copy())
        return np.concatenate(found)

    def triples(self, split: str, has_weights: bool = False) -> Rows:
        """Sorted and distinct."""
        return distinct(self._read(self.spans.get(split, ()), 3 + has_weights))


def row_ranges(executor: Executor, scratch: Folder, runs: SortedRuns) -> Iterator[RowRange]:
    every = [run for some in runs.values() for run in some]
    count = TaskSizes.of(executor).tasks(row_memory(sum(run.records for run in every)))
    firsts = np.sort(np.concatenate([run.firsts for run in every]))
    cuts = np.unique(firsts[np.arange(1, count) * len(firsts) // count])
    for number, keys in enumerate(KeyRange.between(cuts)):
        yield RowRange(
            scratch, number, keys, {name: keys.spans(some) for name, some in runs.items()}
        )


@dataclass(frozen=True)
class HashRange:
    """A task's share of some sorted runs that are sorted by hash."""

    scratch: Folder
    number: int
    keys: KeyRange
    spans: list[Span]

    @classmethod
    def share(cls, executor: Executor, scratch: Folder, runs: list[SortedRun]) -> list["HashRange"]:
        count = TaskSizes.of(executor).tasks(pair_memory(sum(run.records for run in runs)))
        ranges = enumerate(KeyRange.of_hashes(count))
        return [cls(scratch, number, keys, keys.spans(runs)) for number, keys in ranges]

    def within(self, runs: Iterable[SortedRun]) -> "HashRange":
        """The same hashes, in other runs."""
        return HashRange(self.scratch, self.number, self.keys, self.keys.spans(list(runs)))

    def read(self, schema: pa.Schema) -> pa.Table:
        tables = read_hashed(self.scratch, self.spans, self.keys, schema)
        return pa.concat_tables([schema.empty_table(), *tables])
