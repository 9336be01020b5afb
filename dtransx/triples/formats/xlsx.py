"""Excel workbooks, a row at a time."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

import openpyxl

from dtransx.errors import InputError
from dtransx.triples.columns import Finder
from dtransx.triples.formats.base import BATCH_ROWS, Batch, Reader
from dtransx.triples.formats.cells import SAMPLE_ROWS, Cells, select
from dtransx.triples.sources import Source
from dtransx.triples.streams import open_seekable
from dtransx.triples.tally import Tally
from dtransx.triples.text import Piece

MAX_UNPACKED = 2 << 30


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return ""  # a formula's failure, such as #N/A, is a missing value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        # The format 000 is how Excel shows 7 as 007
        padded = set(cell.number_format or "") == {"0"}
        return str(int(value)).zfill(len(cell.number_format) if padded else 0)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


class Workbook(Reader):
    unit = "row"

    def __init__(self, source: Source, compression: str | None) -> None:
        super().__init__(source)
        self.compression = compression
        with self._open() as book:
            sheets = [sheet for sheet in book.worksheets if self._is_candidate(sheet)]
            if source.entry.sheet and not sheets:
                raise InputError(
                    f"{source.name}: {source.setting('sheet')} is {source.entry.sheet!r}, but its "
                    f"sheets are {', '.join(map(repr, book.sheetnames))}"
                )
            finders = {sheet.title: self._finder(sheet) for sheet in sheets}
        # A sheet of notes has one column, or no header beside a sheet that has one
        tables = {
            title: finder
            for title, finder in finders.items()
            if any(row.width >= len(finder.roles) for row in finder.data)
        }
        headed = {t: f for t, f in tables.items() if any(map(f.is_header, f.data[:30]))}
        chosen = headed or tables or dict(islice(finders.items(), 1))
        if len(chosen) != 1:
            raise InputError(
                f"{source.name}: the table could be on sheet {' or '.join(map(repr, chosen))}; "
                f"set {source.setting('sheet')}"
            )
        [(self.sheet, finder)] = chosen.items()
        self.format = f"xlsx, sheet {self.sheet!r}"
        self.layout = finder.layout()
        if others := [title for title in tables if title != self.sheet]:
            self.layout.doubts.append(
                f"only the sheet {self.sheet!r} was read, not {', '.join(map(repr, others))}; "
                f"{source.setting('sheet')} chooses"
            )

    def _is_candidate(self, sheet: Any) -> bool:
        wanted = self.source.entry.sheet
        return sheet.title == wanted if wanted else sheet.sheet_state == "visible"

    @contextmanager
    def _open(self) -> Iterator[Any]:
        name = self.source.name
        with open_seekable(self.source.path, self.compression) as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            members = zipfile.ZipFile(file).infolist()
            if not any(member.filename.startswith("xl/") for member in members):
                raise InputError(f"{name}: a zip archive, not an xlsx workbook; unpack it first")
            if sum(member.file_size for member in members) > MAX_UNPACKED:
                raise InputError(f"{name}: over the limit of {MAX_UNPACKED >> 30} GiB unpacked")
            try:
                with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                    yield book
            except InputError:
                raise
            except (KeyError, ValueError, TypeError, IndexError, SyntaxError) as error:
                raise InputError(f"{name}: the workbook is damaged ({error})") from None

    def _cells(self, sheet: Any, size: int, width: int) -> Iterator[Cells]:
        sheet.reset_dimensions()  # some writers state a wrong size, which would cut the table
        numbered = enumerate(sheet.iter_rows(), 1)
        while batch := list(islice(numbered, size)):
            rows = [[_text(cell) for cell in row] for _, row in batch]
            # A sheet does not store the empty cells at the end of a row
            least = width or max(map(len, rows))
            rows = [row + [""] * (least - len(row)) for row in rows]
            yield Cells.of_values(rows, (line for line, _ in batch), self.source.entry.comments)

    def _finder(self, sheet: Any) -> Finder:
        first = next(self._cells(sheet, SAMPLE_ROWS, 0), None)
        return Finder(self.source, first.sample() if first else [])

    def batches(self, piece: Piece, tally: Tally) -> Iterator[Batch]:
        assert self.layout
        with self._open() as book:
            for cells in self._cells(book[self.sheet], BATCH_ROWS, self.layout.width):
                yield select(cells, self.layout, tally, at_start=True)
