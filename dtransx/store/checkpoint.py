"""A checkpoint: an immutable folder of named tables, and the state of training at that moment.

It is a Zarr group. ``chunks`` is imported only where it is used, so that queries do not load Zarr.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from dtransx.grid import Column, Grid
from dtransx.store.faults import intact
from dtransx.store.folder import Folder
from dtransx.store.tables import StoredTable

CHECKPOINT_INDEX = "checkpoint.json"

Digests = dict[tuple[str, int], str]  # by table and block


class NotFiniteError(ArithmeticError):
    """Numbers that must not become a checkpoint."""


@dataclass(frozen=True)
class TableGroup:
    """The tables that make up the rows of the entities, or of the relations."""

    grid: Grid
    columns: tuple[Column, ...]
    parameters: frozenset[str]  # the other columns are an optimizer's state
    kind: str | None = None  # of its rows, unless that is its key among a writer's groups


@dataclass(frozen=True)
class CheckpointWriter:
    """``begin``, then ``write`` each block from any worker, then ``finish``."""

    folder: Folder
    groups: Mapping[str, TableGroup]  # by kind of row

    def begin(self) -> None:
        from dtransx.store.chunks import create_tables

        tables = [
            (group.kind or kind, column, group.grid)
            for kind, group in self.groups.items()
            for column in group.columns
        ]
        create_tables(self.folder, tables)

    def write(self, kind: str, block: int, rows: np.ndarray) -> Digests:
        from dtransx.store.chunks import write_block

        if not np.isfinite(rows).all():
            raise NotFiniteError(f"{kind} vectors are not finite")
        group = self.groups[kind]
        return {
            (column.name, block): write_block(self.folder, column, group.grid, block, rows)
            for column in group.columns
        }

    def finish(self, digests: Digests, state: Mapping[str, Any]) -> "Checkpoint":
        tables = {
            column.name: {
                "kind": group.kind or kind,
                "parameter": column.name in group.parameters,
                "shape": [group.grid.rows, *column.shape],
                "block_rows": group.grid.block_rows,
                "digests": [digests[column.name, block] for block in range(group.grid.count)],
            }
            for kind, group in self.groups.items()
            for column in group.columns
        }
        self.folder.write_json(CHECKPOINT_INDEX, {"state": state, "tables": tables})
        self.folder.sync()
        return Checkpoint(self.folder)


def _read_index(folder: Folder) -> dict[str, Any]:
    with intact(folder / CHECKPOINT_INDEX):
        index = folder.read_json(CHECKPOINT_INDEX)
        return {"state": index["state"], "tables": index["tables"]}


@lru_cache(maxsize=4)
def _remote_tables(path: str) -> dict[str, Any]:
    """They never change, and each task would otherwise fetch them for its one block."""
    return _read_index(Folder(path))["tables"]


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder

    @cached_property
    def _index(self) -> dict[str, Any]:
        return _read_index(self.folder)

    @property
    def _tables(self) -> dict[str, Any]:
        return self._index["tables"] if self.folder.is_local else _remote_tables(self.folder.path)

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder}  # the index grows with the model, and tasks should not

    @property
    def name(self) -> str:
        """Unique among all runs, and the same wherever the run is moved."""
        return self.folder.name

    @property
    def is_whole(self) -> bool:
        """Whether its writer finished."""
        return self.folder.exists(CHECKPOINT_INDEX)

    @property
    def state(self) -> dict[str, Any]:
        return self._index["state"]

    def table(self, name: str) -> StoredTable:
        entry = self._tables[name]
        grid = Grid(entry["shape"][0], entry["block_rows"])
        return StoredTable(self.folder / name, tuple(entry["shape"]), grid, entry["digests"])

    def parameters(self, kind: str | None = None) -> dict[str, StoredTable]:
        return {
            name: self.table(name)
            for name, entry in self._tables.items()
            if entry["parameter"] and kind in (None, entry["kind"])
        }

    def read(
        self, columns: Sequence[Column], block: int, out: np.ndarray | None = None
    ) -> np.ndarray:
        """A block of whole rows, in the first rows of ``out`` if that is given."""
        from dtransx.store.chunks import read_block

        return self._side_by_side(columns, block, out, read_block)

    def read_for_query(self, columns: Sequence[Column], block: int) -> np.ndarray:
        """The same without loading Zarr; see ``StoredTable.block``."""
        return self._side_by_side(columns, block, None, StoredTable.block)

    def _side_by_side(
        self,
        columns: Sequence[Column],
        block: int,
        out: np.ndarray | None,
        read: Callable[[StoredTable, int, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        size = self.table(columns[0].name).grid.size(block)
        widths = [column.stop - column.start for column in columns]
        rows = np.empty((size, sum(widths)), np.float32) if out is None else out[:size]
        for column, width, stop in zip(columns, widths, accumulate(widths), strict=True):
            table, part = self.table(column.name), rows[:, stop - width : stop]
            if part.flags.c_contiguous:
                read(table, block, part)
            else:
                part[:] = read(table, block, np.empty(part.shape, np.float32))
        return rows
