"""What all readers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.config.data import File
from dtransx.store.graph import WEIGHT
from dtransx.store.labels import TEXT
from dtransx.triples.reading.columns.ambiguity import InputTable, check_header
from dtransx.triples.reading.columns.content import Labels
from dtransx.triples.reading.columns.layout import ColumnLayout, InputRow, TableSample
from dtransx.triples.reading.columns.weights import read_weights
from dtransx.triples.reading.columns.where import matching
from dtransx.triples.reading.counts import (
    EMPTY,
    INCOMPLETE,
    LEFT_OUT_BY_WHERE,
    REPEATED_HEADER,
    TRUTH_SPELLINGS,
    RowCounts,
    RowError,
)
from dtransx.triples.reading.files import reading
from dtransx.triples.reading.sources import Source
from dtransx.triples.reading.text import MAX_LINE, TOO_LONG, FilePart, Text, TextBlock

BATCH_ROWS = 100_000
BATCH_BYTES = 16 << 20
SAMPLE_ROWS = 200
_FILES_SAMPLED = 100  # of any more, a few rows will do


class Batch(NamedTuple):
    columns: dict[Any, pa.Array]
    """Text, by the keys of `ColumnLayout.wanted`."""
    lines: NDArray[np.int64]


def mask(array: pa.Array) -> NDArray[np.bool_]:
    return array.to_numpy(zero_copy_only=False)


def _trimmed(cells: pa.Array) -> pa.Array:
    return pc.ascii_trim(cells.fill_null("") if cells.null_count else cells, " ")


def _commonest(cells: pa.Array) -> list[tuple[str, int]]:
    """Some cells with their counts, and the count of all others."""
    found = cells.value_counts().sort("descending", by="counts")[:TRUTH_SPELLINGS]
    counts = [(each["values"], each["counts"]) for each in found.to_pylist()]
    others = len(cells) - sum(count for _, count in counts)
    return [*counts, ("...", others)] if others else counts


def prefixed(prefix: str, labels: pa.Array) -> pa.Array:
    if not prefix:
        return labels
    return pc.binary_join_element_wise(pa.scalar(prefix, TEXT), labels, pa.scalar("", TEXT))


def _one_to_a_row(ids: pa.Array, role: str, cells: pa.Array, separator: str | None) -> pa.Table:
    if separator:
        lists = pc.split_pattern(cells, separator)
        ids, cells = ids.take(pc.list_parent_indices(lists)), _trimmed(lists.flatten())
        ids, cells = (column.filter(pc.not_equal(cells, "")) for column in (ids, cells))
    return pa.table({"id": ids, role: cells})


def refuse_bloat(size: int, rows: int) -> None:
    """Compression, a prefix or a shared string can make gigabytes of labels from a small file."""
    if size > max(64 << 20, rows << 14):
        raise RowError(0, "its rows unpack to more than the limit of 16 KiB each, on average")


@dataclass
class InputFile:
    """What the reader of a file is made from."""

    source: Source
    text: Text
    format: str | None
    """As the settings, the content or the name have it."""

    @cached_property
    def sample(self) -> TextBlock:
        return self.text.sample()


class Reader(ABC):
    """Reads one source. It is made where the run starts, and sent to the tasks of its pieces.

    A format's class defines `__init__(file: InputFile)`, which passes `file.source` on to here, and
    has `format` and `batches`. That of a table also calls `lay_out` with its first rows. With
    `pieces`, one file is read in parallel.
    """

    format: str
    unit = "line"
    is_table = True
    """Whether it has columns, as display names and `where` need."""
    text: Text | None = None
    layout: ColumnLayout | None = None
    table: InputTable | None = None
    """For the checks of its layout. It stays in this process."""
    stays_here = False
    """Whether its data is in this process already, and so is not sent to a worker."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "table": None}

    def lay_out(self, rows: list[InputRow], names: list[str] | None = None) -> InputTable:
        """Find a table's layout from its first rows, and its columns' names if it has any."""
        sample = TableSample(self.source, rows if names is None else [InputRow(0, names), *rows])
        header = sample.header() if names is None else sample.rows[0]
        self.layout = sample.layout(header)
        check_header(sample, header, self.layout)
        data = [row for row in sample.data if row.line > self.layout.header_line]
        kept = data if self.source.number <= _FILES_SAMPLED else data[:10]
        self.table = InputTable(self.source, self.layout, kept, self._all_labels)
        return self.table

    def _all_labels(self) -> Iterator[Labels]:
        with suppress(RowError):  # reading will report it
            for piece in self.in_order():
                for batch in self.batches(piece, RowCounts()):
                    labels = (batch.columns[role].to_pylist() for role in self.source.roles)
                    yield from filter(all, zip(*labels, strict=True))

    def pieces(self, threads: int) -> list[Any]:
        """Parts that can be read at the same time. `FilePart()` is always the whole."""
        return [FilePart()]

    def in_order(self) -> Iterator[Any]:
        """The pieces for one reader that goes from start to end."""
        yield FilePart()

    @abstractmethod
    def batches(self, piece: Any, counts: RowCounts) -> Iterator[Batch]:
        """The cells of each row; `counts` gets the rows that have none to give."""

    def _facts(self, batch: Batch, counts: RowCounts) -> Batch:
        """The labels of the rows that are no repeat of the header, and that `where` keeps."""
        columns = {key: _trimmed(column) for key, column in batch.columns.items()}
        lines, layout = batch.lines, self.layout
        if not layout:
            return Batch(columns, lines)
        unwanted = {}
        if layout.header and layout.header_line:
            same = (pc.equal(columns[role], layout.header[i]) for role, i in layout.indices.items())
            unwanted[REPEATED_HEADER] = mask(reduce(pc.and_, same))
        if layout.where:
            matches = (matching(columns[i], value) for i, value in layout.where.items())
            unwanted[LEFT_OUT_BY_WHERE] = ~mask(reduce(pc.and_, matches))
        kept = np.ones(len(lines), bool)
        for reason, rows in unwanted.items():
            counts.skip(reason, lines[rows & kept])
            kept &= ~rows
        if not kept.all():
            columns, lines = {key: c.filter(kept) for key, c in columns.items()}, lines[kept]
        for index in layout.truth_columns:
            # An empty row of a typed table says nothing
            cells = columns[index].filter(pc.not_equal(columns["head"], ""))
            counts.note_truth_values(str(layout.name(index)), _commonest(cells))
        return Batch({key: c for key, c in columns.items() if isinstance(key, str)}, lines)

    def _complete(self, batch: Batch, counts: RowCounts) -> pa.Table:
        columns, lines = batch
        lengths = np.array([pc.binary_length(column).to_numpy() for column in columns.values()])
        if (too_long := (lengths > MAX_LINE).any(axis=0)).any():
            raise RowError(int(lines[too_long][0]), f"a cell is {TOO_LONG}")
        if (empty := (lengths == 0).any(axis=0)).any():
            # An empty row of a typed table. With more columns, those may hold something
            blank = ~lengths.any(axis=0) & bool(self.layout and self.layout.width == len(columns))
            counts.skip(EMPTY, lines[blank])
            partial = empty & ~blank
            if not self.source.has_triples:  # an id without a name or a type is no fault
                counts.skip(INCOMPLETE, lines[partial])
            elif partial.any():
                role = list(columns)[lengths[:, partial.argmax()].argmin()]
                counts.bad(INCOMPLETE, lines[partial], f"the {role} is empty")
            columns = {role: column.filter(~empty) for role, column in columns.items()}
            lines = lines[~empty]
        entry = self.source.entry
        if not isinstance(entry, File):
            ids, role = prefixed(entry.prefix, columns["id"]), self.source.roles[1]
            return _one_to_a_row(ids, role, columns[role], getattr(entry, "separator", None))
        if "relation" not in columns:
            relation = pa.scalar(str(entry.relation).strip(" "), TEXT)
            columns["relation"] = pa.repeat(relation, len(columns["head"]))
        table = pa.table({role: prefixed(text, columns[role]) for role, text in entry.prefix})
        if WEIGHT not in columns:
            return table
        weights = read_weights(columns[WEIGHT], lines, counts)
        return table.append_column(WEIGHT, pa.array(weights)).filter(weights > 0)

    def _stop_at_bad_row(self, counts: RowCounts) -> None:
        if counts.first_bad and not self.source.skip_bad_rows:
            raise RowError(*counts.first_bad)

    def tables(self, piece: Any, counts: RowCounts) -> Iterator[pa.Table]:
        """Head, relation, tail and any weight (or id and name or type), in the input's order."""
        size = 0
        with reading(self.source.name):
            for batch in self.batches(piece, counts):
                table = self._complete(self._facts(batch, counts), counts)
                self._stop_at_bad_row(counts)
                if len(table):
                    if not counts.kept:
                        rows = zip(
                            *(c[:3].cast(TEXT).to_pylist() for c in table.columns), strict=True
                        )
                        counts.first_rows = [[cell[:200] for cell in row] for row in rows]
                    counts.kept += len(table)
                    refuse_bloat(size := size + table.nbytes, counts.kept)
                    yield table
        self._stop_at_bad_row(counts)
