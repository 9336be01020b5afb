"""JSON Lines: an object, or an array, to a line."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from dtransx.store.labels import TEXT
from dtransx.triples.columns import Finder, Row
from dtransx.triples.formats.base import Batch, Reader
from dtransx.triples.formats.cells import SAMPLE_ROWS
from dtransx.triples.sources import Source
from dtransx.triples.tally import COMMENT, EMPTY, MALFORMED, REPEATED_HEADER, RowError, Tally
from dtransx.triples.text import Block, Piece, Text

# Numbers stay as they are spelled; NaN is how pandas and Python write a missing value
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_DOCUMENT = re.compile(r"\s*([\[{]|\[\s*[\[{].*,)\s*")


def record(line: str) -> dict[str, Any] | list[Any]:
    """Raises ValueError, saying what the line is instead."""
    try:
        value = _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not JSON Lines (one record to a line): {error.msg} at column {error.colno}"
        ) from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(value, dict | list):
        raise ValueError("not a JSON object or array")
    return value


def _text(value: Any) -> str:
    if isinstance(value, str):
        if not value.isascii():
            value.encode()  # refuses half of a surrogate pair
        return value
    if isinstance(value, dict | list):
        raise ValueError("a label is a JSON object or array, not text or a number")
    return "" if value is None else json.dumps(value)


def _shown(value: Any) -> str:
    return value.strip(" ") if isinstance(value, str) else "" if value is None else "..."


def _lines(block: Block, tally: Tally) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(block.lines().to_pylist(), block.first_line):
        if not (text := line.lstrip()) or text.startswith(("#", "//")):
            tally.skip(COMMENT if text else EMPTY, [number])
        else:
            yield number, line


class JsonLines(Reader):
    format = "JSON Lines"

    def __init__(self, source: Source, text: Text, sample: Block) -> None:
        super().__init__(source)
        self.text = text
        records: dict[int, Any] = {}
        failure = None
        for number, line in _lines(sample, Tally()):
            # Skipping its bad rows would leave just the last record, which has no comma after it
            if not records and not failure and _DOCUMENT.fullmatch(line):
                raise RowError(number, "a JSON document; JSON Lines has one record to a line")
            try:
                records[number] = record(line)
            except ValueError as error:
                failure = failure or RowError(number, str(error))
            if len(records) == SAMPLE_ROWS:
                break
        if failure and not records:
            raise failure
        first: Any = next(iter(records.values()), [])
        self.objects = isinstance(first, dict)
        if not self.objects and first and all(isinstance(item, dict | list) for item in first):
            raise RowError(min(records), "an array of records; JSON Lines has one to a line")
        records = {n: r for n, r in records.items() if isinstance(r, dict) == self.objects}
        if self.objects:
            keys = list(dict.fromkeys(key for found in records.values() for key in found))
            rows = [Row(n, [_shown(r.get(key)) for key in keys]) for n, r in records.items()]
            self.layout = Finder(source, [Row(0, keys), *rows]).headed(Row(0, keys))
        else:
            rows = [Row(number, list(map(_shown, cells))) for number, cells in records.items()]
            self.layout = Finder(source, rows).layout()

    def pieces(self, threads: int) -> list[Piece]:
        return self.text.pieces(threads, stripes=True)

    def _cells(self, line: str, keys: list[Any]) -> list[str]:
        assert self.layout
        found = record(line)
        if isinstance(found, dict) != self.objects:
            raise ValueError(f"not a JSON {'object' if self.objects else 'array'} like the first")
        if isinstance(found, dict):
            return [_text(found.get(key)) for key in keys]
        if len(found) < self.layout.width or any(found[self.layout.width :]):
            raise ValueError(f"expected {self.layout.width} fields, found {len(found)}")
        return [_text(found[key]) for key in keys]

    def batches(self, piece: Piece, tally: Tally) -> Iterator[Batch]:
        assert self.layout
        indices, header = self.layout.indices, self.layout.header
        keys = [header[i] if header and self.objects else i for i in indices.values()]
        names = [header[i] for i in indices.values()] if header and not self.objects else None
        for block in self.text.blocks(piece, tally):
            rows, lines = [], []
            for number, line in _lines(block, tally):
                if piece.start == 0 and number <= self.layout.header_line:
                    continue
                try:
                    cells = self._cells(line, keys)
                except ValueError as error:
                    tally.bad(MALFORMED, [number], str(error))
                    continue
                if cells == names:
                    tally.skip(REPEATED_HEADER, [number])
                else:
                    rows.append(cells)
                    lines.append(number)
            columns = {r: pa.array([row[i] for row in rows], TEXT) for i, r in enumerate(indices)}
            yield Batch(columns, np.array(lines, np.int64))
