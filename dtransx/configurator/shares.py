"""The groups' shares of the triples on disk, sorted by head block and tail block.

A *cell* is a group's triples from one block to another, so a bucket is a set of slices. Each
partition of the dataframe becomes one file of triples, with one of where its cells start.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import IO

import numpy as np

from dtransx.layout import Grid
from dtransx.store.folder import Folder

_TRIPLE_BYTES = 12
_KEPT_IN_MEMORY = 2_000_000  # triples; for so few, opening files costs more than training


@dataclass(frozen=True)
class Part:
    number: int
    head_blocks: range
    sizes: tuple[int, ...]  # by group


def write_part(
    folder: Folder, grid: Grid, groups: int, number: int, triples: np.ndarray, group: np.ndarray
) -> Part:
    """Store triples that are sorted by head, each under its group."""
    heads, tails = triples[:, 0] // grid.block_rows, triples[:, 2] // grid.block_rows
    blocks = range(int(heads[0]), int(heads[-1]) + 1)
    shape = (groups, len(blocks), grid.count)
    cells = np.ravel_multi_index((group, heads - blocks.start, tails), shape)
    counts = np.bincount(cells, minlength=np.prod(shape))
    order = np.argsort(cells.astype(np.min_scalar_type(len(counts))), kind="stable")
    with folder.create(f"{number}.triples", durable=False) as file:
        file.write(triples.astype("<i4", copy=False)[order].data)
    with folder.create(f"{number}.cells.npy", durable=False) as file:
        np.save(file, np.concatenate([[0], np.cumsum(counts)]))
    return Part(number, blocks, tuple(counts.reshape(groups, -1).sum(axis=1).tolist()))


@lru_cache(maxsize=256)
def _cell_starts(folder: Folder, number: int) -> np.ndarray:
    with folder.open(f"{number}.cells.npy") as file:
        return np.load(file)


def _read(file: IO[bytes], start: int, count: int) -> np.ndarray:
    file.seek(start * _TRIPLE_BYTES)
    return np.frombuffer(file.read(max(count * _TRIPLE_BYTES, -1)), "<i4").reshape(-1, 3)


@lru_cache(maxsize=4)
def _whole_part(folder: Folder, number: int) -> np.ndarray:
    with folder.open(f"{number}.triples") as file:
        return _read(file, 0, -1)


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

    def _slices(self, part: Part, bounds: list[list[int]]) -> list[np.ndarray]:
        if self.sizes.sum() <= _KEPT_IN_MEMORY:
            triples = _whole_part(self.folder, part.number)
            return [triples[start:stop] for start, stop in bounds]
        with self.folder.open(f"{part.number}.triples") as file:
            return [_read(file, start, stop - start) for start, stop in bounds]

    def cells(self, group: int, heads: Sequence[int], tails: Sequence[int]) -> np.ndarray:
        """The triples from some blocks to others, in an order that partitions do not affect."""
        found: dict[tuple[int, ...], np.ndarray] = {}
        for part in self.parts:
            groups = range(len(part.sizes)) if self.pooled else [group]
            wanted = list(product(groups, filter(part.head_blocks.__contains__, heads), tails))
            if wanted:
                shape = len(part.sizes), len(part.head_blocks), self.grid.count
                at = np.ravel_multi_index(
                    (np.array(wanted) - (0, part.head_blocks.start, 0)).T, shape
                )
                bounds = _cell_starts(self.folder, part.number)[at[:, None] + (0, 1)].tolist()
                for cell, triples in zip(wanted, self._slices(part, bounds), strict=True):
                    found[*cell, part.number] = triples
        return np.concatenate([np.empty((0, 3), np.int32), *(found[key] for key in sorted(found))])

    def frequencies(self, block: int | None) -> np.ndarray:
        """How often each group has each entity of a block, or with ``None`` each relation."""
        with self.folder.open(frequency_file(block)) as file:
            return np.load(file)


def frequency_file(block: int | None) -> str:
    return f"frequencies/{'relations' if block is None else block}.npy"
