"""Files of triples, queries and candidates, read in order and a batch at a time."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtransx.config.data import Data, Dialect, Reading, is_s3, s3_url, shown
from dtransx.config.loading import validate
from dtransx.errors import InputError
from dtransx.scoring.candidates import SEEN, TYPES
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import OPEN, UNKNOWN, Batch, unknown_label, vocabularies
from dtransx.scoring.output import local_path
from dtransx.store.graph import COLUMNS
from dtransx.store.labels import Labels
from dtransx.triples.reading.counts import RowCounts, RowError, unescape
from dtransx.triples.reading.files import open_raw, reading
from dtransx.triples.reading.readers import open_reader, read_in_order
from dtransx.triples.reading.sources import list_sources
from dtransx.triples.reading.text import FilePart, open_text

QUERY_MARK = "?"
_GUARDED = re.compile(r"'+(\s*[-=+@＝＋－＠]|[\t\r\n])")


def read_candidates(value: str | None, encoding: str | None = None) -> list[str] | str | None:
    """What ``--candidates`` stands for: a word, or a file with a label on each line."""
    if value in (None, SEEN, TYPES):
        return value
    try:
        stated = validate(Dialect, {"encoding": encoding}).encoding
        with reading(shown(value)), tempfile.NamedTemporaryFile() as copy:
            with open_raw(s3_url(value) if is_s3(value) else str(local_path(value))) as file:
                shutil.copyfileobj(file, copy)  # it may be a pipe, and text is opened twice
            copy.flush()
            blocks = open_text(copy.name, stated, "data.encoding").blocks(FilePart(), RowCounts())
            lines = [line.strip(" ") for block in blocks for line in block.lines().to_pylist()]
    except RowError as error:
        raise InputError(
            f"--candidates: {shown(value)}, line {error.line}: {error.problem}"
        ) from None
    except (InputError, ValueError) as error:
        raise InputError(
            f"--candidates should be {SEEN}, {TYPES}, or a file with a label on each line; "
            f"cannot read {error}"
        ) from None
    return [line for line in lines if line]


def refuse_pipe(flag: str, path: str) -> None:
    with suppress(OSError):  # reading will say what is wrong
        if Path(path).is_fifo() or Path(path).is_char_device():
            raise InputError(
                f"{flag}: {path} is a pipe or a device, and input is opened more than once; "
                "save it to a file"
            )


def _unescape(cell: str) -> str:
    """The label for which `predict` writes this cell in CSV or TSV."""
    return cell[1:] if _GUARDED.match(cell) else unescape(cell)


def _undo_escapes(labels: Labels, column: pa.ChunkedArray, *, own_csv: bool) -> pa.ChunkedArray:
    """Undo `predict`'s escapes where that gives a label: in its own CSV, or if the cell is none."""
    cells = column.filter(pc.match_substring_regex(column, r"^'|\\")).unique()
    if not len(cells):
        return column
    meant = pa.array(map(_unescape, cells.to_pylist()), column.type)
    guarded = pc.starts_with(cells, "'").to_numpy(zero_copy_only=False) & own_csv
    undo = (labels.resolve(meant) != UNKNOWN) & (guarded | (labels.resolve(cells) == UNKNOWN))
    return pc.coalesce(meant.filter(undo).take(pc.index_in(column, cells.filter(undo))), column)


class _ReadOptions(NamedTuple):
    """Settings to read a file with, and what the reader's three columns then hold."""

    settings: Mapping[str, Any]
    holds: tuple[str, ...] = COLUMNS
    needs_header: bool = False
    """Whether it is only for a file with a documented header."""


def _two_columns() -> Iterator[_ReadOptions]:
    """Queries under a header that names only what is given."""
    for one, other in combinations(COLUMNS, 2):
        (missing,) = set(COLUMNS) - {one, other}
        yield _ReadOptions(
            {"columns": {"head": one, "tail": other}, "relation": QUERY_MARK}, (one, missing, other)
        )


