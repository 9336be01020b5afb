"""Scratch files, through which tasks pass slices to each other without holding them in memory.

A writer returns where its slices lie, so a slice costs its reader one request. The bytes depend on
the task's arguments alone, so a task may run twice, or late.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dtransx.errors import InputError, RunError
from dtransx.store.faults import intact
from dtransx.store.folder import Folder

PAGE = 1024  # records


@contextmanager
def reading_back(where: Folder) -> Iterator[None]:
    """Around reading a file that the next attempt would write anew."""
    try:
        with intact(where):
            yield
    except InputError:
        raise RunError(f"{where} is missing or damaged; run the same command again") from None


class Span(NamedTuple):
    name: str
    start: int
    stop: int

    def read(self, folder: Folder) -> bytes:
        if self.start == self.stop:
            return b""
        with reading_back(folder / self.name):
            return folder.read_ranges(self.name, [(self.start, self.stop)])[0]


@dataclass(frozen=True)
class Slices:
    name: str
    offsets: NDArray[np.int64]

    def span(self, first: int, stop: int) -> Span:
        return Span(self.name, int(self.offsets[first]), int(self.offsets[stop]))


def write_slices(folder: Folder, name: str, slices: Iterable[Any]) -> Slices:
    """Write contiguous arrays or buffers, one after another."""
    offsets = [0]
    with folder.create(name, durable=False) as file:
        for piece in (memoryview(each) for each in slices):
            if piece.nbytes:
                file.write(piece.cast("B"))
            offsets.append(offsets[-1] + piece.nbytes)
    return Slices(name, np.array(offsets))


@dataclass(frozen=True)
class SortedRun:
    """Records sorted by a key, in pages. The first key of each page shows where a range begins."""

    pages: Slices
    firsts: NDArray[Any]
    records: int

    def span(self, low: Any, high: Any) -> Span:
        """The pages that may hold keys from `low` to below `high`. None is no bound."""
        first = 0 if low is None else max(int(self.firsts.searchsorted(low)) - 1, 0)
        stop = len(self.firsts) if high is None else int(self.firsts.searchsorted(high))
        return self.pages.span(first, max(stop, first))


@dataclass(frozen=True)
class KeyRange:
    """A range of keys."""

    low: Any = None
    high: Any = None

    @classmethod
    def between(cls, cuts: Iterable[Any]) -> "list[KeyRange]":
        return [cls(low, high) for low, high in pairwise([None, *cuts, None])]

    @classmethod
    def of_hashes(cls, count: int) -> "list[KeyRange]":
        """Equal ranges of 64-bit hashes."""
        return cls.between(np.uint64((number << 64) // count) for number in range(1, count))

    def spans(self, runs: Sequence[SortedRun]) -> list[Span]:
        return [run.span(self.low, self.high) for run in runs]

    def among(self, keys: NDArray[Any]) -> slice:
        first = 0 if self.low is None else keys.searchsorted(self.low)
        return slice(first, len(keys) if self.high is None else keys.searchsorted(self.high))


def write_hashed(folder: Folder, name: str, table: pa.Table, page_rows: int = 0) -> SortedRun:
    """Write a table that is sorted by its `hash` column. Wide rows want shorter pages."""
    pages = table.combine_chunks().to_batches(page_rows or PAGE)
    written = write_slices(folder, name, (page.serialize() for page in pages))
    firsts = np.array([page["hash"][0].as_py() for page in pages], np.uint64)
    return SortedRun(written, firsts, len(table))


def read_hashed(
    folder: Folder, spans: Iterable[Span], keys: KeyRange, schema: pa.Schema
) -> Iterator[pa.Table]:
    """Each span's rows in a range of hashes."""
    for span in spans:
        pages = pa.ipc.MessageReader.open_stream(span.read(folder))
        table = pa.Table.from_batches([pa.ipc.read_record_batch(p, schema) for p in pages], schema)
        table = table[keys.among(table["hash"].to_numpy())]
        # A copy, which lets go of the rest of the first and the last page
        copies = [pa.concat_arrays(c.chunks or [pa.array([], c.type)]) for c in table.columns]
        yield pa.table(copies, schema=schema)
