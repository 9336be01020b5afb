"""Which row of a table is its header, and which columns hold the triple. Never a silent guess."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from dtransx.config.data import File
from dtransx.errors import InputError
from dtransx.triples.headers import (
    RELATION_WORDS,
    Found,
    find_name_columns,
    find_triple_columns,
    normal,
    sure_triple_columns,
)
from dtransx.triples.sources import Source
from dtransx.triples.tally import escape

_HEADER_WITHIN = 30
_NUMBER = re.compile(r"[-+]?[0-9][0-9.]*([eE][-+]?[0-9]+)?")
_WORD = re.compile(r"[^\W\d][\w ]{0,30}|(?!.*://)[^\W\d]([^\W\d]|[-. ()/:]){0,40}")
_ID = re.compile(r"[0-9]|://")
_DATE = re.compile(r"(1[89]|20)\d\d(-\d\d(-\d\d.*)?)?|\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{4}")
# What pandas, R, Spark, DuckDB, Polars and Excel call columns that have no names
_NUMBERED = re.compile(r"(|v|x|f|c|col|column|field|var|unnamed:)(\d+)")


class Row(NamedTuple):
    line: int
    cells: list[str]
    comment: bool = False

    @property
    def width(self) -> int:
        """Up to the last cell that is not empty."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)


@dataclass(frozen=True)
class Layout:
    indices: dict[str, int]
    """The column of each role."""
    width: int
    header: list[str] | None = None
    header_line: int = 0
    doubts: list[str] = field(default_factory=list)
    guessed: bool = False
    """Whether the columns were recognised or taken in order, with no setting to say so."""

    def columns(self) -> dict[str, int | str]:
        """Each role's column, by name where it has one."""
        names = self.header or [""] * self.width
        return {role: names[index] or index for role, index in self.indices.items()}


def ambiguous(source: Source, problem: str, rows: Sequence[Row]) -> InputError:
    shown = [f"  {row.line}: {escape(' | '.join(row.cells[:30]), 200)}" for row in rows[:4]]
    return InputError("\n".join([f"{source.name}: {problem}. Its first rows:", *shown]))


def _unlike(cell: str, column: set[str]) -> bool:
    """Whether this is a word, above numbers or ids such as DB001."""
    if all(map(_NUMBER.fullmatch, column)):
        return True
    is_word = len(cell) > 1 and not _ID.search(cell)
    return is_word and len(column) >= 5 and all(map(_ID.search, column))


def _numbers_the_columns(row: list[str], columns: list[set[str]]) -> bool:
    """As in "0 1 2" or "V1 V2 V3", above labels of another kind."""
    found = [_NUMBERED.fullmatch(normal(cell)) for cell in row if cell]
    stems = {match[1] if match else None for match in found}
    numbers = [match[2] for match in found if match]
    counts = [[str(first + n) for n in range(len(found))] for first in (0, 1)]
    below = [_NUMBERED.fullmatch(normal(cell)) for column in columns for cell in column]
    alike = all(match and match[1] in stems for match in below)
    return len(stems) == 1 and numbers in counts and not alike


