"""Choose each source's reader: by its settings, else its content, else its name.

`ingest` runs the readers in parallel, and `read_labels` in this process, without Dask.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import pyarrow as pa

from dtransx.config.data import LOOKUPS, SPLITS, Data
from dtransx.config.formats import FORMATS
from dtransx.config.loading import validate
from dtransx.errors import InputError
from dtransx.store.graph import WEIGHT
from dtransx.triples.reading import formats
from dtransx.triples.reading.columns.ambiguity import check_tables, check_truth_columns
from dtransx.triples.reading.counts import LEFT_OUT_BY_WHERE, RowCounts, RowError
from dtransx.triples.reading.files import reading_from_start
from dtransx.triples.reading.formats import jsonl
from dtransx.triples.reading.formats.base import InputFile, Reader
from dtransx.triples.reading.formats.frames import Frame
from dtransx.triples.reading.sources import Source, list_sources
from dtransx.triples.reading.text import TextBlock, open_text

_UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook; save it as plain xlsx",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive; unpack it first",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[ >][^\t]*\n)": "a web page, not a table or RDF",
    rb"(\xef\xbb\xbf)?\s*<(\?xml |rdf:RDF\s)": "XML; convert RDF/XML to N-Triples or Turtle first",
    rb"version https://git-lfs": "a Git LFS pointer, not the data; run git lfs pull",
}
_NODE = r"(<[^<>]*>|_:\S+)"
_STATEMENT = re.compile(
    rf'{_NODE}\s*<[^<>]*>\s*({_NODE}|".*"(@[\w-]+|\^\^<[^<>]*>)?)\s*(?P<graph>{_NODE})?\s*\.(\s+#.*)?'
)
_DIRECTIVE = re.compile(r"@?(prefix\s+\S*:|base)\s*<[^>]*>(\s*\..*|\s*)", re.IGNORECASE)


def _by_signature(source: Source, start: bytes) -> str | None:
    for signature, what in _UNSUPPORTED.items():
        if re.match(signature, start):
            raise InputError(f"{source.name}: this is {what}")
    signatures = {name: each.signature for name, each in FORMATS.items() if each.signature}
    return next((name for name, pattern in signatures.items() if re.match(pattern, start)), None)


def _by_name(source: Source) -> str | None:
    if source.is_openke:
        return "openke"
    uncompressed = re.sub(r"\.(gz|gzip|bz2|xz|zst|zstd)$", "", source.name.lower())
    extension = uncompressed.rpartition(".")[2]
    return next((name for name, each in FORMATS.items() if extension in each.extensions), None)


def _by_content(sample: TextBlock) -> str | None:
    lines = [line.decode().strip() for line in sample.data.splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")][:200]
    if not lines:
        return None
    if _DIRECTIVE.fullmatch(lines[0][:2000]):
        return "turtle"
    if _STATEMENT.fullmatch(next((line for line in lines if len(line) < 2000), "")):
        statements = (_STATEMENT.fullmatch(line) for line in lines if len(line) < 2000)
        return "nquads" if any(found and found["graph"] for found in statements) else "ntriples"
    with suppress(ValueError):
        if lines[0][0] in "[{" and len(jsonl.record(lines[0])) > 1:
            return "jsonl"
    return None


def _identify(source: Source) -> InputFile:
    entry = source.entry
    text = open_text(source.path, entry.encoding, source.setting("encoding"))
    kind = entry.format or _by_signature(source, text.start) or _by_name(source)
    if kind and FORMATS[kind].signature:
        return InputFile(source, text, kind if text.start else None)  # an empty file has no format
    if entry.format in (None, "jsonl"):
        jsonl.refuse_document(text.start)
    if text.encoding == "utf-8" and b"\0" in text.start[:4]:  # valid, and yet no text has it
        raise text.undecodable(1)
    file = InputFile(source, text, kind)
    if kind in (None, "tsv", "csv") and not entry.format and not entry.delimiter:
        file.format = _by_content(file.sample) or kind
    return file


def _file_reader(source: Source) -> Reader:
    file = _identify(source)
    module, name = FORMATS[file.format or "tsv"].reader.split(".")
    reader_class = getattr(import_module(f"{formats.__name__}.{module}"), name)
    if not reader_class.is_table and not source.has_triples:
        what = "display names" if source.split == "names" else source.split
        raise InputError(f"{source.name}: {what} must be a table of ids and {source.split}")
    if not reader_class.is_table and source.where:
        problem = f"{source.setting('where')} needs a table's columns; give this entry where: {{}}"
        raise InputError(f"{source.name}: {problem}")
    return reader_class(file)


def open_reader(source: Source) -> Reader:
    """Look at the start of a source, and raise `InputError` if its reading is not clear."""
    if source.is_frame:
        return Frame(source)
    with reading_from_start(source.name):
        return _file_reader(source)


def open_readers(sources: list[Source]) -> list[Reader]:
    readers = [open_reader(source) for source in sources]
    check_tables([r.table for r in readers if r.table and r.source.has_triples])
    weighted = [reader for reader in readers if WEIGHT in reader.source.stated_columns]
    if weighted and not any(reader.is_table for reader in weighted):
        source = weighted[0].source
        raise InputError(f"{source.name}: {source.setting('columns.weight')} needs a table")
    return readers


def check_rows(read: Sequence[tuple[Reader, RowCounts]]) -> None:
    """Raise `InputError` for what shows only once all rows are read."""
    tables = [(reader.table, counts) for reader, counts in read if reader.table]
    check_truth_columns(tables)
    entries_with_rows = {reader.source.key for reader, counts in read if counts.kept}
    for table, counts in tables:
        if counts.skipped[LEFT_OUT_BY_WHERE] and table.source.key not in entries_with_rows:
            raise table.error(f"{table.source.setting('where')} keeps none of its rows")


def read_in_order(readers: list[Reader]) -> Iterator[pa.Table]:
    read = [(reader, RowCounts()) for reader in readers]
    for reader, whole in read:
        for piece in reader.in_order():
            try:
                yield from reader.tables(piece, counts := RowCounts())
            except RowError as error:
                raise error.in_file(reader.source.name, reader.unit, whole.lines) from None
            whole.extend(counts)
    check_rows(read)


def read_labels(source: Any, data: Data | None = None) -> Iterator[pa.Table]:
    """Tables of head, relation and tail, in the order of the input and of bounded size.

    `source` is anything that `data.test` may be. `data` supplies the settings of its section,
    such as `columns` and `bad_rows`, and none of its files.
    """
    files = {*SPLITS, *LOOKUPS, "name", "split"}
    settings = data.model_dump(exclude=files) if data else {}
    sources = list_sources(validate(Data, {**settings, "train": source}), sole="test")
    yield from read_in_order(open_readers(sources))
