"""Split lines into cells, with or without CSV's quotes.

Arrow's and Python's CSV readers lose the line numbers, or cannot go on after an unclosed quote.
Here Arrow splits all lines at once, and only those with a delimiter, a quote or a line end inside
a quoted cell are read one by one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.triples.formats.base import mask
from dtransx.triples.formats.cells import LISTS, Cells, find_comments
from dtransx.triples.tally import MALFORMED, OpenQuoteError, Tally
from dtransx.triples.text import MAX_LINE, Block

_QUOTED = re.compile(rb' *"((?:[^"]++|"")*+)("?)')
_OPEN = "a quote is never closed"
_STRAY = "a quote is not closed on its line"
_BROKEN = "a quote is not closed, or text follows the closing quote"


@dataclass(frozen=True)
class Splitter:
    delimiter: str
    quoted: bool
    comments: bool | None
    width: int = 0
    """The cells of a good row, once that is known."""

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
        """For a cell without quotes, and for what follows a cell."""
        if self.delimiter == " ":
            return re.compile(rb"[ \t]*[^ \t\r\n]*"), re.compile(rb"[ \t]*(?=[\r\n]|\Z)|([ \t]+)")
        mark = re.escape(self.delimiter.encode())
        return re.compile(rb"[^%b\r\n]*" % mark), re.compile(rb" *(?:(?=[\r\n]|\Z)|(%b))" % mark)

    def _record(self, data: bytes, position: int) -> tuple[list[str] | str, int]:
        """The cells of the record that begins here, or what is wrong with it; and its end."""
        plain, gap = self._patterns
        cells = []
        while True:
            if cell := _QUOTED.match(data, position):
                if not cell[2]:
                    return _OPEN, cell.end()
                cells.append(cell[1].replace(b'""', b'"').decode())
            elif cell := plain.match(data, position):
                cells.append(cell[0].decode())
            if not cell or not (after := gap.match(data, cell.end())):
                return _BROKEN, position
            position = after.end()
            if not after[1]:
                return cells, position

    def _unquoted(self, rows: pa.ListArray) -> tuple[pa.ListArray, NDArray[np.bool_]]:
        """Strip the quotes of simple cells. Returns the rows that have other quoted cells too."""
        values = pc.ascii_trim(rows.values, " ")
        opened = pc.starts_with(values, '"')
        simple = pc.and_(pc.ends_with(values, '"'), pc.equal(pc.count_substring(values, '"'), 2))
        values = pc.if_else(pc.and_(opened, simple), pc.ascii_trim(values, '"'), values)
        intricate = np.zeros(len(rows), bool)
        intricate[pc.list_parent_indices(rows).to_numpy()[mask(pc.and_not(opened, simple))]] = True
        return pa.ListArray.from_arrays(rows.offsets, values), intricate

    def _plain(self, block: Block) -> Cells:
        lines = block.lines()
        hashed = remarks = np.zeros(block.count, bool)
        if b"#" in block.data:
            hashed, remarks = find_comments(lines, self.comments)
        if self.delimiter == " ":
            if hashed.any():  # so that "# head tail relation" has three cells
                joined = pc.replace_substring_regex(lines, "^ *# +", "#")
                lines = pc.if_else(remarks, joined, lines)
            if b"  " in block.data or b"\t" in block.data:
                lines = pc.replace_substring_regex(lines, "[ \t]+", " ")
            lines = pc.ascii_trim(lines, " ")
        numbers = np.arange(block.count) + block.first_line
        return Cells(pc.split_pattern(lines, self.delimiter), numbers, hashed, remarks)

    def split(self, block: Block, tally: Tally, *, last: bool) -> tuple[Cells, Block | None]:
        """The block's rows, and the lines of a last one whose quote is still open."""
        cells = self._plain(block)
        if not self.quoted or b'"' not in block.data:
            return cells, None
        rows, intricate = self._unquoted(cells.rows)
        places = np.arange(block.count)  # of each line's row; -1 where it has none
        records: list[list[str]] = []
        rest = None
        for index in np.flatnonzero(intricate & ~cells.remarks).tolist():
            if places[index] < 0:
                continue
            start = int(block.offsets[index])
            record, end = self._record(block.data, start)
            after = int(block.offsets.searchsorted(end - 1, "right"))
            if isinstance(record, list) and after > index + 1 and len(record) < self.width:
                record = _STRAY  # or two stray quotes would hide all the rows between them
            if isinstance(record, list):
                places[index] = block.count + len(records)
                records.append(record)
                places[index + 1 : after] = -1
            elif record is _OPEN and not last and end - start <= MAX_LINE:
                rest = Block(block.data[start:], block.first_line + index)
                places[index:] = -1
                break
            elif not cells.hashed[index]:
                shown = f"{record} (if quotes are part of the labels, the format is tsv)"
                tally.bad(MALFORMED, [block.first_line + index], shown)
                places[index] = -1
        kept = places >= 0
        rows = pa.concat_arrays([rows, pa.array(records, LISTS)]).take(places[kept])
        return Cells(rows, cells.lines[kept], cells.hashed[kept], cells.remarks[kept]), rest

    def stream(self, blocks: Iterator[Block], tally: Tally, *, to_end: bool) -> Iterator[Cells]:
        """The rows of a piece, which reaches the end of its file if `to_end`."""
        rest = None
        for block in blocks:
            if rest:
                block = Block(rest.data + block.data, rest.first_line)
            cells, rest = self.split(block, tally, last=False)
            yield cells
        if rest and not to_end:
            raise OpenQuoteError
        if rest:
            yield self.split(rest, tally, last=True)[0]