class Finder:
    """Finds the layout of one source from its first rows that are not empty."""

    def __init__(self, source: Source, rows: list[Row]) -> None:
        self.source, self.entry = source, source.entry
        self.rows = rows
        self.data = [row for row in rows if not row.comment]
        self.triples = isinstance(source.entry, File)
        self.relation = source.entry.relation if isinstance(source.entry, File) else None
        self.asked = self.entry.columns.model_dump(exclude_none=True) if self.entry.columns else {}
        self.named = [column for column in self.asked.values() if isinstance(column, str)]
        self.roles = ["head", "tail"] if self.relation else ["head", "relation", "tail"]
        if not self.triples:
            self.roles = ["id", "name"]

    def _stop(self, problem: str) -> InputError:
        return ambiguous(self.source, problem, self.data or self.rows)

    def _set_columns(self) -> str:
        example = ", ".join(f"{role}: {number}" for number, role in enumerate(self.roles))
        advice = f"set {self.source.setting('columns')}, by name or number, as in {{{example}}}"
        if self.triples and not self.relation:
            advice += f", and {self.source.setting('relation')} if no column holds the relation"
        return advice

    def _recognise(self, row: Row) -> Found | None:
        return (find_triple_columns if self.triples else find_name_columns)(row.cells)

    def _matches(self, name: str, row: Row) -> list[int]:
        exact = [index for index, cell in enumerate(row.cells) if cell == name]
        loose = [index for index, cell in enumerate(row.cells) if normal(cell) == normal(name)]
        return exact or loose

    def is_header(self, row: Row) -> bool:
        if self.named:
            return all(self._matches(name, row) for name in self.named)
        found = self._recognise(row)
        if found and self.triples and not found["relation"] and row.width == 3:
            # As in "node1 knows node2", if other rows have that relation too
            return bool(self.entry.header) or not self._recurs(row, [1])
        return found is not None

    def _recurs(self, row: Row, columns: list[int]) -> bool:
        """Whether another row has one of these cells, in one of these columns."""
        cells = {row.cells[index] for index in columns}
        others = [other.cells for other in self.data if other.cells != row.cells]
        return any(other[i] in cells for other in others for i in columns if i < len(other))

    def _header(self) -> Row | None:
        if self.entry.header is False:
            return None
        above: list[Row] = []
        comment = None
        for row in self.rows:
            if row.comment:
                # As in "# head  tail  relation", but not in "# from Freebase to CSV"
                if not above and self.is_header(row) and self._heads_the_data(row):
                    comment = row
                continue
            if self.is_header(row) and self._has_only_titles(row, above):
                return row
            above.append(row)
            if len(above) > _HEADER_WITHIN:
                break
        if comment or not self.data or not (self.entry.header or self.named):
            return comment
        # A title has fewer cells than the rows of the table
        filled = [sum(map(bool, row.cells)) for row in self.data]
        least = min(len(self.roles), sorted(filled)[len(filled) // 2])
        return next(row for row, count in zip(self.data, filled, strict=True) if count >= least)

    def _heads_the_data(self, row: Row) -> bool:
        found = self._recognise(row) or {}
        whole = self.named or all(found.get(role) for role in self.roles)
        return bool(whole) and all(len(first.cells) >= row.width for first in self.data[:1])

    def _has_only_titles(self, header: Row, above: list[Row]) -> bool:
        found = self._recognise(header) or {}
        whole = self.named or all(found.get(role) for role in self.roles)
        full = [r for r in above if r.width == header.width and sum(map(bool, r.cells)) > 1]
        if not full:
            # A title such as "from Freebase to CSV" may sit above the real header
            following = self.data[len(above) + 1 : len(above) + 2]
            return bool(whole) or not any(map(self.is_header, following))
        if not whole or max(map(len, header.cells)) == 1:  # "h r t" among triples is a triple
            return False
        if self.entry.header or self.named:
            return True
        raise self._stop(
            f"line {header.line} looks like a header, but line {full[0].line} above it looks like "
            f"data; set {self.source.setting('header')}: true to skip all above the header, or "
            "false to read both as data"
        )

    def _index(self, role: str, column: int | str, header: Row | None, width: int) -> int:
        key = self.source.setting(f"columns.{role}")
        if isinstance(column, int):
            if column >= width:
                raise self._stop(f"{key} is {column}, but its columns are 0 to {width - 1}")
            return column
        if header is None:
            raise self._stop(f"{key} is a name, but the table is read as having no header")
        matches = self._matches(column, header)
        if len(matches) > 1:
            raise self._stop(f"{len(matches)} columns are named {column!r}; give {key} as a number")
        if not matches:
            close = difflib.get_close_matches(column, header.cells, 1)
            hint = f" (did you mean {close[0]!r}?)" if close else ""
            raise self._stop(f"{key} is {column!r}, but no column has that name{hint}")
        return matches[0]

    def _asked_for(self, header: Row | None, width: int) -> dict[str, int]:
        indices = {role: self._index(role, c, header, width) for role, c in self.asked.items()}
        if len(set(indices.values())) < len(indices):
            raise self._stop(f"{self.source.setting('columns')} gives one column two roles")
        if set(self.roles) - set(indices):
            raise self._stop(
                f"there is no relation; set {self.source.setting('columns.relation')} to its "
                f"column, or {self.source.setting('relation')} to one label for every row"
            )
        return indices

    def _by_convention(self, found: Found, header: Row) -> dict[str, int]:
        if self.relation and found["relation"]:
            raise self._stop(
                f"{self.source.setting('relation')} is set, but the column "
                f"{header.cells[found['relation'][0]]!r} holds relations; leave that setting out, "
                f"or name head and tail in {self.source.setting('columns')}"
            )
        for role in self.roles:
            if len(found[role]) > 1:
                names = " or ".join(repr(header.cells[index]) for index in found[role])
                raise self._stop(f"the {role} could be {names}; {self._set_columns()}")
            if not found[role] and header.width == 2:
                raise self._stop(self._two_columns())
            if not found[role]:
                raise self._stop(
                    f"line {header.line} names a head and a tail but no relation; "
                    f"{self._set_columns()}; or if it is a triple, set "
                    f"{self.source.setting('header')}: false"
                )
        indices = {role: found[role][0] for role in self.roles}
        if self.triples and sum(map(bool, header.cells)) > len(indices):
            self._refuse_dates(header, [indices["head"], indices["tail"]])
        if header.line and self.entry.header is None and "relation" in indices:
            ends = [indices["head"], indices["tail"]]
            if self._recurs(header, ends) and self._recurs(header, [indices["relation"]]):
                raise self._stop(
                    f"line {header.line} could be a header or a triple; set "
                    f"{self.source.setting('header')} to true or false"
                )
        return indices

    def _refuse_dates(self, header: Row, ends: list[int]) -> None:
        """As in "person, relation, company, from, to"."""
        names = [header.cells[index] for index in ends]
        rows = [row.cells for row in self.data if row.line > header.line]
        cells = [cell for row in rows for index in ends for cell in row[index : index + 1] if cell]
        dates = sum(bool(_DATE.fullmatch(cell)) for cell in cells)
        if normal(names[0]) in ("from", "start") and 2 * dates > len(cells):
            problem = f"the columns {names[0]!r} and {names[1]!r} seem to hold dates"
            raise self._stop(f"{problem}; {self._set_columns()}")

    def _two_columns(self) -> str:
        return f"it has two columns; set {self.source.setting('relation')} to their relation"

    def _in_order(self, width: int) -> dict[str, int]:
        if width == 2 and len(self.roles) == 3:
            raise self._stop(self._two_columns())
        if width != len(self.roles):
            raise self._stop(
                f"line {self._first_of(width)} has {width} field{'s' * (width != 1)}, and no known "
                f"header says which are {', '.join(self.roles)}; {self._set_columns()}"
            )
        return {role: index for index, role in enumerate(self.roles)}

    def _first_of(self, width: int) -> int:
        return next((row.line for row in self.data if row.width == width), 1)

    def _width(self) -> int:
        """Of a table without a header. Rows of another width are then reported by their line."""
        if self.asked:
            widths = Counter(len(row.cells) for row in self.data)
            width = widths.most_common(1)[0][0]
            if len(widths) == 1:  # a last column may be empty in all of the first rows
                return width
            filled = max(row.width for row in self.data if len(row.cells) == width)
            return max(filled, min(width, max(c for c in self.asked.values() if c != str(c)) + 1))
        wanted = len(self.roles)
        fitting = sum(row.width <= wanted <= len(row.cells) for row in self.data)
        width = Counter(row.width for row in self.data).most_common(1)[0][0]
        return wanted if 4 * fitting >= len(self.data) else width

    def _doubts(self, indices: dict[str, int], width: int) -> list[str]:
        """Stop if the first row is probably a header that no convention knows; say so if maybe."""
        first, *rest = rows = [row.cells for row in self.data if len(row.cells) >= width] or [[]]
        if not rest:
            return []
        doubts = []
        header, relation = self.source.setting("header"), indices.get("relation")
        others = [{cells[index] for cells in rest} - {""} for index in range(width)]
        if relation is not None and len(rows) >= 50 and not self.asked:
            relations, tails = len(others[relation]), len(others[indices["tail"]])
            if 2 * relations > len(rows) and relations > 3 * tails:
                doubts.append(
                    "the third column looks more like relations than the second; if it is, set "
                    f"{self.source.setting('columns')}: {{head: 0, relation: 2, tail: 1}}"
                )
        cells = [first[index] for index in indices.values()]
        if self.entry.header is False or any(cell in o for cell in cells for o in others):
            return doubts
        numbered = _numbers_the_columns(first[:width], [others[i] for i in indices.values()])
        if not numbered and not all(map(_WORD.fullmatch, cells)):
            return doubts
        unlike = any(_unlike(first[index], others[index]) for index in indices.values())
        if (
            numbered
            or (unlike and len(rest) >= 5)
            or (relation is not None and normal(first[relation]) in RELATION_WORDS[:4])
        ):
            raise self._stop(
                f"the first row may be a header; set {header}: true to skip it, or false to read "
                f"it as data, and {self.source.setting('columns')} if the columns are not "
                f"{', '.join(self.roles)} in that order"
            )
        kinds = others[relation] if relation is not None else None
        if self.triples and (kinds is None or 3 * len(kinds) <= len(rest)):
            doubts.append(
                f"the first row ({escape(' | '.join(cells))}) was read as a triple; "
                f"if it is a header, set {header}: true"
            )
        return doubts

    def _id_spaces(self, header: Row, indices: dict[str, int]) -> list[str]:
        ends = [header.cells[indices[role]] for role in ("head", "tail") if role in indices]
        spaces = {found[1] for cell in ends if (found := re.search(r"_ID\((.+)\)", cell, re.I))}
        if len(spaces) < 2 or "prefix" in self.entry.model_fields_set:
            return []
        return [
            "heads and tails are in different Neo4j id spaces, but equal ids were read as one "
            f"entity; to keep them apart, give the entry in {self.source.key} a prefix"
        ]

    def headed(self, header: Row) -> Layout:
        """The layout of a table whose header is known."""
        if self.asked:
            indices = self._asked_for(header, len(header.cells))
        elif found := self._recognise(header):
            indices = self._by_convention(found, header)
        elif self.entry.header and header.width <= len(self.roles):
            indices = self._in_order(header.width)
        else:
            raise self._stop(f"its columns follow no known convention; {self._set_columns()}")
        width = max(header.width, *(index + 1 for index in indices.values()))
        cells = header.cells[:width]
        doubts = self._id_spaces(header, indices)
        return Layout(indices, width, cells, header.line, doubts, guessed=not self.asked)

    def _refuse_another_order(self) -> None:
        """A comment such as "# Columns: head tail relation" is no header, yet says otherwise."""
        for row in takewhile(lambda row: row.comment, self.rows):
            words = re.findall(r"\w+", " ".join(row.cells)[-200:])[-3:]
            if (indices := sure_triple_columns(words)) and list(indices.values()) != [0, 1, 2]:
                columns = ", ".join(f"{role}: {index}" for role, index in indices.items())
                raise self._stop(
                    f"the comment on line {row.line} says that its columns are {', '.join(words)}; "
                    f"if so, set {self.source.setting('columns')}: {{{columns}}}"
                )

    def layout(self) -> Layout:
        if header := self._header():
            return self.headed(header)
        if not self.data:  # though there may be some beyond the rows that were looked at
            indices = {role: index for index, role in enumerate(self.roles)}
            if self.asked and not self.named:
                indices = self._asked_for(None, 1 << 30)
            return Layout(indices, max(indices.values()) + 1, guessed=not self.asked)
        if self.named:
            self._asked_for(None, 1 << 30)
        width = self._width()
        indices = self._asked_for(None, width) if self.asked else self._in_order(width)
        guessed = not self.asked and self.entry.header is None
        if guessed and "relation" in indices:
            self._refuse_another_order()
        return Layout(indices, width, doubts=self._doubts(indices, width), guessed=guessed)
