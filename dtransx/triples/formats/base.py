"""What all readers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.config.data import File
from dtransx.errors import InputError
from dtransx.store.labels import TEXT
from dtransx.triples.columns import Layout
from dtransx.triples.sources import Source
from dtransx.triples.streams import reading
from dtransx.triples.tally import CP1252, EMPTY, INCOMPLETE, UTF8, RowError, Tally
from dtransx.triples.text import MAX_LINE, TOO_LONG, Piece

BATCH_ROWS = 100_000


class Batch(NamedTuple):
    columns: dict[str, pa.Array]
    """Text, by role."""
    lines: NDArray[np.int64]


def mask(array: pa.Array) -> NDArray[np.bool_]:
    return array.to_numpy(zero_copy_only=False)


def prefixed(prefix: str, labels: pa.Array) -> pa.Array:
    if not prefix:
        return labels
    return pc.binary_join_element_wise(pa.scalar(prefix, TEXT), labels, pa.scalar("", TEXT))


class Reader(ABC):
    """Reads one source. It is made where the run starts, and sent to the tasks of its pieces."""

    format: str
    unit = "line"
    layout: Layout | None = None
    stays_here = False
    """Whether its data is in this process already, and so is not sent to a worker."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def pieces(self, threads: int) -> list[Any]:
        """Parts that can be read at the same time. `Piece()` is always the whole."""
        return [Piece()]

    def in_order(self) -> Iterator[Any]:
        """The pieces for one reader that goes from start to end."""
        yield Piece()

    @abstractmethod
    def batches(self, piece: Any, tally: Tally) -> Iterator[Batch]:
        """The cells of each row; the tally gets the rows that have none to give."""

    def _complete(self, batch: Batch, tally: Tally) -> pa.Table:
        columns = {role: pc.ascii_trim(c.fill_null(""), " ") for role, c in batch.columns.items()}
        lengths = np.array([pc.binary_length(column).to_numpy() for column in columns.values()])
        if (too_long := (lengths > MAX_LINE).any(axis=0)).any():
            raise RowError(int(batch.lines[too_long][0]), f"a cell is {TOO_LONG}")
        if (empty := (lengths == 0).any(axis=0)).any():
            # An empty row of a typed table. With more columns, those may hold something
            blank = ~lengths.any(axis=0) & bool(self.layout and self.layout.width == len(columns))
            tally.skip(EMPTY, batch.lines[blank])
            partial = empty & ~blank
            if self.source.split == "names":  # an id without a name is no fault
                tally.skip(INCOMPLETE, batch.lines[partial])
            elif partial.any():
                role = list(columns)[lengths[:, partial.argmax()].argmin()]
                tally.bad(INCOMPLETE, batch.lines[partial], f"the {role} is empty")
            columns = {role: column.filter(~empty) for role, column in columns.items()}
        entry = self.source.entry
        if not isinstance(entry, File):
            return pa.table({"id": prefixed(entry.prefix, columns["id"]), "name": columns["name"]})
        if "relation" not in columns:
            relation = pa.scalar(str(entry.relation).strip(" "), TEXT)
            columns["relation"] = pa.repeat(relation, len(columns["head"]))
        return pa.table({role: prefixed(text, columns[role]) for role, text in entry.prefix})

    def _stop_at_bad_row(self, tally: Tally) -> None:
        if tally.first_bad and not self.source.skip_bad_rows:
            line, problem = tally.first_bad
            raise RowError(line, f"{problem}; data.bad_rows: skip would leave such rows out")

    def tables(self, piece: Any, tally: Tally) -> Iterator[pa.Table]:
        """Head, relation and tail (or id and name), in the order of the input."""
        with reading(self.source.name):
            for batch in self.batches(piece, tally):
                table = self._complete(batch, tally)
                self._stop_at_bad_row(tally)
                if len(table):
                    if not tally.kept:
                        rows = table.slice(0, 3).to_pylist()
                        tally.first_rows = [[cell[:200] for cell in row.values()] for row in rows]
                    tally.kept += len(table)
                    yield table
        self._stop_at_bad_row(tally)

    def error(self, error: RowError, lines_before: int = 0) -> InputError:
        where = f", {self.unit} {lines_before + error.line}" if error.line else ""
        return InputError(f"{self.source.name}{where}: {error.problem}")

    def check_encoding(self, tally: Tally) -> None:
        """Windows-1252 is a fair guess only for a file that has no UTF-8 in it."""
        if UTF8 in tally.first_lines and CP1252 in tally.first_lines:
            problem = (
                f"not UTF-8, though line {tally.first_lines[UTF8]} is; repair the file, or set "
                f"{self.source.setting('encoding')} to utf-8 or cp1252"
            )
            raise self.error(RowError(tally.first_lines[CP1252], problem))
