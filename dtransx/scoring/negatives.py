"""A file that gives each test triple its own negatives, in the columns of OGB's splits."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dtransx.config.data import Dialect, is_s3, s3_url, shown
from dtransx.config.loading import validate
from dtransx.errors import InputError
from dtransx.kernels.model import HEAD, TAIL
from dtransx.scoring.inputs import refuse_pipe
from dtransx.scoring.lookup import vocabularies
from dtransx.scoring.output import local_path
from dtransx.store.graph import COLUMNS, StoredGraph
from dtransx.store.labels import TEXT, Labels
from dtransx.triples.reading.counts import RowCounts, RowError
from dtransx.triples.reading.files import open_seekable, reading_from_start
from dtransx.triples.reading.formats.parquet import as_text, is_list
from dtransx.triples.reading.text import FilePart, Text, open_text

SIDES = {"tail_neg": TAIL, "head_neg": HEAD}
_SCHEMA = pa.schema(dict.fromkeys(COLUMNS, TEXT) | dict.fromkeys(SIDES, pa.large_list(TEXT)))
_WANTED = "head, relation and tail, and a list of labels in tail_neg, head_neg or both"
_ROWS_AT_ONCE, _BATCH_BYTES, _BATCH_ROWS = 256, 32 << 20, 8192


class Negatives(NamedTuple):
    """For one side of some triples. Ids are ``UNKNOWN`` where the run lacks the label."""

    triples: np.ndarray
    side: int
    owners: np.ndarray  # for each negative, its triple's row
    ids: np.ndarray


def _is_labels(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _parsed(line: str, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line, parse_int=str, parse_float=str)  # a label stays as it is spelled
    except (ValueError, RecursionError):
        problem = "this is neither Parquet, nor a JSON object on each line"
        hint = "" if "{" in line else "; a table of false triples is for --test-negatives"
        raise RowError(number, problem + hint) from None
    lists = [row[key] for key in SIDES if row.get(key) is not None] if type(row) is dict else []
    if not (lists and all(map(_is_labels, [*lists, [row.get(key) for key in COLUMNS]]))):
        raise RowError(number, f"a line should have {_WANTED}")
    return row


def _json_tables(text: Text) -> Iterator[pa.Table]:
    for block in text.blocks(FilePart(), RowCounts()):
        lines = enumerate(block.lines().to_pylist(), block.first_line)
        rows = [_parsed(line, number) for number, line in lines if line.strip()]
        yield pa.Table.from_pylist(rows, _SCHEMA)


def _lists_as_text(column: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, as_text(pc.list_flatten(column)))


def _parquet_tables(text: Text) -> Iterator[pa.Table]:
    with open_seekable(text.path, text.compression) as file:
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        types = {field.name: field.type for field in parquet.schema_arrow}
        sides = [key for key in SIDES if key in types and types[key] != pa.null()]
        has_lists = sides and all(is_list(types[key]) for key in sides)
        if not (has_lists and types.keys() >= {*COLUMNS}):
            raise InputError(f"{shown(text.path)} should have the columns {_WANTED}")
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[*COLUMNS, *sides]):
            columns = {key: pa.nulls(len(batch), pa.large_list(TEXT)) for key in SIDES}
            columns |= {key: as_text(batch[key]) for key in COLUMNS}
            yield pa.table(columns | {key: _lists_as_text(batch[key]) for key in sides}, _SCHEMA)


def _tables(path: str, encoding: str | None) -> Iterator[pa.Table]:
    """Large ones, since each costs a pass over the labels and over the vectors."""
    held: list[pa.Table] = []
    try:
        with reading_from_start(shown(path)):
            place = s3_url(path) if is_s3(path) else str(local_path(path))
            text = open_text(place, encoding, "data.encoding")
            for table in (_parquet_tables if text.start[:4] == b"PAR1" else _json_tables)(text):
                held.append(table)
                size = sum(each.nbytes for each in held)
                if size >= _BATCH_BYTES or sum(map(len, held)) >= _BATCH_ROWS:
                    yield pa.concat_tables(held)
                    held.clear()
    except InputError as error:
        raise InputError(f"--against: {error}") from None
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"--against: cannot read {shown(path)}: {error}") from None
    yield pa.concat_tables([_SCHEMA.empty_table(), *held])


def _ids(labels: Labels, column: pa.Array, key: str) -> np.ndarray:
    if column.null_count:
        raise InputError(f"--against: a label in the column {key} is null")
    encoded = pc.utf8_trim(column, " ").dictionary_encode()
    return labels.resolve(encoded.dictionary)[encoded.indices.to_numpy()]


def read_negatives(graph: StoredGraph, path: str, settings: dict[str, Any]) -> Iterator[Negatives]:
    """``settings`` are those of a ``data`` section."""
    if others := sorted(settings.keys() - {"encoding"}):
        raise InputError(f"data.{others[0]} does not apply to --against, whose columns are fixed")
    refuse_pipe("--against", path)
    for table in filter(len, _tables(path, validate(Dialect, settings).encoding)):
        places = zip(vocabularies(graph), COLUMNS, strict=True)
        ids = [_ids(labels, table[key].combine_chunks(), key) for (labels, _), key in places]
        for key, side in SIDES.items():
            lists = table[key].combine_chunks()
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            if len(asked := np.flatnonzero(lengths)):
                owners = np.repeat(np.arange(len(asked)), lengths[asked])
                negatives = _ids(graph.entities, pc.list_flatten(lists), key)
                yield Negatives(np.column_stack(ids)[asked], side, owners, negatives)
