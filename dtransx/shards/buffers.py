"""Block buffers: a task lays out the blocks of one bucket after another as a table to train.

The four buffers differ in where the other blocks are meanwhile, and never in the result.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from dtransx.cluster.table_memory import TABLE_MEMORY
from dtransx.cuda import arrays as cuda_arrays
from dtransx.cuda.device_rows import AnyRows, DeviceRows, on_device
from dtransx.grid import Grid
from dtransx.shards.blocks import Block, LazyBlock, SpilledBlock, loaded, map_blocks, on_host
from dtransx.store.folder import Folder

_LARGE_TABLE = 8 << 20  # bytes, from which threads share the copying


class BlockBuffer(ABC):
    """It never changes the blocks that it was given, since Dask may run a task again."""

    @abstractmethod
    def load(self, blocks: Sequence[int]) -> AnyRows:
        """The rows of some sorted blocks, end to end, to train in place until the next call."""

    @abstractmethod
    def finish(self) -> dict[int, Block]:
        """All the blocks, as they are now."""


def _spans(grid: Grid, blocks: Sequence[int]) -> dict[int, slice]:
    """Each block's rows in a table that has just these blocks."""
    starts = {block: grid.start(position) for position, block in enumerate(blocks)}
    return {block: slice(start, start + grid.size(block)) for block, start in starts.items()}


class HostBuffer(BlockBuffer):
    """Keeps every block in the worker's memory."""

    def __init__(self, blocks: dict[int, Block], grid: Grid, width: int, threads: int) -> None:
        self._blocks, self._grid = dict(blocks), grid
        self._width, self._threads = width, threads

    def load(self, blocks: Sequence[int]) -> np.ndarray:
        spans = _spans(self._grid, blocks)
        table = TABLE_MEMORY.empty((spans[blocks[-1]].stop, self._width))

        def copy(block: int) -> None:
            table[spans[block]] = on_host(self._blocks[block])

        if self._threads > 1 and table.nbytes > _LARGE_TABLE:
            map_blocks(copy, blocks, self._threads)
        else:
            for block in blocks:
                copy(block)
        self._blocks |= {block: table[span] for block, span in spans.items()}
        return table

    def finish(self) -> dict[int, Block]:
        return self._blocks


class SpillingBuffer(BlockBuffer):
    """Holds one bucket's blocks, in a table of ``shape`` that it reuses, and spills the others."""

    def __init__(
        self,
        blocks: dict[int, Block],
        grid: Grid,
        shape: tuple[int, int],
        threads: int,
        folder: Folder,
    ) -> None:
        self._blocks, self._grid = dict(blocks), grid
        self._threads, self._folder = threads, folder
        self._table = np.empty(shape, np.float32)
        self._held: dict[int, slice] = {}
        self._written: set[int] = set()

    def _spill(self, block: int) -> None:
        rows = self._table[self._held[block]]
        self._blocks[block] = SpilledBlock.write(self._folder, block, rows)
        self._written.add(block)

    def _read(self, block: int) -> None:
        found = self._blocks[block]
        assert isinstance(found, LazyBlock)
        found.read_into(self._table[self._held[block]])
        if block in self._written and isinstance(found, SpilledBlock):
            self._folder.remove(found.name)  # no other task knows of this file

    def load(self, blocks: Sequence[int]) -> np.ndarray:
        before, spans = self._held, _spans(self._grid, blocks)
        map_blocks(self._spill, before.keys() - spans.keys(), self._threads)
        # In this order, no block lands on one that has yet to move.
        moves = [(before[block], spans[block]) for block in blocks if block in before]
        down = [(old, new) for old, new in moves if new.start < old.start]
        up = [(old, new) for old, new in moves if new.start > old.start]
        for old, new in down + up[::-1]:
            self._table[new] = self._table[old]
        self._held = spans
        map_blocks(self._read, spans.keys() - before.keys(), self._threads)
        return self._table[: spans[blocks[-1]].stop]

    def finish(self) -> dict[int, Block]:
        map_blocks(self._spill, self._held, self._threads)
        return self._blocks


class DeviceBuffer(BlockBuffer):
    """Leaves on the GPU every block that it has loaded."""

    def __init__(self, blocks: dict[int, Block], grid: Grid) -> None:
        self._blocks, self._grid = dict(blocks), grid

    def load(self, blocks: Sequence[int]) -> DeviceRows:
        table = DeviceRows.joined([loaded(self._blocks[block]) for block in blocks])
        self._blocks |= {block: table[span] for block, span in _spans(self._grid, blocks).items()}
        return table

    def finish(self) -> dict[int, Block]:
        return self._blocks


class StagingBuffer(BlockBuffer):
    """For a GPU that cannot keep the model: copies a host buffer's table to it, and back."""

    def __init__(self, host: BlockBuffer) -> None:
        self._host = host
        self._staged: tuple[AnyRows, DeviceRows] | None = None

    def _copy_back(self) -> None:
        if self._staged:
            table, trained = self._staged
            cuda_arrays.download(trained.array, np.asarray(table))
            self._staged = None

    def load(self, blocks: Sequence[int]) -> DeviceRows:
        self._copy_back()
        table = self._host.load(blocks)
        copy = DeviceRows(on_device(table))
        self._staged = table, copy
        return copy

    def finish(self) -> dict[int, Block]:
        self._copy_back()
        return self._host.finish()
