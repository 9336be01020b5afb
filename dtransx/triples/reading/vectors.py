"""A table of labels and vectors, a batch at a time: as `export` writes it, or as a dataframe."""

import csv
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dtransx.config.data import is_frame, shown, vector_format
from dtransx.errors import InputError
from dtransx.store.labels import TEXT, hash_labels
from dtransx.triples.describe import counted
from dtransx.triples.reading.columns.names import normal
from dtransx.triples.reading.counts import RowCounts, RowError, escape
from dtransx.triples.reading.files import open_raw, open_seekable, reading
from dtransx.triples.reading.formats.parquet import as_text, is_list
from dtransx.triples.reading.text import FilePart, open_text
from dtransx.triples.rows import mix

KEY = "training.start_from"
BATCH_BYTES = 4 << 20  # of float32
_TEXT_NUMBERS = 1 << 17  # parsed at once
_INDEX = "__index_level_0__"  # of a dataframe, if it has no name
_NOT_NUMBERS = ("name", _INDEX)


class Vectors(NamedTuple):
    labels: pa.Array
    values: np.ndarray
    rows: NDArray[np.int64]  # or lines, for messages


def labels_file(path: str) -> str:
    """The one that goes with a `.npy` file."""
    return path[: -len("npy")] + "jsonl"


def _lines(path: str) -> Iterator[str]:
    for block in open_text(path, None, None).blocks(FilePart(), RowCounts()):
        yield from (line.decode() for line in block.data.splitlines(keepends=True))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _is_header(cells: list[str], width: int) -> bool:
    """Whether it numbers the columns or names them. An entity, too, may be called `label`."""
    is_labelled = normal(cells[0]) in ("label", "")
    firsts = (0, 1) if is_labelled else (0,)
    if any(cells[-width:] == [str(first + n) for n in range(width)] for first in firsts):
        return True
    names = cells[1:]  # those of a row without a vector are all the same, such as NA
    return not any(map(_is_number, names)) and (is_labelled or len(set(names)) > 1 or width == 1)


def _numbers(line: int, cells: list[str], others: set[int]) -> np.ndarray:
    numbers = [cell for at, cell in enumerate(cells) if at not in others]
    try:
        return np.array(numbers, np.float64)
    except ValueError:
        cell = next(cell for cell in numbers if not _is_number(cell))
        problem = f"'{escape(cell)}' is not a number" if cell.strip() else "a cell is empty"
        raise RowError(line, problem) from None


def _label_column(schema: pa.Schema) -> str:
    """A wrong guess could match row numbers with numeric labels, so a doubt is an error."""
    if "label" in schema.names:
        return "label"
    kinds = {field.name: field.type for field in schema if not is_list(field.type)}
    names = [name for name, kind in kinds.items() if not pa.types.is_floating(kind)]
    if not names:
        raise RowError(0, "it has no column of labels; name one label")
    if "id" in names:
        return "id"
    if len(kinds) == len(schema):  # the other columns are the numbers, and their count is checked
        return min(names, key=lambda name: (name == "name", pa.types.is_integer(kinds[name])))
    names = [name for name in names if name != _INDEX] or names
    if len(names) > 1:
        first, second = map(escape, names[:2])
        raise RowError(0, f"its labels could be in '{first}' or '{second}'; name one column label")
    return names[0]


def _array_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    npy = np.lib.format
    try:
        is_first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_by_column, dtype = read(file)
    except ValueError:
        raise RowError(0, "this is not a NumPy array") from None
    if dtype.kind not in "fiu" or len(shape) < 2:
        raise RowError(0, f"it has {dtype} in the shape {shape}, not a row of numbers to a label")
    if is_by_column:
        raise RowError(0, "it is stored by columns; save numpy.ascontiguousarray of it")
    return shape, dtype


