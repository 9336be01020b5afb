"""Read every input into chunks, in parallel across files and within them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from dtransx.cluster.executor import Executor
from dtransx.config.data import LOOKUPS, SPLITS, Data
from dtransx.errors import InputError
from dtransx.store.folder import Folder
from dtransx.triples.reading.chunks import Chunk, as_dataframe, write_chunks
from dtransx.triples.reading.counts import (
    DATA_ROWS,
    HASHED,
    LITERAL,
    OpenQuoteError,
    RowCounts,
    RowError,
)
from dtransx.triples.reading.files import reading
from dtransx.triples.reading.formats.base import Reader
from dtransx.triples.reading.readers import check_rows, open_readers
from dtransx.triples.reading.sources import list_sources
from dtransx.triples.reading.text import FilePart
from dtransx.triples.shuffle.ranges import TaskSizes

if TYPE_CHECKING:
    import dask.dataframe as dd

_SMALL_BYTES = 4 << 20  # files share a task up to this size, since a task costs milliseconds
_SMALL_FILES = 500


class ParsedInput(NamedTuple):
    triples: "dd.DataFrame"
    """The labels of every split's triples."""
    chunks: list[Chunk]
    """One for each of its partitions."""
    names: list[Chunk]
    """The display names."""
    types: list[Chunk]
    files: list[dict[str, Any]]
    """What was understood of each file."""

    @property
    def given_splits(self) -> set[str]:
        """Those of validation and test that come in files of their own."""
        return {file["split"] for file in self.files} & {"valid", "test"}


class _Read(NamedTuple):
    """What a task made of a piece of one file, or of several small files."""

    chunks: list[Chunk]
    counts: list[RowCounts]
    """For each file, up to the one that failed."""
    failure: RowError | OpenQuoteError | None = None
    """Returned, since its line is known only once the pieces before it are counted."""


def _read(scratch: Folder, memory: int, stem: str, readers: list[Reader], piece: Any) -> _Read:
    counts: list[RowCounts] = []

    def tables() -> Iterator[pa.Table]:
        for reader in readers:
            counts.append(RowCounts())
            yield from reader.tables(piece, counts[-1])

    try:
        return _Read(write_chunks(scratch, stem, readers[0].source.split, tables(), memory), counts)
    except (RowError, OpenQuoteError) as error:
        return _Read([], counts, error)


def _task_groups(readers: list[Reader], threads: int) -> list[tuple[list[Reader], list[Any]]]:
    """Each large file with its pieces, and batches of a split's small files with one piece."""
    groups: list[tuple[list[Reader], list[Any]]] = []
    room = 0
    for reader in readers:
        with reading(reader.source.name):
            pieces = reader.pieces(threads)
            size = (len(pieces) == 1 and reader.text and reader.text.size) or _SMALL_BYTES
        size = max(size, _SMALL_BYTES // _SMALL_FILES)
        if size <= room and groups[-1][0][0].source.split == reader.source.split:
            groups[-1][0].append(reader)
            room -= size
        else:
            groups.append(([reader], pieces))
            room = _SMALL_BYTES - size
    return groups


def _join(readers: list[Reader], pieces: Iterator[_Read]) -> _Read | None:
    """A group's pieces as one, or None if a cut fell inside a quoted cell."""
    whole = _Read([], [RowCounts() for _ in readers])
    for piece in pieces:
        if isinstance(piece.failure, RowError):
            failed = len(piece.counts) - 1
            reader, lines_before = readers[failed], whole.counts[failed].lines
            raise piece.failure.in_file(reader.source.name, reader.unit, lines_before)
        if piece.failure:
            list(pieces)  # the next group's results come after these
            return None
        whole.chunks.extend(piece.chunks)
        for total, counts in zip(whole.counts, piece.counts, strict=True):
            total.extend(counts)
    return whole


def _understood(reader: Reader, counts: RowCounts) -> dict[str, Any]:
    source, layout, text = reader.source, reader.layout, reader.text
    notes = list(layout.notes) if layout else []
    if line := counts.first_lines.get(HASHED):
        notes.append(
            f"{reader.unit} {line} begins with # and was read as data; if such rows are comments, "
            f"set {source.setting('comments')}: true"
        )
    late_keys = sorted(counts.truth_values.keys() - set((layout and layout.header) or ()))
    return {
        "split": source.split,
        "name": source.name,
        "format": reader.format,
        "compression": text.compression if text else None,
        "encoding": text.encoding if text and not text.encoding.startswith("utf-8") else None,
        "columns": layout and {role: layout.name(i) for role, i in layout.indices.items()},
        "ignored": [*(layout.ignored() if layout else ()), *late_keys],
        "header": bool(layout and layout.header),
        "rows": counts.kept + sum(counts.skipped[reason] for reason in DATA_ROWS),
        "kept": counts.kept,
        "skipped": dict(counts.skipped),
        "first_skipped": {reason: counts.first_lines[reason] for reason in counts.skipped},
        "unit": reader.unit,
        "first_rows": counts.first_rows,
        "doubts": notes,  # as stored runs have it
    }


def _require_triples(files: list[dict[str, Any]]) -> None:
    train = [file for file in files if file["split"] == "train"]
    if any(file["kept"] for file in train):
        return
    skipped = train[0]["skipped"]
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    problem = f"no triples (rows skipped: {reasons})" if train[0]["rows"] else "empty: no triples"
    advice = "; set data.literals: keep to train on literals" if LITERAL in skipped else ""
    raise InputError(f"{train[0]['name']}: {problem}{advice}")


def ingest(executor: Executor, data: Data, scratch: Folder) -> ParsedInput:
    readers = open_readers(list_sources(data))
    groups, memory = _task_groups(readers, executor.threads), TaskSizes.of(executor).chunk

    def calls(files: list[Reader], pieces: list[Any], name: str = "") -> list[tuple[Any, ...]]:
        stem = f"{files[0].source.number}{name}"
        return [(scratch, memory, f"{stem}-{n}", files, piece) for n, piece in enumerate(pieces)]

    sent = [call for group in groups if not group[0][0].stays_here for call in calls(*group)]
    results = executor.stream("read-triples", _read, sent)
    chunks: list[Chunk] = []
    read: list[tuple[Reader, RowCounts]] = []
    try:
        for files, pieces in groups:
            here = files[0].stays_here
            whole = _join(
                files, (_read(*c) if here else next(results) for c in calls(files, pieces))
            )
            if whole is None:
                again = calls(files, [FilePart()], "-whole")
                whole = _join(files, executor.stream("read-triples", _read, again))
            assert whole
            chunks += whole.chunks
            read += zip(files, whole.counts, strict=True)
    finally:
        results.close()
    check_rows(read)
    understood = [_understood(reader, counts) for reader, counts in read]
    _require_triples(understood)
    triples = [chunk for chunk in chunks if chunk.split in SPLITS]
    names, types = ([chunk for chunk in chunks if chunk.split == each] for each in LOOKUPS)
    return ParsedInput(as_dataframe(scratch, triples), triples, names, types, understood)
