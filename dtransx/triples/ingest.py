"""Read every input into chunks, in parallel across files and within them."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dtransx.config.data import Data
from dtransx.errors import InputError
from dtransx.store.folder import Folder
from dtransx.triples.chunks import Chunk, write_chunks
from dtransx.triples.columns import ambiguous
from dtransx.triples.formats.base import Reader
from dtransx.triples.formats.delimited import Delimited
from dtransx.triples.formats.detect import open_reader
from dtransx.triples.sources import list_sources
from dtransx.triples.streams import reading
from dtransx.triples.tally import (
    CP1252,
    CP1252_LABELS,
    DATA_ROWS,
    HASHED,
    LITERAL,
    OpenQuoteError,
    RowError,
    Tally,
)
from dtransx.triples.tasks import Tasks
from dtransx.triples.text import Piece


@dataclass(frozen=True)
class _Read:
    chunks: list[Chunk]
    tally: Tally


def _read(scratch: Folder, memory: int, stem: str, reader: Reader, piece: Any) -> _Read | Exception:
    tally = Tally()
    try:
        tables = reader.tables(piece, tally)
        chunks = write_chunks(scratch, stem, reader.source.split, tables, memory)
    except (RowError, OpenQuoteError) as error:
        return error  # its line is known only when the pieces before it are counted
    return _Read(chunks, tally)


def _join(reader: Reader, pieces: Iterable[_Read | Exception]) -> _Read | None:
    """A file's pieces as one, or None if a cut fell inside a quoted cell."""
    whole: _Read | None = _Read([], Tally())
    for piece in pieces:
        if whole is None or isinstance(piece, OpenQuoteError):
            whole = None
        elif isinstance(piece, RowError):
            raise reader.error(piece, whole.tally.lines)
        elif isinstance(piece, _Read):
            whole.chunks.extend(piece.chunks)
            whole.tally.extend(piece.tally)
    return whole


def _understood(reader: Reader, tally: Tally) -> dict[str, Any]:
    source, layout, text = reader.source, reader.layout, getattr(reader, "text", None)
    doubts = list(layout.doubts) if layout else []
    encoding = text.encoding if text else None
    if line := tally.first_lines.get(CP1252):
        encoding = CP1252
        doubts.append(
            f"line {line} is not UTF-8, so the file was read as {CP1252}; "
            f"if that is wrong, set {source.setting('encoding')}"
        )
    if CP1252_LABELS in tally.first_lines:
        doubts.append(
            f"the labels beside it are not UTF-8, so they were read as {CP1252}; "
            f"if that is wrong, set {source.setting('encoding')}"
        )
    if line := tally.first_lines.get(HASHED):
        doubts.append(
            f"{reader.unit} {line} begins with # and was read as data; if such rows are comments, "
            f"set {source.setting('comments')}: true"
        )
    return {
        "split": source.split,
        "name": source.name,
        "format": reader.format,
        "compression": text.compression if text else None,
        "encoding": encoding,
        "columns": layout.columns() if layout else None,
        "header": bool(layout and layout.header),
        "rows": tally.kept + sum(tally.skipped[reason] for reason in DATA_ROWS),
        "kept": tally.kept,
        "skipped": dict(tally.skipped),
        "first_skipped": {reason: tally.first_lines[reason] for reason in tally.skipped},
        "unit": reader.unit,
        "first_rows": tally.first_rows,
        "doubts": doubts,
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


def _refuse_lost_headers(readers: list[Reader]) -> None:
    """A file that was cut into parts, or a Neo4j export, has its header in the first one only."""
    headed = None
    for reader in readers:
        source, layout = reader.source, reader.layout
        if not isinstance(reader, Delimited) or not layout or not layout.guessed:
            headed = None
        elif layout.header:
            headed = reader
        elif headed and headed.layout and headed.layout.indices != layout.indices:
            if headed.source.key == source.key or not headed.rows:
                given = ", ".join(f"{role}: {i}" for role, i in headed.layout.indices.items())
                problem = (
                    f"it has no header, and {headed.source.name} has one in another order; set "
                    f"{source.setting('columns')}: {{{given}}} if that holds here too, or "
                    f"{source.setting('header')}: false in an entry of its own if not"
                )
                if reader.rows:
                    raise ambiguous(source, problem, reader.rows)
            elif headed.source.split not in (source.split, "names") and source.split != "names":
                layout.doubts.append(
                    f"it has no header, so its columns were read as {', '.join(layout.indices)}, "
                    f"unlike those of {headed.source.name}; {source.setting('columns')} decides"
                )


def ingest(tasks: Tasks, data: Data, scratch: Folder) -> tuple[list[Chunk], list[dict[str, Any]]]:
    """The chunks, and what was understood of each file."""
    readers = [open_reader(source) for source in list_sources(data)]
    _refuse_lost_headers(readers)
    threads, memory = tasks.threads, tasks.sizes.chunk
    calls: list[list[tuple[Any, ...]]] = []
    for reader in readers:
        with reading(reader.source.name):
            pieces, stem = enumerate(reader.pieces(threads)), reader.source.number
        calls.append([(scratch, memory, f"{stem}-{n}", reader, piece) for n, piece in pieces])
    chunks, files = [], []
    sent = [call for group in calls for call in group if not call[3].stays_here]
    with closing(tasks.stream("read-triples", _read, sent)) as results:
        for reader, group in zip(readers, calls, strict=True):
            here = (_read(*call) for call in group)
            whole = _join(reader, here if reader.stays_here else islice(results, len(group)))
            if whole is None:
                again = (scratch, memory, f"{reader.source.number}-whole", reader, Piece())
                whole = _join(reader, tasks.map("read-triples", _read, [again]))
            assert whole
            reader.check_encoding(whole.tally)
            chunks += whole.chunks
            files.append(_understood(reader, whole.tally))
    _require_triples(files)
    return chunks, files
