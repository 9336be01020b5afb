"""Text tables: tab, comma, semicolon, pipe or space separated."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dtransx.triples.columns import Finder, Row, ambiguous
from dtransx.triples.formats.base import Batch, Reader
from dtransx.triples.formats.cells import SAMPLE_ROWS, select
from dtransx.triples.formats.quoting import Splitter
from dtransx.triples.sources import Source
from dtransx.triples.tally import Tally
from dtransx.triples.text import Block, Piece, Text

_DELIMITERS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "pipe", " ": "space"}
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"])"?[\r\n]')


@dataclass(frozen=True)
class _Trial:
    """The sample, split one way."""

    splitter: Splitter
    finder: Finder
    broken: int
    """Rows whose quotes make no sense."""

    @property
    def rows(self) -> int:
        return len(self.finder.data) + min(self.broken, SAMPLE_ROWS)

    @property
    def headed(self) -> bool:
        rows = self.finder.data[:30]
        return any(self.finder.is_header(row) and self._usual(row) for row in rows)

    def _usual(self, row: Row) -> bool:
        alike = sum(other.width <= row.width <= len(other.cells) for other in self.finder.data)
        return 2 * alike >= sum(other.line >= row.line for other in self.finder.data)

    @property
    def divided(self) -> float:
        """The share of the rows that have the commonest number of cells, if that is several."""
        widths = Counter(len(row.cells) for row in self.finder.data if len(row.cells) > 1)
        return max(widths.values(), default=0) / max(self.rows, 1)

    @property
    def fitting(self) -> float:
        """The share of the rows that have just the cells of a triple."""
        wanted, rows = len(self.finder.roles), self.finder.data
        return sum(row.width <= wanted <= len(row.cells) for row in rows) / max(self.rows, 1)


def _try(source: Source, sample: Block, delimiter: str, kind: str | None) -> _Trial:
    def split(quoted: bool) -> _Trial:
        splitter = Splitter(delimiter, quoted, source.entry.comments)
        tally = Tally()
        rows = splitter.split(sample, tally, last=True)[0].sample()
        return _Trial(splitter, Finder(source, rows), tally.skipped.total())

    if source.entry.format or delimiter != "\t" or kind == "csv":
        return split(source.entry.format != "tsv")
    # Between tabs, quotes belong to the labels, unless they are around the header's names too
    plain = split(False)
    if b'"' in sample.data and source.entry.header is not False:
        quoted = split(True)
        lines = {row.line for row in quoted.finder.data[:30] if quoted.finder.is_header(row)}
        for row in plain.finder.data:
            if row.line in lines and all(cell.startswith('"') for cell in row.cells if cell):
                return quoted
    return plain


def _choose(source: Source, sample: Block, kind: str | None) -> _Trial:
    """Split the sample by the delimiter that it has. `kind` is what the file's name says."""
    hint = _EXCEL_HINT.match(sample.data)
    stated = source.entry.delimiter or ("\t" if source.entry.format == "tsv" else None)
    if delimiter := stated or (hint and hint[1].decode()):
        return _try(source, sample, delimiter, kind)
    usual = _try(source, sample, "," if kind == "csv" else "\t", kind)
    if usual.headed or (usual.divided >= 0.5 and kind != "csv") or not usual.rows:
        return usual
    present = [d for d in _DELIMITERS if d.encode() in sample.data]
    trials = {d: _try(source, sample, d, kind) for d in present}
    for trial in trials.values():
        if trial.headed:
            return trial
    if "\t" in trials and kind != "csv" and (kind == "tsv" or trials["\t"].fitting):
        return usual  # with bad rows, which its reading will report
    scores = {d: (t.fitting * (t.fitting >= 0.5), t.divided) for d, t in trials.items()}
    if " " in scores and any(score >= (0, 0.5) for d, score in scores.items() if d != " "):
        # Labels hold spaces far more often than commas, and "a, r, b" has both
        spaced = re.search(rb"[,;|] ", sample.data) or b'"' in sample.data
        if kind == "csv" or spaced or not scores[" "][0]:
            del scores[" "]
    best = [d for d, score in scores.items() if score == max(scores.values()) and score[1]]
    if len(best) > 1 and not (kind == "csv" and best == [",", "|"]):
        names = " or ".join(_DELIMITERS[d] for d in best)
        problem = f"its cells could be separated by {names}; set {source.setting('delimiter')}"
        raise ambiguous(source, problem, _try(source, sample, "\0", None).finder.data)
    return trials[best[0]] if best else usual


class Delimited(Reader):
    def __init__(self, source: Source, text: Text, sample: Block, kind: str | None) -> None:
        super().__init__(source)
        self.text = text
        trial = _choose(source, sample, kind)
        delimiter = trial.splitter.delimiter
        self.format = f"{_DELIMITERS.get(delimiter, repr(delimiter))}-separated"
        rows = trial.finder.rows
        hinted = bool(_EXCEL_HINT.match(sample.data))
        self.layout = layout = Finder(source, [r for r in rows if r.line > hinted]).layout()
        self.rows = [row for row in trial.finder.data if row.line > layout.header_line][:4]
        """The first below the header."""
        self.splitter = replace(trial.splitter, width=layout.width)
        if hinted and not layout.header:
            self.layout = replace(layout, header_line=1)
        wanted = [row.cells[i] for row in rows for i in layout.indices.values() if i < row.width]
        quoted = [cell for cell in wanted if len(cell) > 1 and cell[0] == cell[-1] == '"']
        as_in_csv = 3 * len(quoted) > len(wanted) or any('""' in cell[1:-1] for cell in quoted)
        if as_in_csv and not source.entry.format and not self.splitter.quoted:
            layout.doubts.append(
                "the quotes around its cells were kept as part of the labels; to remove them, set "
                f"{source.setting('format')}: csv"
            )

    def pieces(self, threads: int) -> list[Piece]:
        return self.text.pieces(threads, stripes=not self.splitter.quoted)

    def batches(self, piece: Piece, tally: Tally) -> Iterator[Batch]:
        assert self.layout
        blocks = self.text.blocks(piece, tally)
        for cells in self.splitter.stream(blocks, tally, to_end=piece.end is None):
            yield select(cells, self.layout, tally, at_start=piece.start == 0)
