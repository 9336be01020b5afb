"""Rows of cells, from text or a spreadsheet, and the choice of the cells that are data."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.store.labels import TEXT
from dtransx.triples import tally as reasons
from dtransx.triples.columns import Layout, Row
from dtransx.triples.formats.base import Batch, mask
from dtransx.triples.headers import COLUMN_NAME, END_NAME, sure_triple_columns
from dtransx.triples.tally import RowError, Tally, escape

LISTS = pa.list_(TEXT)
SAMPLE_ROWS = 200
_MAX_SAMPLE_COMMENTS = 20


@dataclass(frozen=True)
class Cells:
    rows: pa.ListArray
    lines: NDArray[np.int64]
    hashed: NDArray[np.bool_]
    """The rows that begin with #, and so may be comments."""
    remarks: NDArray[np.bool_]
    """Those of them that are comments whatever their shape."""

    @staticmethod
    def of_values(rows: list[list[str]], lines: Iterable[int], comments: bool | None) -> "Cells":
        firsts = pa.array([row[0] if row else "" for row in rows], TEXT)
        numbers = np.fromiter(lines, np.int64)
        return Cells(pa.array(rows, LISTS), numbers, *find_comments(firsts, comments))

    def sample(self) -> list[Row]:
        """The first rows that are not empty, with the last comments above them."""
        unlike_data = self.hashed | (pc.list_value_length(self.rows).to_numpy() < 2)
        first = int(np.argmin(unlike_data)) if len(unlike_data) else 0
        wanted = np.flatnonzero(
            ~self.hashed | (np.arange(len(self.lines)) > first - _MAX_SAMPLE_COMMENTS)
        )
        rows = []
        for index in wanted[: 10 * SAMPLE_ROWS]:
            cells = [cell.strip(" ") for cell in self.rows[index].values[:5000].to_pylist()]
            if any(cell.strip("\t") for cell in cells):
                rows.append((index, Row(int(self.lines[index]), cells)))
            if len(rows) == SAMPLE_ROWS:
                break
        widths = {row.width for index, row in rows if not self.hashed[index]}

        def is_comment(index: int, row: Row) -> bool:
            unlike = row.width < 2 or (bool(widths) and row.width not in widths)
            return bool(self.remarks[index] or (self.hashed[index] and unlike))

        return [row._replace(comment=is_comment(index, row)) for index, row in rows]


def find_comments(
    beginnings: pa.Array, comments: bool | None
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """`Cells.hashed` and `Cells.remarks`. A label may begin with #, as in #hashtag."""
    beginnings = pc.ascii_ltrim(beginnings, " ")
    hashed = mask(pc.starts_with(beginnings, "#")) & (comments is not False)
    if comments or not hashed.any():
        return hashed, hashed
    return hashed, mask(pc.starts_with(beginnings, "# "))


def _header_like(
    values: pa.Array, firsts: NDArray[np.int32], rows: NDArray[np.int64], layout: Layout
) -> list[int]:
    """The rows that have a name of a head or tail column where a label should be."""
    if layout.width == 3:  # then a header has a name where the relations are, and those are few
        relations = values.take(firsts[rows] + layout.indices["relation"]).unique()
        if not mask(pc.match_substring_regex(relations, COLUMN_NAME)).any():
            return []
    found = np.zeros(len(rows), bool)
    for role in ("head", "tail"):  # at most one of them now holds the relation's name
        labels = values.take(firsts[rows] + layout.indices[role])
        found |= mask(pc.match_substring_regex(labels, END_NAME))
    return rows[found].tolist()


def select(cells: Cells, layout: Layout, tally: Tally, *, at_start: bool) -> Batch:
    """The wanted columns of the rows that are data."""
    offsets = cells.rows.offsets.to_numpy()
    firsts, counts = offsets[:-1], np.diff(offsets)
    values = pc.ascii_trim(cells.rows.values, " ")
    filled = np.concatenate([[0], np.cumsum(pc.binary_length(values).to_numpy() > 0)])
    used = np.diff(filled[offsets])
    # Empty cells after the last column are what a trailing delimiter leaves
    beyond = filled[offsets[1:]] - filled[np.minimum(firsts + layout.width, offsets[1:])]
    fits = (counts >= layout.width) & (beyond == 0)
    blank = used == 0
    if len(lone := np.flatnonzero((counts == 1) & ~blank)):
        blank[lone] = mask(pc.ascii_is_space(values.take(firsts[lone])))
    left = np.ones(len(counts), bool)

    def skip(reason: str, rows: NDArray[np.bool_]) -> None:
        tally.skip(reason, cells.lines[left & rows])
        left[rows] = False

    header_line = layout.header_line if at_start else 0
    left[cells.lines == header_line] = False
    skip(reasons.EMPTY, blank)
    skip(reasons.COMMENT, cells.hashed & (~fits | (used < 2) | (cells.lines < header_line)))
    skip(reasons.COMMENTED_OUT, cells.remarks)
    skip(reasons.TITLE, cells.lines < header_line)
    if len(wrong := np.flatnonzero(left & ~fits)):
        shown = escape(" | ".join(cells.rows[wrong[0]].values[:20].to_pylist()))
        problem = f"expected {layout.width} fields, found {counts[wrong[0]]} ({shown})"
        tally.bad(reasons.MALFORMED, cells.lines[wrong], problem)
        left[wrong] = False
    if layout.header:
        same = np.flatnonzero(left)
        for index in layout.indices.values():
            same = same[mask(pc.equal(values.take(firsts[same] + index), layout.header[index]))]
        skip(reasons.REPEATED_HEADER, np.isin(np.arange(len(left)), same))
    if layout.guessed and "relation" in layout.indices:
        for row in _header_like(values, firsts, np.flatnonzero(left), layout):
            names = values.slice(firsts[row], counts[row]).to_pylist()
            if (indices := sure_triple_columns(names)) == layout.indices:
                tally.skip(reasons.REPEATED_HEADER, cells.lines[row : row + 1])
                left[row] = False
            elif indices:
                raise RowError(
                    int(cells.lines[row]),
                    f"a header with the columns in another order ({escape(' | '.join(names))}); "
                    "give each table as a file of its own, or set columns if this is a triple",
                )
    if len(hashed := cells.lines[left & cells.hashed]):
        tally.remark(reasons.HASHED, hashed[0])
    firsts = firsts[left]
    columns = {role: values.take(firsts + index) for role, index in layout.indices.items()}
    return Batch(columns, cells.lines[left])
