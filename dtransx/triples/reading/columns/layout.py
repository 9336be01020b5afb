"""The reading that settings, a known header or the columns' order propose for a table."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

from dtransx.errors import InputError
from dtransx.store.graph import WEIGHT
from dtransx.triples.reading.columns.names import (
    Found,
    find_lookup_columns,
    find_triple_columns,
    normal,
)
from dtransx.triples.reading.columns.where import may_be_truth_column
from dtransx.triples.reading.counts import escape
from dtransx.triples.reading.sources import Source

HEADER_WITHIN = 30


class InputRow:
    __slots__ = ("cells", "filled", "is_comment", "line", "width")

    def __init__(self, line: int, cells: list[str]) -> None:
        self.line, self.cells, self.is_comment = line, cells, False
        self.filled = len(cells) - cells.count("")
        self.width = len(cells)  # up to the last cell that is not empty
        while self.width and not cells[self.width - 1]:
            self.width -= 1


@dataclass(frozen=True)
class ColumnLayout:
    indices: dict[str, int]
    """The column of each role."""
    width: int
    header: list[str] | None = None
    header_line: int = 0
    """The last line that is not data: the header's, or a title's."""
    stated: bool = False
    """Whether `columns` chose the columns, so that all others are ignored."""
    in_order: bool = False
    """Whether nothing but their order speaks for the columns' roles."""
    where: dict[int, Any] = field(default_factory=dict)
    truth_columns: tuple[int, ...] = ()
    """Further columns whose first cells could say whether a row is true."""
    notes: list[str] = field(default_factory=list)

    @property
    def wanted(self) -> dict[str | int, int]:
        """The columns to read: the labels by role, and those that judge a row by number."""
        return dict([*self.indices.items(), *((i, i) for i in (*self.where, *self.truth_columns))])

    @property
    def labels(self) -> dict[str, int]:
        """The columns of the roles that hold labels."""
        return {role: index for role, index in self.indices.items() if role != WEIGHT}

    def name(self, index: int) -> int | str:
        return (self.header[index] if self.header else "") or index

    def ignored(self) -> list[int | str]:
        used = {*self.indices.values(), *self.where}
        return [self.name(index) for index in range(self.width) if index not in used]


def ambiguous(source: Source, problem: str, rows: Sequence[InputRow]) -> InputError:
    shown = [f"  {row.line}: {escape(' | '.join(row.cells[:30]), 200)}" for row in rows[:4]]
    return InputError("\n".join([f"{source.name}: {problem}. Its first rows:", *shown]))


def as_setting(indices: dict[str, int]) -> str:
    return "{" + ", ".join(f"{role}: {index}" for role, index in indices.items()) + "}"


def set_columns(source: Source) -> str:
    example = as_setting({role: index for index, role in enumerate(source.roles)})
    advice = f"set {source.setting('columns')}, by name or number, as in {example}"
    if "relation" in source.roles:
        advice += f", and {source.setting('relation')} if no column holds the relation"
    return advice


def offer_weights(source: Source) -> str:
    if source.split != "train":
        return ""
    return f"; {source.setting('columns.weight')} takes a column of scores as the triples' weights"


def columns_named(name: str, cells: list[str]) -> list[int]:
    exact = [index for index, cell in enumerate(cells) if cell == name]
    return exact or [index for index, cell in enumerate(cells) if normal(cell) == normal(name)]