class VectorTable:
    """Iterating gives its rows in order. Each has a label, and `width` finite numbers."""

    def __init__(self, place: Any, width: int) -> None:
        self._place, self._width = place, width
        self._step = max(BATCH_BYTES // (4 * width), 1)
        self.format = "dataframe" if is_frame(place) else vector_format(place)
        self.name = f"the dataframe in {KEY}" if is_frame(place) else shown(place)
        self.unit = "line" if self.format in ("tsv", "csv") else "row"

    def __iter__(self) -> Iterator[Vectors]:
        read = {"dataframe": self._frame, "parquet": self._parquet, "npy": self._numpy}
        with self._naming(self.name, self.unit):
            for batch in read.get(str(self.format), self._text)():
                yield self._checked(batch)

    def digest(self) -> str:
        """Of the rows, in any order."""
        total = 0
        for labels, values, _ in self:
            size = values[0].nbytes
            cells = pa.Array.from_buffers(
                pa.binary(size), len(values), [None, pa.py_buffer(values)]
            )
            total += int(mix(mix(hash_labels(labels)) ^ hash_labels(cells)).sum())
        return f"{total % 2**64:016x}"

    @staticmethod
    @contextmanager
    def _naming(name: str, unit: str) -> Iterator[None]:
        try:
            with reading(name):
                yield
        except RowError as error:
            raise error.in_file(name, unit) from None
        except pa.ArrowException as error:
            problem = escape(str(error.args[0]))
            raise InputError(f"{name}: not a table of labels and vectors: {problem}") from None

    def _require_width(self, widths: Any, rows: NDArray[np.int64]) -> None:
        widths = np.broadcast_to(widths, rows.shape)
        if (is_wrong := widths != self._width).any():
            width, row = widths[is_wrong][0], int(rows[is_wrong][0])
            numbers = counted(width, "number")
            raise RowError(row, f"the vector has {numbers}, and model.dim is {self._width}")

    def _checked(self, batch: Vectors) -> Vectors:
        labels = pc.ascii_trim(batch.labels.fill_null(""), " ")
        if (row := pc.index(labels, "").as_py()) >= 0:
            raise RowError(int(batch.rows[row]), "the label is empty")
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(batch.values, np.float32)
        if len(bad := np.argwhere(~np.isfinite(values))):
            row, column = bad[0]
            raise RowError(
                int(batch.rows[row]),
                f"the vector of '{escape(labels[row].as_py())}' holds "
                f"{batch.values[row, column]}, which is not a finite float32",
            )
        return Vectors(labels, values, batch.rows)

    def _typed(self, tables: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[Vectors]:
        """The numbers are in a column of lists, or else in a column each."""
        done = 0
        for table in filter(len, tables):
            if len(set(table.column_names)) < table.num_columns:
                raise RowError(0, "several of its columns have the same name")
            label, rows = _label_column(table.schema), np.arange(len(table)) + done + 1
            columns = {name: pa.chunked_array(table[name]) for name in table.column_names}
            if lists := [name for name in columns if is_list(columns[name].type)]:
                vectors = columns["vector" if "vector" in lists else lists[0]]
                self._require_width(pc.list_value_length(vectors).fill_null(0).to_numpy(), rows)
                numbers = [pc.list_flatten(vectors)]
            else:
                names = [name for name in columns if name not in (label, *_NOT_NUMBERS)]
                if text := [name for name in names if columns[name].type in (TEXT, pa.string())]:
                    raise RowError(0, f"the column '{escape(text[0])}' holds text, not numbers")
                numbers = [columns[name] for name in names]
                self._require_width(len(numbers), rows)
            values = np.column_stack([each.cast(pa.float64()).to_numpy() for each in numbers])
            labels = as_text(columns[label].combine_chunks())
            yield Vectors(labels, values.reshape(len(rows), -1), rows)
            done += len(rows)

    def _parquet(self) -> Iterator[Vectors]:
        with open_seekable(self._place, None) as file:
            # Or it would hold a whole row group
            parquet = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            yield from self._typed(parquet.iter_batches(self._step, use_threads=False))

    def _frame(self) -> Iterator[Vectors]:
        def tables() -> Iterator[pa.Table]:
            is_dask = hasattr(self._place, "partitions")
            for part in self._place.partitions if is_dask else [self._place]:
                frame = (part.compute() if is_dask else part).rename(columns=str)
                if frame.columns.has_duplicates:
                    raise RowError(0, "several of its columns have the same name")
                for start in range(0, len(frame), self._step):
                    yield pa.Table.from_pandas(frame.iloc[start : start + self._step], nthreads=1)

        return self._typed(tables())

    def _listed_labels(self) -> Iterator[str]:
        with self._naming(shown(path := labels_file(self._place)), "line"):
            for number, line in enumerate(_lines(path), 1):
                try:
                    if line.strip():
                        yield str(json.loads(line)["label"] or "").encode().decode()
                except (ValueError, KeyError, TypeError, RecursionError):
                    raise RowError(number, 'should be such as {"label": "aspirin"}') from None

    def _numpy(self) -> Iterator[Vectors]:
        listed, uneven = self._listed_labels(), f"{shown(labels_file(self._place))} has {{}} labels"
        with open_raw(self._place) as file:
            shape, dtype = _array_header(file)
            for start in range(0, shape[0], self._step):
                rows = np.arange(start, min(start + self._step, shape[0])) + 1
                self._require_width(prod(shape[1:]), rows)
                if len(labels := list(islice(listed, len(rows)))) < len(rows):
                    raise RowError(0, f"it has {shape[0]:,} rows, and {uneven.format('fewer')}")
                if len(data := file.read(size := len(rows) * self._width * dtype.itemsize)) < size:
                    raise EOFError("it ends too soon")
                values = np.frombuffer(data, dtype).reshape(len(rows), -1)
                yield Vectors(pa.array(labels, TEXT), values, rows)
        if next(listed, None) is not None:
            raise RowError(0, f"it has {shape[0]:,} rows, and {uneven.format('more')}")

    def _cells(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with its line. TSV has no quoting, as `export` writes it."""
        tabs: Any = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if self.format == "tsv" else {}
        reader = csv.reader(_lines(self._place), strict=True, **tabs)
        try:
            yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
        except csv.Error as error:
            raise RowError(reader.line_num, f"the row is malformed: {error}") from None

    def _text(self) -> Iterator[Vectors]:
        if (first := next(rows := self._cells(), None)) is None:
            return
        names = list(map(normal, first[1]))
        if len(names) == 1:
            between = "tabs" if self.format == "tsv" else "commas"
            raise RowError(first[0], f"should be a label and its numbers, with {between} between")
        if not _is_header(first[1], self._width):
            names, rows = [], chain([first], rows)
        label = names.index("label") if "label" in names else 0
        # A first column without a name is the index that pandas writes.
        others = {
            label,
            *(at for at, name in enumerate(names) if name == "name" or not (at or name)),
        }
        while some := list(islice(rows, max(_TEXT_NUMBERS // self._width, 1))):
            lines = np.array([line for line, _ in some])
            values = [_numbers(line, cells, others) for line, cells in some]
            self._require_width(list(map(len, values)), lines)
            labels = ["".join(cells[label : label + 1]) for _, cells in some]
            yield Vectors(pa.array(labels, TEXT), np.array(values), lines)
