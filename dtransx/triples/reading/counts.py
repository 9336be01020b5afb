"""What a reader counts on its way, and the first row that is wrong."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dtransx.errors import InputError

MALFORMED = "malformed"
INCOMPLETE = "incomplete"
LITERAL = "with a literal object"
TRIPLE_TERM = "with a triple as object"
EMPTY = "empty"
COMMENT = "comment"
COMMENTED_OUT = "commented out"
TITLE = "title"
REPEATED_HEADER = "repeated header"
LEFT_OUT_BY_WHERE = "left out by where"
WEIGHTLESS = "with a weight of 0"
# Skipped for these reasons, a row still counts as a row of data
DATA_ROWS = (MALFORMED, INCOMPLETE, LITERAL, TRIPLE_TERM, LEFT_OUT_BY_WHERE, WEIGHTLESS)

# A remark on rows that were not skipped
HASHED = "begins with #"

TRUTH_SPELLINGS = 20
SKIP = "data.bad_rows: skip would leave such rows out"
_SPELLED_OUT = re.compile(r"\\([tnr]|x[0-9a-f]{2}|u20[26][0-9a-f])")

# Controls, line ends, lone surrogates, and what would reorder the text around it
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")


def escape(text: str, limit: int = 120) -> str:
    """Text that is short, and safe to print in a terminal."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:limit])
    return shown + ("..." if len(text) > limit else "")


def as_typed(text: str, limit: int = 120) -> str:
    """Like `escape`, but it keeps the spaces and joiners that a script is written with."""
    shown = _UNSAFE.sub(lambda found: escape(found[0]), text[:limit])
    return shown + ("..." if len(text) > limit else "")


def unescape(cell: str) -> str:
    """With the control characters that dtransx spells out when it writes TSV."""
    return _SPELLED_OUT.sub(lambda found: found[0].encode().decode("unicode_escape"), cell)


class RowError(Exception):
    """Ends the reading of a piece. Its line counts from the start of that piece."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(line, problem)
        self.line, self.problem = line, problem

    def in_file(self, name: str, unit: str = "line", lines_before: int = 0) -> InputError:
        where = f", {unit} {lines_before + self.line}" if self.line else ""
        return InputError(f"{name}{where}: {self.problem}")


class OpenQuoteError(Exception):
    """A piece ends inside a quoted cell, so the file can only be read whole."""


@dataclass
class RowCounts:
    kept: int = 0
    lines: int = 0
    """How far the next piece's lines are from this one's."""
    skipped: Counter[str] = field(default_factory=Counter)
    first_lines: dict[str, int] = field(default_factory=dict)
    """Where each reason to skip, and each remark, first applied."""
    first_rows: list[list[str]] = field(default_factory=list)
    first_bad: tuple[int, str] | None = None
    truth_values: dict[str, Counter[str]] = field(default_factory=dict)
    """How often some cells occur, in each further column that may say whether a row is true."""

    def remark(self, what: str, line: Any) -> None:
        self.first_lines[what] = min(int(line), self.first_lines.get(what, int(line)))

    def skip(self, reason: str, lines: Any) -> None:
        if len(lines):
            self.skipped[reason] += len(lines)
            self.remark(reason, lines[0])

    def bad(self, reason: str, lines: Any, problem: str, advice: str = SKIP) -> None:
        """Rows that stop the run unless bad rows are to be skipped; `problem` is the first's."""
        self.skip(reason, lines)
        if self.first_bad is None or lines[0] < self.first_bad[0]:
            self.first_bad = (int(lines[0]), f"{problem}; {advice}")

    def note_truth_values(self, name: str, cells: Iterable[tuple[str, int]]) -> None:
        seen = self.truth_values.setdefault(name, Counter())
        for cell, count in cells:
            is_listed = cell in seen or len(seen) < TRUTH_SPELLINGS
            seen[cell[:50] if is_listed else "..."] += count

    def extend(self, piece: "RowCounts") -> None:
        """Add the file's next piece."""
        self.kept += piece.kept
        self.skipped += piece.skipped
        for what, line in piece.first_lines.items():
            self.remark(what, self.lines + line)
        for name, cells in piece.truth_values.items():
            self.truth_values.setdefault(name, Counter()).update(cells)
        self.first_rows = (self.first_rows + piece.first_rows)[:3]
        self.lines += piece.lines