class TableSample:
    """The first rows of a source that are not empty."""

    def __init__(self, source: Source, rows: list[InputRow]) -> None:
        self.source, self.entry, self.roles = source, source.entry, source.roles
        self.rows = rows
        self.data = [row for row in rows if not row.is_comment]
        self.opening_comments = list(takewhile(lambda row: row.is_comment, rows))
        usual = sorted(row.filled for row in self.data)[len(self.data) // 2] if self.data else 0
        self.titles = list(takewhile(lambda r: r.filled < min(len(self.roles), usual), self.data))
        self.stated = source.stated_columns
        self.stated_names = [column for column in self.stated.values() if isinstance(column, str)]
        self._known = (
            find_triple_columns
            if source.has_triples
            else partial(find_lookup_columns, self.roles[1])
        )

    def error(self, problem: str) -> InputError:
        return ambiguous(self.source, problem, self.data or self.rows)

    def recurs(self, row: InputRow, columns: list[int]) -> bool:
        """Whether another row has one of these cells, in one of these columns."""
        cells = {row.cells[index] for index in columns}
        others = [other.cells for other in self.data if other.cells != row.cells]
        return any(other[i] in cells for other in others for i in columns if i < len(other))

    def full_rows_above(self, header: InputRow) -> list[InputRow]:
        above = takewhile(lambda row: row.line < header.line, self.data)
        return [row for row in above if row.width == header.width and row.filled > 1]

    def is_header(self, row: InputRow) -> bool:
        """Whether it has the names in `columns`, or else a known name for each role."""
        if self.stated_names:
            return all(columns_named(name, row.cells) for name in self.stated_names)
        found = self._known(row.cells)
        return bool(found and all(found[role] for role in self.roles))

    def _names_ends_only(self, row: InputRow) -> bool:
        """As "source weight target" does, but not "node1 knows node2" among its like."""
        if self.stated_names or not self._known(row.cells):
            return False
        if row.width != 3:
            return True
        return len(self.data) > 1 and not self.recurs(row, [1]) and not self.recurs(row, [0, 2])

    def header(self) -> InputRow | None:
        if self.entry.header is False:
            return None
        for row in filter(self.is_header, self.data[: HEADER_WITHIN + 1]):
            letters = max(map(len, row.cells)) == 1 and not (self.entry.header or self.stated_names)
            if not (letters and self.full_rows_above(row)):  # "h r t" among triples is a triple
                return row
        first = next(iter(self.data[len(self.titles) :]), None)
        if first and self._names_ends_only(first):
            return first
        for row in filter(self.is_header, reversed(self.opening_comments)):
            if not first or len(first.cells) >= row.width:  # as in "# head  tail  relation"
                return row
        by_name = self.stated_names or not all(map(str.isdecimal, self.source.where))
        return first if self.entry.header or by_name else None

    def _last_title_line(self) -> int:
        """Of a table without a header. A lone cell that may be a broken row is no title."""
        titles = list(takewhile(lambda row: row.filled == 1, self.titles))
        labels = {cell for row in self.data[len(titles) :] for cell in row.cells} if titles else ()
        for row in titles:
            words = re.findall(r"[^\s,;|]+", "".join(row.cells))
            if len(words) == len(self.roles) or all(w in labels or w.isdecimal() for w in words):
                return 0
        return titles[-1].line if titles else 0

    def _usual_width(self, rows: list[InputRow]) -> int:
        """Of a table without a header: the most cells that are more than a slip."""
        wanted = len(self.roles)
        if not rows:  # though there may be some beyond the sample
            return max([wanted, *(c + 1 for c in self.stated.values() if isinstance(c, int))])
        widths = Counter(
            len(row.cells) if self.stated else max(row.width, min(wanted, len(row.cells)))
            for row in rows
        )
        usual = [width for width, count in widths.items() if count >= max(2, len(rows) / 10)]
        return max(usual or ([wanted] if wanted in widths and not self.stated else widths))

    def _index(self, setting: str, column: int | str, header: InputRow | None, width: int) -> int:
        """The place of the column that a setting gives by name or number."""
        key = self.source.setting(setting)
        if isinstance(column, int):
            if column >= width:
                raise self.error(f"{key} is {column}, but its columns are 0 to {width - 1}")
            return column
        if header is None:
            raise self.error(f"{key} is a name, but the table is read as having no header")
        matches = columns_named(column, header.cells)
        if len(matches) > 1:
            raise self.error(f"{len(matches)} columns are named {column!r}; give {key} as a number")
        if not matches:
            close = difflib.get_close_matches(column, header.cells, 1)
            hint = f" (did you mean {close[0]!r}?)" if close else ""
            raise self.error(f"{key} has {column!r}, but no column has that name{hint}")
        return matches[0]

    def _by_setting(self, header: InputRow | None, width: int) -> dict[str, int]:
        setting = self.source.setting
        indices = {r: self._index(f"columns.{r}", c, header, width) for r, c in self.stated.items()}
        if len(set(indices.values())) < len(indices):
            raise self.error(f"{setting('columns')} gives one column two roles")
        if set(self.roles) - set(indices):
            raise self.error(
                f"there is no relation; set {setting('columns.relation')} to its column, or "
                f"{setting('relation')} to one label for every row"
            )
        return indices

    def _by_header(self, found: Found, header: InputRow, where: dict[int, Any]) -> dict[str, int]:
        source = self.source
        relations = [header.cells[i] for i in found.get("relation", ()) if i not in where]
        if relations and "relation" not in self.roles:
            raise self.error(
                f"{source.setting('relation')} is set, but the column {relations[0]!r} holds "
                f"relations; leave that out, or name head and tail in {source.setting('columns')}"
            )
        for role in self.roles:
            if len(found[role]) > 1:
                names = " or ".join(repr(header.cells[index]) for index in found[role])
                raise self.error(f"the {role} could be {names}; {set_columns(source)}")
            if not found[role]:
                self._require_relation(header.width)
                raise self.error(
                    f"line {header.line} names a head and a tail but no relation; "
                    f"{set_columns(source)}; or if it is a triple, set "
                    f"{source.setting('header')}: false{offer_weights(source)}"
                )
        return {role: found[role][0] for role in self.roles}

    def _by_order(self, width: int, where: dict[int, Any]) -> dict[str, int]:
        free = [index for index in range(width) if index not in where or width == len(self.roles)]
        self._require_relation(len(free))
        if len(free) != len(self.roles):
            line = next((f"line {r.line}" for r in self.data if r.line and r.width == width), "it")
            raise self.error(
                f"{line} has {width} field{'s' * (width != 1)}, and no known header says which "
                f"are {', '.join(self.roles)}; {set_columns(self.source)}"
                + offer_weights(self.source)
                * (width == len(self.roles) + 1)
            )
        return dict(zip(self.roles, free, strict=True))

    def _require_relation(self, width: int) -> None:
        if width == 2 and len(self.roles) == 3:
            key = self.source.setting("relation")
            raise self.error(f"it has two columns; set {key} to their relation")

    def layout(self, header: InputRow | None) -> ColumnLayout:
        line = header.line if header else self._last_title_line()
        rows = [row for row in self.data if row.line > line]
        names = header.cells if header else []
        width = header.width if header else self._usual_width(rows)
        all_columns = max(width, len(names))  # the last ones may have no name
        where = {}
        for key, value in self.source.where.items():
            column = int(key) if key.isdecimal() and key not in names else key
            where[self._index("where", column, header, all_columns)] = value

        found = self._known(names)
        if self.stated:
            indices = self._by_setting(header, all_columns)
        elif header and found:
            indices = self._by_header(found, header, where)
        elif header and not self.entry.header:
            raise self.error(f"its columns follow no known convention; {set_columns(self.source)}")
        else:
            indices = self._by_order(width, where)

        width = max(width, max([*indices.values(), *where]) + 1)
        truth_columns = tuple(
            index
            for index, name in enumerate(names[:width] if self.source.may_hold_negatives else ())
            if index not in where
            and (index not in indices.values() or normal(name) == "label")  # as KGTK's relation is
            and may_be_truth_column(name, (c for r in rows for c in r.cells[index : index + 1]))
        )
        stated, in_order = bool(self.stated), not (self.stated or found)
        return ColumnLayout(
            indices, width, names[:width] or None, line, stated, in_order, where, truth_columns
        )
