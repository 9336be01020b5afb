"""The groups' shares of the triples on disk, sorted by head block and tail block.

A *cell* is a group's triples from one block to another, so a bucket is a set of slices. Each
partition of the dataframe becomes one file of triples, with an index: before each cell, the number
of triples and the sum of their ids. Any slice is checked against those sums when it is read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from xxhash import xxh3_64_intdigest

from dtransx.grid import Grid
from dtransx.store.folder import Folder
from dtransx.triples.shuffle.scratch import reading_back, write_slices

TRIPLE_BYTES = 12
_KEPT_IN_MEMORY = 2_000_000  # triples; for so few, opening files costs more than training
_DIGEST_BYTES = 8


@dataclass(frozen=True)
class Part:
    number: int
    head_blocks: range
    sizes: tuple[int, ...]  # by group
    width: int = 3  # numbers for each triple, of which a fourth is the bits of its weight


def _digest(content: bytes) -> bytes:
    return xxh3_64_intdigest(content).to_bytes(_DIGEST_BYTES)


def _write_table(folder: Folder, name: str, table: np.ndarray, kind: str) -> None:
    content = table.astype(kind, copy=False).tobytes()
    write_slices(folder, name, [content, _digest(name.encode() + content)])


def _read_table(folder: Folder, name: str, kind: str) -> np.ndarray:
    with reading_back(folder / name):
        stored = folder.read(name)
        content = stored[:-_DIGEST_BYTES]
        if _digest(name.encode() + content) != stored[-_DIGEST_BYTES:]:
            raise ValueError("it does not match its digest")
    return np.frombuffer(content, kind)


def write_part(
    folder: Folder, grid: Grid, groups: int, number: int, triples: np.ndarray, group: np.ndarray
) -> Part:
    """Store triples that are sorted by head, each under its group."""
    first, last = (triples[[0, -1], 0] // grid.block_rows).tolist()
    blocks, width = range(first, last + 1), triples.shape[1]
    count = groups * len(blocks) * grid.count
    cells = (group * len(blocks) + triples[:, 0] // grid.block_rows - first).astype(np.int64)
    cells *= grid.count
    cells += triples[:, 2] // grid.block_rows
    counts, cells = np.bincount(cells, minlength=count), cells.astype(np.min_scalar_type(count))
    triples = np.ascontiguousarray(triples.take(np.argsort(cells, kind="stable"), axis=0), "<i4")
    write_slices(folder, f"{number}.triples", [triples])
    starts, sums = np.concatenate([[0], np.cumsum(counts)]), np.zeros(triples.size + 1, np.uint32)
    np.cumsum(triples.view("<u4"), dtype=np.uint32, out=sums[1:])
    _write_table(folder, f"{number}.cells", np.stack([starts, sums[width * starts]]), "<u4")
    return Part(number, blocks, tuple(counts.reshape(groups, -1).sum(axis=1).tolist()), width)


@lru_cache(maxsize=1024)
def _index(folder: Folder, number: int) -> np.ndarray:
    return _read_table(folder, f"{number}.cells", "<u4").reshape(2, -1)


def _read(
    folder: Folder, number: int, width: int, firsts: np.ndarray, stops: np.ndarray
) -> list[np.ndarray]:
    """The triples of some stretches of a part's cells."""
    (starts, sums), name = _index(folder, number), f"{number}.triples"
    bounds = np.column_stack([starts[firsts], starts[stops]]).astype(np.int64) * 4 * width
    with reading_back(folder / name):
        found = [np.frombuffer(each, "<u4") for each in folder.read_ranges(name, bounds.tolist())]
        totals = [each.sum(dtype=np.uint32) for each in found]
        if not np.array_equal(totals, sums[stops] - sums[firsts]):
            raise ValueError("it does not match its index")
    return [each.view("<i4").reshape(-1, width) for each in found]


@lru_cache(maxsize=8)
def _whole_part(folder: Folder, number: int, width: int) -> np.ndarray:
    return _read(folder, number, width, np.array([0]), np.array([-1]))[0]


