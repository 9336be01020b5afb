"""Parquet, in batches where pandas would hold the whole file; and typed columns as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dtransx.errors import InputError
from dtransx.store.labels import TEXT
from dtransx.triples.reading.columns.layout import InputRow
from dtransx.triples.reading.counts import RowCounts, RowError
from dtransx.triples.reading.files import open_seekable
from dtransx.triples.reading.formats.base import (
    BATCH_ROWS,
    SAMPLE_ROWS,
    Batch,
    InputFile,
    Reader,
    refuse_bloat,
)
from dtransx.triples.reading.text import FilePart

PIECE_ROWS = 1_000_000


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def as_text(column: pa.Array) -> pa.Array:
    """Raises one of Arrow's errors for a type that has no text."""
    if pa.types.is_dictionary(column.type):
        labels = as_text(column.dictionary)
        refuse_bloat(
            pc.sum(pc.binary_length(labels).take(column.indices)).as_py() or 0, len(column)
        )
        return labels.take(column.indices)
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return pa.array([value and str(value) for value in column.to_pylist()], TEXT)
    if pa.types.is_decimal(column.type):
        return pc.replace_substring_regex(column.cast(TEXT), r"\.0*$", "")
    if pa.types.is_timestamp(column.type):  # as a workbook's dates are spelled
        return pc.replace_substring_regex(column.cast(TEXT), r"( 00:00:00)?\.0+$| 00:00:00$", "")
    if not pa.types.is_floating(column.type):
        text = column.cast(TEXT)
        text.validate(full=True)  # Parquet's strings are not checked to be UTF-8
        return text
    # One missing value makes pandas store a column of integer ids as floats
    numbers = column.cast(pa.float64())
    whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**53))
    integers = pc.if_else(whole, numbers, 0.0).cast(pa.int64()).cast(TEXT)
    return pc.if_else(pc.is_nan(numbers), None, pc.if_else(whole, integers, column.cast(TEXT)))


def _are_numbers(names: list[str]) -> bool:
    return names == [str(number) for number in range(len(names))]


def lay_out_typed(reader: Reader, names: list[str], first: list[list[object]]) -> None:
    """For a table whose columns have names, unless they are only pandas' numbers."""
    rows = [
        InputRow(line, ["" if cell is None else str(cell).strip(" ") for cell in cells])
        for line, cells in enumerate(first, 1)
    ]
    if _are_numbers(names):
        # A first partition may be empty, and the others have as many columns
        reader.lay_out([row for row in rows if row.width] or [InputRow(1, ["..."] * len(names))])
    else:
        reader.lay_out(rows, names)


def _partition_values(name: str) -> dict[str, str | None]:
    """The columns that Spark, Dask and Arrow keep in folder names, as in relation=treats/."""
    folders = [part.partition("=") for part in reversed(Path(name).parent.parts)]
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, _, value in reversed(list(takewhile(lambda parts: all(parts[:2]), folders)))
    }


class Parquet(Reader):
    format = "Parquet"
    unit = "row"

    def __init__(self, file: InputFile) -> None:
        super().__init__(source := file.source)
        self.compression = file.text.compression
        with self._open() as parquet:
            names = parquet.schema_arrow.names
            self.names = [name for name in names if not name.startswith("__index_level_")]
            groups = range(parquet.num_row_groups)
            self.sizes = [parquet.metadata.row_group(group).num_rows for group in groups]
            first = next(parquet.iter_batches(SAMPLE_ROWS, None, self.names, False), None)
        columns = [_shown(column) for column in first.columns] if first else []
        self.partition = {k: v for k, v in _partition_values(source.name).items() if k not in names}
        if _are_numbers(self.names):
            self.partition = {}
        self.names += self.partition
        rows = [[*cells, *self.partition.values()] for cells in zip(*columns, strict=True)]
        lay_out_typed(self, self.names, rows)
        assert self.layout
        for name in (self.names[index] for index in self.layout.wanted.values()):
            if self.names.count(name) > 1:
                raise InputError(f"{source.name}: several columns are named {name!r}; rename them")

    def _unmeasured(self, metadata: pq.FileMetaData) -> list[str]:
        """The columns to measure before unpacking: writers keep no statistics of long text."""
        paths = set()
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                if column.total_uncompressed_size > 100 * column.total_compressed_size:
                    refuse_bloat(column.total_uncompressed_size, group.num_rows)
                if not (column.statistics and column.statistics.has_min_max):
                    paths.add(column.path_in_schema)
        return list(paths)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with open_seekable(self.source.path, self.compression) as file:
            try:
                metadata = pq.read_metadata(file)
                yield pq.ParquetFile(
                    file,
                    metadata=metadata,
                    read_dictionary=self._unmeasured(metadata),
                    buffer_size=1 << 20,
                    pre_buffer=False,
                )
            except pa.ArrowException as error:
                problem = f"the file is cut off, damaged or not Parquet ({error})"
                raise InputError(f"{self.source.name}: {problem}") from None

    def pieces(self, threads: int) -> list[FilePart]:
        """Consecutive row groups."""
        stretch = (np.cumsum(self.sizes) - self.sizes) // PIECE_ROWS
        starts = np.unique(stretch, return_index=True)[1].tolist() or [0]
        return [
            FilePart(start, end) for start, end in zip(starts, [*starts[1:], None], strict=True)
        ]

    def _text(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        if name in self.partition:
            return pa.repeat(pa.scalar(self.partition[name], TEXT), len(batch))
        try:
            return as_text(batch[name])
        except pa.ArrowException:
            problem = f"the column {name!r} holds {batch[name].type}, not UTF-8 text or numbers"
            raise InputError(f"{self.source.name}: {problem}") from None

    def batches(self, piece: FilePart, counts: RowCounts) -> Iterator[Batch]:
        assert self.layout
        names = {role: self.names[index] for role, index in self.layout.wanted.items()}
        groups = range(len(self.sizes))[piece.start : piece.end]
        stored = [name for name in dict.fromkeys(names.values()) if name not in self.partition]
        with self._open() as parquet:
            for batch in parquet.iter_batches(BATCH_ROWS, groups, stored, False):
                lines = np.arange(len(batch)) + counts.lines + 1
                skip = max(self.layout.header_line - counts.lines, 0) if piece.start == 0 else 0
                counts.lines += len(batch)
                columns = {role: self._text(batch, name)[skip:] for role, name in names.items()}
                yield Batch(columns, lines[skip:])


def _shown(column: pa.Array) -> list[object]:
    try:
        return as_text(column).to_pylist()
    except (pa.ArrowException, RowError):
        return ["..."] * len(column)
