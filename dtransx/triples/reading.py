"""Triples of labels from any source, in order and in this process."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from dtransx.config.data import Data
from dtransx.config.loading import validate
from dtransx.triples.formats.detect import open_reader
from dtransx.triples.sources import list_sources
from dtransx.triples.tally import RowError, Tally


def read_labels(source: Any, data: Data | None = None) -> Iterator[pa.Table]:
    """Tables of head, relation and tail, in the order of the input and of bounded size.

    `source` is anything that `data.test` may be. `data` supplies the settings of its section,
    such as `columns` and `bad_rows`, and none of its files.
    """
    files = {"train", "valid", "test", "name", "names", "split"}
    settings = data.model_dump(exclude=files) if data else {}
    for found in list_sources(validate(Data, {**settings, "train": source}), sole="test"):
        reader, tally = open_reader(found), Tally()
        for piece in reader.in_order():
            counted = Tally()
            try:
                yield from reader.tables(piece, counted)
            except RowError as error:
                raise reader.error(error, tally.lines) from None
            tally.extend(counted)
        reader.check_encoding(tally)
