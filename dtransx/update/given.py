"""Vectors that the user gives in a table, kept beside the graph in the order of its entities.

The table may be larger than memory and in any order, so it is sorted through scratch files.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtransx.cluster.executor import Executor
from dtransx.errors import InputError
from dtransx.grid import PARTITIONED
from dtransx.kernels.model import Model
from dtransx.store.faults import intact
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.labels import TEXT, Labels, hash_labels
from dtransx.triples.reading.counts import escape, unescape
from dtransx.triples.reading.vectors import BATCH_BYTES, Vectors, VectorTable
from dtransx.triples.shuffle.scratch import KeyRange, SortedRun, read_hashed, write_hashed
from dtransx.update.origin_rows import OriginRows

_VECTORS = "given.vectors"  # float32, a row for each entity that the table has
# Each part of the table reads at least a page of every run, so runs are long and pages short.
_RUN_BYTES, _PART_BYTES, _PAGE_NUMBERS = 48 << 20, 12 << 20, 1 << 13


@dataclass(frozen=True)
class GivenVectors:
    """What takes an origin's place in a run that starts from a table: just its entities' rows."""

    graph: StoredGraph
    name: str  # of the entities' table that the model trains
    width: int

    @classmethod
    def of(cls, graph: StoredGraph, model: Model) -> "GivenVectors":
        return cls(graph, model.parameters[PARTITIONED][0].name, model.dim)

    @property
    def taken(self) -> frozenset[str]:
        return frozenset([self.name])

    @property
    def _origin_rows(self) -> OriginRows:
        return OriginRows.beside(self.graph.folder)

    def _read(self, first: int, stop: int) -> np.ndarray:
        out, folder = np.empty((stop - first, self.width), "<f4"), self._origin_rows.folder
        with intact(folder / _VECTORS):
            folder.read_into(_VECTORS, out, 4 * first * self.width)
        return out

    def rows(self, table: str, numbers: np.ndarray) -> np.ndarray:
        """Those of a span of entities, which follow each other."""
        return self._read(int(numbers[0]), int(numbers[-1]) + 1)

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        count = self._origin_rows.summary["entities"]["kept"]
        step = max(BATCH_BYTES // (4 * self.width), 1)
        for first in range(0, count, step):
            yield first, self._read(first, min(first + step, count))


def _schema(width: int) -> pa.Schema:
    vector = pa.list_(pa.float32(), width)
    return pa.schema({"hash": pa.uint64(), "label": TEXT, "row": pa.int64(), "vector": vector})


def _as_exported(entities: Labels, labels: pa.Array) -> pa.Array:
    """`export` spells out control characters in TSV."""
    cells = labels.filter(pc.match_substring(labels, "\\"))
    cells = cells.filter(entities.find(cells) < 0)
    meant = pa.array(map(unescape, cells.to_pylist()), TEXT)
    return pc.coalesce(meant.take(pc.index_in(labels, cells)), labels)


def _keyed(batch: Vectors) -> pa.Table:
    labels, values, rows = batch
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.table([hash_labels(labels), labels, rows, vectors], schema=_schema(values.shape[1]))


def _gathered(table: VectorTable, entities: Labels) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    for batch in table:
        if table.format == "tsv":
            batch = batch._replace(labels=_as_exported(entities, batch.labels))
        held.append(_keyed(batch))
        if sum(each.nbytes for each in held) >= _RUN_BYTES:
            yield pa.concat_tables(held)
            held.clear()
    if held:
        yield pa.concat_tables(held)


@dataclass(frozen=True)
class _Sorted:
    """The table, as runs that are sorted by the labels' hashes."""

    name: str
    unit: str
    scratch: Folder
    runs: list[SortedRun]
    width: int

    def parts(self) -> Iterator[pa.Table]:
        """All rows in the order of ids, a range of hashes at a time."""
        size = sum(int(run.pages.offsets[-1]) for run in self.runs)
        schema = _schema(self.width)
        for keys in KeyRange.of_hashes(-(-size // _PART_BYTES)):
            tables = read_hashed(self.scratch, keys.spans(self.runs), keys, schema)
            part = pa.concat_tables([schema.empty_table(), *tables])
            part = part.sort_by([(key, "ascending") for key in ("hash", "label", "row")])
            labels, rows = part["label"], part["row"]
            if (at := pc.index(pc.equal(labels[1:], labels[:-1]), True).as_py()) >= 0:
                raise InputError(
                    f"{self.name}, {self.unit} {rows[at + 1]}: the label "
                    f"'{escape(labels[at].as_py())}' has a vector in {self.unit} {rows[at]} already"
                )
            yield part


def _write_matches(entities: Labels, table: _Sorted, file: IO[bytes]) -> np.ndarray:
    """Returns whether each entity has a vector."""
    is_given = np.zeros(len(entities), bool)
    for part in table.parts():
        ids = entities.find(part["label"])
        is_given[ids[ids >= 0]] = True
        for vectors in part["vector"].filter(ids >= 0).chunks:
            file.write(vectors.flatten().to_numpy().tobytes())
    return is_given


def _match(graph: StoredGraph, table: _Sorted) -> None:
    origin_rows = OriginRows.beside(graph.folder)
    with origin_rows.folder.create(_VECTORS) as file:
        is_given = _write_matches(graph.entities, table, file)
    if not is_given.any():
        raise InputError(
            f"{table.name}: none of its labels is an entity in training, such as "
            f"'{escape(graph.entities[0])}'"
        )
    origin_rows.record_table(graph, table.name, is_given, sum(run.records for run in table.runs))


def store_given(executor: Executor, graph: StoredGraph, place: object, width: int) -> None:
    """The table is read in this process, where a dataframe is, and matched in one task."""
    table, scratch = VectorTable(place, width), graph.folder / "scratch"
    page_rows = -(-_PAGE_NUMBERS // width)
    try:
        runs = [
            write_hashed(scratch, f"{number}.vectors", part.sort_by("hash"), page_rows)
            for number, part in enumerate(_gathered(table, graph.entities))
        ]
        if not runs:
            raise InputError(f"{table.name}: it has no vectors")
        call = graph, _Sorted(table.name, table.unit, scratch, runs, width)
        executor.map("match-vectors", _match, [call])
    finally:
        scratch.remove()
