"""Writing and reading a checkpoint's blocks with Zarr. A block of a table is one chunk."""

import asyncio
import warnings
from collections.abc import Sequence
from functools import lru_cache
from threading import Lock
from typing import Any, NoReturn

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.buffer import cpu
from zarr.storage import StorePath

from dtransx.grid import Column, Grid
from dtransx.store.folder import Folder
from dtransx.store.tables import StoredTable, digest

_filtering = Lock()  # warnings' filters are the process's, and a search has runs in threads


class _ChunkStore(Store):
    """A Zarr store that only gets and sets whole chunks, in one table's ``Folder``.

    Zarr's own stores do not sync to disk, take a missing chunk for zeros, and would bypass our S3
    timeouts. A chunk is read into ``buffer``, which saves Zarr's copy of it.
    """

    supports_writes, supports_deletes, supports_listing = True, False, False
    supports_partial_writes = False

    def __init__(self, folder: Folder, buffer: np.ndarray | None = None) -> None:
        super().__init__()
        self._folder, self._buffer = folder, buffer

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        assert self._buffer is not None, "a store without a buffer only writes"
        await asyncio.to_thread(self._folder.read_into, key, self._buffer)
        return cpu.Buffer.from_array_like(self._buffer.reshape(-1).view("B"))

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self._folder.write, key, value.as_numpy_array().data)

    def _unsupported(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("a checkpoint's chunks are only got and set, and whole")

    get_partial_values = exists = delete = list = list_prefix = list_dir = _unsupported


class _Target(cpu.NDBuffer):
    """Where Zarr puts a block. NumPy would copy one that is already there, through a temporary."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if not np.may_share_memory(self.as_numpy_array(), value.as_numpy_array()):
            super().__setitem__(key, value)


def _layout(grid: Grid, row_shape: tuple[int, ...]) -> dict[str, Any]:
    """The arguments of ``zarr.create_array``. ``StoredTable`` counts on chunks of bare numbers."""
    return {
        "shape": (grid.rows, *row_shape),
        "chunks": (grid.block_rows, *row_shape),
        "dtype": "float32",
        "serializer": {"name": "bytes", "configuration": {"endian": "little"}},
        "compressors": None,  # trained vectors barely compress
        "chunk_key_encoding": {"name": "default", "separator": "."},
    }


def _dimension_names(kind: str, row_shape: tuple[int, ...]) -> list[str]:
    """Such as ``relation, dim_100, dim2_100``. xarray wants one size for each name."""
    axes = (f"dim{axis if axis > 1 else ''}_{size}" for axis, size in enumerate(row_shape, 1))
    return [kind, *axes]


def create_tables(folder: Folder, tables: Sequence[tuple[str, Column, Grid]]) -> None:
    """Write a Zarr group, with an empty array for each (kind of row, column, grid)."""
    files: dict[str, Any] = {}  # in memory first, or Zarr would send requests to look around
    group = zarr.create_group(files, zarr_format=3)
    for kind, column, grid in tables:
        names = _dimension_names(kind, column.shape)
        group.create_array(column.name, dimension_names=names, **_layout(grid, column.shape))
    # xarray looks for it, and Zarr warns that it is an extension.
    with _filtering, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(files)
    for name, content in files.items():
        folder.write(name, content.to_bytes())


@lru_cache(maxsize=64)
def _metadata(grid: Grid, row_shape: tuple[int, ...]) -> Any:
    return zarr.create_array({}, zarr_format=3, **_layout(grid, row_shape)).metadata


def _open(store: Store, grid: Grid, row_shape: tuple[int, ...]) -> zarr.Array:
    """Without fetching the metadata, so that a chunk costs one request."""
    config: Any = {"write_empty_chunks": True, "order": "C"}  # or a block of zeros is left out
    return zarr.Array(zarr.AsyncArray(_metadata(grid, row_shape), StorePath(store), config))


def write_block(folder: Folder, column: Column, grid: Grid, block: int, rows: np.ndarray) -> str:
    """Write one table's part of a block of whole rows, durably, and return its digest."""
    part = np.ascontiguousarray(rows[:, column.start : column.stop], np.float32)
    array = _open(_ChunkStore(folder / column.name), grid, column.shape)
    values = part.reshape(len(part), *column.shape)
    array.set_basic_selection(grid.span(block), values, prototype=cpu.buffer_prototype)
    return digest(part)


def read_block(table: StoredTable, block: int, out: np.ndarray) -> np.ndarray:
    """Fill and return ``out``, a contiguous array of just the block's size."""
    grid, row_shape = table.grid, table.shape[1:]
    if grid.size(block) < grid.block_rows:  # Zarr would hold the padded chunk beside ``out``
        return table.block(block, out)
    array = _open(_ChunkStore(table.folder, out), grid, row_shape)
    target = _Target.from_numpy_array(out.reshape(grid.size(block), *row_shape))
    with table.verified(block, out):
        array.get_basic_selection(grid.span(block), out=target, prototype=cpu.buffer_prototype)
    return out
