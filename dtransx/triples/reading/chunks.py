"""The readers' output: a Dask dataframe of labels, whose partitions lie in scratch.

A file that cannot be cut, such as a compressed one, may outgrow memory. So a reader's task stores
its rows as it goes, in *chunks* of bounded size. A chunk is dictionary-encoded: it holds its
distinct labels, sorted by their hashes, and each cell's place among them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.store.folder import Folder
from dtransx.store.graph import COLUMNS, WEIGHT, lazy_dataframe
from dtransx.store.labels import TEXT, Labels, hash_labels
from dtransx.triples.shuffle.ranges import label_memory
from dtransx.triples.shuffle.scratch import (
    KeyRange,
    SortedRun,
    Span,
    read_hashed,
    write_hashed,
    write_slices,
)

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

LABELS = pa.schema({"hash": pa.uint64(), "label": TEXT})
NAMES = LABELS.append(pa.field("name", TEXT))
_PARTITION = pa.schema(
    dict.fromkeys(COLUMNS, pa.dictionary(pa.int32(), TEXT))
    | dict.fromkeys(("head_hash", "tail_hash"), pa.uint64())
)


@dataclass(frozen=True)
class Chunk:
    """Some rows of a split, of the display names or the types, or of labels without triples."""

    split: str
    rows: int
    labels: dict[str, SortedRun]
    """Its entities, relations, names or types, in hash order."""
    places: Span | None = None
    """The places among those of all its heads, then relations, then tails."""
    weights: Span | None = None


def _gathered(tables: Iterable[pa.Table], memory: int) -> Iterator[pa.Table]:
    """The same rows, in tables whose labels can be sorted within `memory`."""
    held: list[pa.Table] = []
    need = 0
    for table in tables:
        each = -(-label_memory(2 * len(table), table.nbytes) // max(len(table), 1))
        while len(table):
            fits = max((memory - need) // each, 1)
            held.append(table[:fits])
            table, need = table[fits:], need + each * len(held[-1])
            if need + each > memory:
                yield _taken(held)
                need = 0
    if held:
        yield _taken(held)


def _taken(tables: list[pa.Table]) -> pa.Table:
    whole = pa.concat_tables(tables, promote_options="default")  # some may have weights
    tables.clear()
    return whole


def _write_labels(
    scratch: Folder, name: str, columns: list[pa.ChunkedArray]
) -> tuple[SortedRun, NDArray[np.int32]]:
    """Write the distinct labels in hash order. Also returns each cell's place there."""
    cells = pa.chunked_array([piece for column in columns for piece in column.chunks])
    encoded = cells.dictionary_encode().combine_chunks()
    hashes = hash_labels(encoded.dictionary)
    order = hash_order(hashes, encoded.dictionary)
    table = pa.table([hashes[order], encoded.dictionary.take(order)], schema=LABELS)
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return write_hashed(scratch, name, table), places[encoded.indices.to_numpy()]


def hash_order(hashes: NDArray[np.uint64], labels: pa.Array) -> NDArray[np.integer]:
    """The order of (hash, label)."""
    order = np.argsort(hashes)
    if (np.diff(hashes[order]) == 0).any():
        both = pa.table({"hash": hashes, "label": labels})
        return pc.sort_indices(both, [("hash", "ascending"), ("label", "ascending")]).to_numpy()
    return order


def _write_triples(scratch: Folder, name: str, split: str, table: pa.Table) -> Chunk:
    entities, ends = _write_labels(scratch, f"{name}.entities", [table["head"], table["tail"]])
    relations, links = _write_labels(scratch, f"{name}.relations", [table["relation"]])
    columns = [ends[: len(table)], links, ends[len(table) :]]
    if has_weights := WEIGHT in table.column_names:
        columns.append(table[WEIGHT].fill_null(1).to_numpy())
    written = write_slices(scratch, f"{name}.rows", columns)
    labels = {"entities": entities, "relations": relations}
    return Chunk(
        split, len(table), labels, written.span(0, 3), written.span(3, 4) if has_weights else None
    )


def _write_names(scratch: Folder, name: str, split: str, table: pa.Table) -> Chunk:
    ids = table["id"].unique()
    names = table["name"].take(pc.index_in(ids, table["id"]))  # an id's first name counts
    hashes = hash_labels(ids)
    named = pa.table([hashes, ids, names], schema=NAMES).take(hash_order(hashes, ids))
    return Chunk(split, len(table), {"names": write_hashed(scratch, f"{name}.names", named)})


def _write_types(scratch: Folder, name: str, split: str, table: pa.Table) -> Chunk:
    hashes = hash_labels(table["id"].combine_chunks())
    typed = pa.table([hashes, table["id"], table["type"]], schema=NAMES).take(np.argsort(hashes))
    return Chunk(split, len(table), {"types": write_hashed(scratch, f"{name}.types", typed)})


def write_chunks(
    scratch: Folder, stem: str, split: str, tables: Iterable[pa.Table], memory: int
) -> list[Chunk]:
    write = {"names": _write_names, "types": _write_types}.get(split, _write_triples)
    chunks: list[Chunk] = []
    for table in _gathered(tables, memory):
        chunks.append(write(scratch, f"{stem}-{len(chunks)}", split, table))
        del table  # or it would be held while the next is gathered
    return chunks


def write_kept_labels(scratch: Folder, kind: str, labels: Labels, memory: int) -> list[Chunk]:
    """Entities or relations that get an id even if no triple has them."""
    chunks: list[Chunk] = []
    for table in _gathered(labels.pages(), memory):
        run, _ = _write_labels(scratch, f"kept-{len(chunks)}.{kind}", [table["label"]])
        chunks.append(Chunk(kind, len(table), {kind: run}))
    return chunks


def _as_frame(table: pa.Table) -> "pd.DataFrame":
    import pandas as pd

    return table.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)  # without a copy


def _read_partition(scratch: Folder, schema: pa.Schema, chunk: Chunk) -> "pd.DataFrame":
    assert chunk.places
    whole = KeyRange()
    spans = whole.spans([chunk.labels["entities"], chunk.labels["relations"]])
    entities, relations = read_hashed(scratch, spans, whole, LABELS)
    heads, links, tails = np.frombuffer(chunk.places.read(scratch), np.int32).reshape(3, -1)
    labels = [
        pa.DictionaryArray.from_arrays(places, distinct["label"].chunk(0))
        for places, distinct in ((heads, entities), (links, relations), (tails, entities))
    ]
    hashes = [entities["hash"].take(places) for places in (heads, tails)]
    weights = []
    if chunk.weights:
        weights = [np.frombuffer(chunk.weights.read(scratch), np.float32)]
    elif WEIGHT in schema.names:
        weights = [np.ones(chunk.rows, np.float32)]
    return _as_frame(pa.table(labels + hashes + weights, schema=schema))


def as_dataframe(scratch: Folder, chunks: list[Chunk]) -> "dd.DataFrame":
    """Head, relation and tail, the hashes of both ends, and any weight. A chunk is a partition."""
    schema = _PARTITION
    if any(chunk.weights for chunk in chunks):
        schema = schema.append(pa.field(WEIGHT, pa.float32()))
    meta = _as_frame(schema.empty_table())
    return lazy_dataframe(partial(_read_partition, scratch, schema), chunks, meta)
