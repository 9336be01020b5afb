"""The groups' shares of the triples on disk, sorted by head block and tail block.

A *cell* is a group's triples from one block to another, so a bucket is a set of slices. Each
partition of the dataframe becomes one file of triples, with one of where its cells start.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dtransx.layout import Grid
from dtransx.store.folder import Folder

_TRIPLE_BYTES = 12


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


@dataclass(frozen=True)
class Shares:
    folder: Folder
    grid: Grid
    parts: tuple[Part, ...]

    @property
    def sizes(self) -> np.ndarray:
        """Each group's number of triples."""
        return np.sum([part.sizes for part in self.parts], axis=0)

    def cells(self, group: int, heads: Sequence[int], tails: Sequence[int]) -> np.ndarray:
        """The triples from some blocks to others, in an order that partitions do not affect."""
        runs = []
        for part in self.parts:
            starts = _cell_starts(self.folder, part.number)
            for head in (head for head in heads if head in part.head_blocks):
                first = (
                    group * len(part.head_blocks) + head - part.head_blocks.start
                ) * self.grid.count
                for tail in tails:
                    runs.append(
                        (head, tail, part.number, *starts[first + tail : first + tail + 2].tolist())
                    )
        runs.sort()
        ends = np.cumsum([stop - start for *_, start, stop in runs], dtype=np.int64).tolist()
        out = np.empty((ends[-1] if ends else 0, 3), "<i4")
        for number in {run[2] for run in runs}:
            with self.folder.open(f"{number}.triples") as file:
                for (_, _, part_number, start, stop), end in zip(runs, ends, strict=True):
                    if part_number == number and stop > start:
                        file.seek(start * _TRIPLE_BYTES)
                        content = file.read((stop - start) * _TRIPLE_BYTES)
                        out[end - (stop - start) : end] = np.frombuffer(content, "<i4").reshape(
                            -1, 3
                        )
        return out

    def frequencies(self, block: int | None) -> np.ndarray:
        """How often each group has each entity of a block, or with ``None`` each relation."""
        with self.folder.open(frequency_file(block)) as file:
            return np.load(file)


def frequency_file(block: int | None) -> str:
    return f"frequencies/{'relations' if block is None else block}.npy"