class TripleFile:
    """A file that a command's flag names. Iterating gives its rows, in batches.

    ``settings`` are those of a ``data`` section. Without any, the file is read by the first that
    fits of: its header's names, the run's own settings, and the defaults.
    """

    def __init__(
        self, loaded: LoadedRun, flag: str, path: str, settings: Mapping[str, Any]
    ) -> None:
        self._loaded, self._flag, self._queries = loaded, flag, flag == "--queries"
        self._path, self.name = path, shown(path)
        refuse_pipe(flag, path)
        if is_s3(path):  # or each way of reading it would wait for a store that is out of reach
            try:
                list_sources(self._data(_ReadOptions({})), sole="test")
            except InputError as error:
                raise InputError(f"{flag}: {str(error).partition(': ')[2]}") from None
        stored = loaded.manifest.settings["data"]
        run_settings = {key: stored.get(key) for key in (*Reading.model_fields, "literals")}
        by_name = {"columns": dict(zip(COLUMNS, COLUMNS, strict=True))}
        choices = [
            _ReadOptions(by_name),
            *(_two_columns() if self._queries else ()),
            _ReadOptions(run_settings | {"where": None}),
            _ReadOptions({}),
        ]
        if flag in ("--test", "--valid"):  # these must be facts, so a column of labels matters
            choices[0] = _ReadOptions({}, needs_header=True)
            if run_settings["where"]:
                choices.insert(0, _ReadOptions(run_settings))
        # An encoding says nothing of the columns, and may be meant for the candidates
        if settings.keys() <= {"encoding"}:
            choices = [
                options._replace(settings={**options.settings, **settings}) for options in choices
            ]
            self._options = next(filter(self._fits, choices), choices[-1])
        else:
            self._options = _ReadOptions(settings)

    def _data(self, options: _ReadOptions) -> Data:
        return validate(Data, {**options.settings, "train": self._path})

    def _fits(self, options: _ReadOptions) -> bool:
        try:
            layout = open_reader(list_sources(self._data(options), sole="test")[0]).layout
        except InputError:
            return False
        return not options.needs_header or bool(layout and layout.header)

    def paths(self) -> list[str]:
        """Several, for a folder or a pattern. Reading says what is wrong if there is none."""
        try:
            return [source.path for source in list_sources(self._data(self._options), sole="test")]
        except InputError:
            return []

    def _tables(self) -> Iterator[pa.Table]:
        known = [labels for labels, _ in vocabularies(self._loaded.graph)]
        try:
            # A wrong header or order needs no rule here: the run does not know such labels
            sources = list_sources(self._data(self._options), sole="test")
            readers = [open_reader(source) for source in sources]
            own_csv = all(
                r.format == "comma-separated" and r.layout and "score" in r.layout.ignored()
                for r in readers
            )
            for table in read_in_order(readers):
                columns = table.select(COLUMNS).rename_columns(self._options.holds).select(COLUMNS)
                places = zip(known, columns.columns, strict=True)
                meant = [_undo_escapes(*place, own_csv=own_csv) for place in places]
                yield pa.table(meant, COLUMNS)
        except InputError as error:
            problem = str(error).removeprefix("data.test: ")
            if self._queries and ("is empty" in problem or "two columns" in problem):
                problem = (
                    f"{problem.partition(';')[0]}; write {QUERY_MARK} for what is to be predicted"
                )
            raise InputError(f"{self._flag}: {problem}") from None

    def _open_places(self, batch: Batch) -> None:
        marks = np.column_stack([pc.equal(column, QUERY_MARK) for column in batch.labels.columns])
        if len(wrong := np.flatnonzero(marks.sum(axis=1) != 1)):
            raise InputError(
                f"{self._where(batch, wrong[0])}exactly one of head, relation and tail should be "
                f"{QUERY_MARK}, to have it predicted"
            )
        batch.ids[marks] = OPEN

    def _where(self, batch: Batch, row: int) -> str:
        return f"{self.name}, {'query' if self._queries else 'triple'} {batch.first + row + 1}: "

    def unknown_label(self, batch: Batch) -> InputError:
        """About the batch's first unknown label."""
        row, place = np.argwhere(batch.ids == UNKNOWN)[0].tolist()
        labels, kind = vocabularies(self._loaded.graph)[place]
        return unknown_label(
            labels, batch.labels[place][row].as_py(), kind, self._where(batch, row)
        )

    def checked(self, skip_unknown: bool, warn: Callable[[str], None]) -> Iterator[Batch]:
        """The batches, with an error at an unknown label, or else one warning at the end."""
        skipped = 0
        for batch in self:
            skipped += int((~batch.is_known).sum())
            if skipped and not skip_unknown:
                advice = "--skip-unknown goes on past such rows"
                raise InputError(f"{self.unknown_label(batch)} ({advice})")
            yield batch
        if skipped:
            warn(f"{self.name}: rows with an unknown label, and so without a result: {skipped:,}")

    def __iter__(self) -> Iterator[Batch]:
        first = 0
        for table in self._tables():
            columns = table.columns
            if self._queries:  # the mark may also be the display name of several entities
                columns = [pc.if_else(pc.equal(each, QUERY_MARK), None, each) for each in columns]
            places = zip(vocabularies(self._loaded.graph), columns, strict=True)
            ids = np.column_stack([labels.resolve(column) for (labels, _), column in places])
            batch = Batch(table, ids, first)
            if self._queries:
                self._open_places(batch)
            yield batch
            first += len(table)
        if not first:
            raise InputError(f"{self._flag}: {self.name} has no rows")