@dataclass(frozen=True)
class Shares:
    folder: Folder
    grid: Grid
    parts: tuple[Part, ...]
    pooled: bool = False  # whether to show all the triples as those of one group

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each group's number of triples."""
        sizes = np.sum([part.sizes for part in self.parts], axis=0)
        return sizes.sum(keepdims=True) if self.pooled else sizes

    @property
    def _width(self) -> int:
        return self.parts[0].width

    def _wanted(
        self, group: int, heads: Sequence[int], tails: Sequence[int]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """By part: its number, and the places in it, sizes and ranks of its cells among these."""
        count, rows, columns = self.grid.count, *(np.unique(each) for each in (heads, tails))
        for part in self.parts if len(columns) else ():
            groups = np.arange(len(part.sizes)) if self.pooled else np.array([group])
            first, stop = part.head_blocks.start, part.head_blocks.stop
            if len(own := rows[(rows >= first) & (rows < stop)]):
                lines = groups[:, None] * (stop - first) + own - first
                places = (lines[..., None] * count + columns).ravel()
                ranks = ((groups[:, None] * count + own)[..., None] * count + columns).ravel()
                starts = _index(self.folder, part.number)[0]
                sizes = (starts[places + 1] - starts[places]).astype(np.int64)
                if (filled := sizes > 0).any():
                    yield part.number, places[filled], sizes[filled], ranks[filled]

    def _stretches(self, number: int, firsts: np.ndarray, stops: np.ndarray) -> list[np.ndarray]:
        if self.sizes.sum() > _KEPT_IN_MEMORY:
            return _read(self.folder, number, self._width, firsts, stops)
        triples = _whole_part(self.folder, number, self._width)
        starts = _index(self.folder, number)[0]
        bounds = zip(starts[firsts].tolist(), starts[stops].tolist(), strict=True)
        return [triples[start:stop] for start, stop in bounds]

    def _joined(
        self, number: int, places: np.ndarray, breaks: np.ndarray | bool = False
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Cells that lie side by side are read as one. Returns each stretch's first cell too."""
        starts = _index(self.folder, number)[0]
        apart = (starts[places[1:]] != starts[places[:-1] + 1]) | breaks
        cuts = np.flatnonzero(np.concatenate([[True], apart, [True]]))
        return cuts[:-1], self._stretches(number, places[cuts[:-1]], places[cuts[1:] - 1] + 1)

    def cells(self, group: int, heads: Sequence[int], tails: Sequence[int]) -> np.ndarray:
        """The triples from some blocks to others, in an order that partitions do not affect."""
        wanted = list(self._wanted(group, heads, tails))
        if not wanted:
            return np.empty((0, self._width), np.int32)
        sizes, ranks = (np.concatenate([each[column] for each in wanted]) for column in (2, 3))
        order, targets = np.argsort(ranks, kind="stable"), np.empty_like(sizes)
        targets[order] = np.cumsum(sizes[order]) - sizes[order]
        found = np.empty((sizes.sum(), self._width), np.int32)
        for number, places, own, _ in wanted:
            at, targets = targets[: len(own)], targets[len(own) :]
            firsts, stretches = self._joined(number, places, at[1:] != (at + own)[:-1])
            for start, triples in zip(at[firsts].tolist(), stretches, strict=True):
                found[start : start + len(triples)] = triples
        return found

    def scan(self, group: int, heads: Sequence[int], tails: Sequence[int]) -> Iterator[np.ndarray]:
        """The same triples in no set order, at most a part at a time."""
        for number, places, _, _ in self._wanted(group, heads, tails):
            yield np.concatenate(self._joined(number, places)[1])

    def frequencies(self, block: int | None) -> np.ndarray:
        """How often each group has each entity of a block, or with ``None`` each relation."""
        counts = _read_table(self.folder, _frequency_file(block), "<i8")
        return counts.reshape(len(self.parts[0].sizes), -1)

    def write_frequencies(self, block: int | None, counts: np.ndarray) -> None:
        _write_table(self.folder, _frequency_file(block), counts, "<i8")


def _frequency_file(block: int | None) -> str:
    return f"frequencies/{'relations' if block is None else block}"
