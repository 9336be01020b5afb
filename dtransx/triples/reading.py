"""Triples of labels from a file."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from dtransx.config.data import Data
from dtransx.errors import InputError
from dtransx.triples.streams import compression_of, open_bytes, reading


def read_labels(source: Any, data: Data | None = None) -> Iterator[pa.Table]:
    path = str(source)
    with reading(path), open_bytes(path, compression_of(path)) as file:
        rows = [line.decode().rstrip("\r\n").split("\t") for line in file]
    for number, row in enumerate(rows, 1):
        if len(row) != 3:
            raise InputError(f"{path}, line {number}: expected 3 fields, found {len(row)}")
    if rows:
        columns = [pa.array(column, pa.large_string()) for column in zip(*rows, strict=True)]
        yield pa.table(columns, ["head", "relation", "tail"])
