"""First stage: rows of labels become chunks, each with a small vocabulary of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dtransx.store.folder import Folder
from dtransx.store.labels import Labels, hash_labels
from dtransx.triples.scratch import write_hashed, write_slices

CHUNK_ROWS = 1_000_000
CHUNK_BYTES = 48 << 20


@dataclass(frozen=True)
class Chunk:
    """Some rows of a split, of the display names, or of one kind's bare labels, in scratch."""

    name: str
    split: str
    rows: int
    label_bytes: int


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        held.append(table)
        rows, size = rows + len(table), size + table.nbytes
        if rows >= CHUNK_ROWS or size >= CHUNK_BYTES:
            yield pa.concat_tables(held)
            held, rows, size = [], 0, 0
    if rows:
        yield pa.concat_tables(held)


def _write_labels(
    scratch: Folder, name: str, columns: list[pa.ChunkedArray]
) -> tuple[NDArray[np.int32], int]:
    """Write the distinct labels in hash order. Returns each cell's place there, and the bytes."""
    cells = pa.chunked_array([piece for column in columns for piece in column.chunks])
    encoded = cells.dictionary_encode().combine_chunks()
    hashes = hash_labels(encoded.dictionary)
    order = np.argsort(hashes)
    table = pa.table({"hash": hashes[order], "label": encoded.dictionary.take(order)})
    write_hashed(scratch, name, table)
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return places[encoded.indices.to_numpy()], table.nbytes


def _write_triples(scratch: Folder, name: str, table: pa.Table) -> int:
    ends, size = _write_labels(scratch, f"{name}.entities", [table["head"], table["tail"]])
    relations, more = _write_labels(scratch, f"{name}.relations", [table["relation"]])
    write_slices(scratch, f"{name}.rows", [ends[: len(table)], relations, ends[len(table) :]])
    return size + more


def _write_names(scratch: Folder, name: str, table: pa.Table) -> int:
    hashes = hash_labels(table["id"].combine_chunks())
    order = np.argsort(hashes, kind="stable")  # an id's first name is the one that counts
    table = pa.table({"hash": hashes, "label": table["id"], "name": table["name"]}).take(order)
    write_hashed(scratch, f"{name}.names", table)
    return table.nbytes


def write_chunks(scratch: Folder, stem: str, split: str, tables: Iterable[pa.Table]) -> list[Chunk]:
    write = _write_names if split == "names" else _write_triples
    chunks: list[Chunk] = []
    for table in _gathered(tables):
        name = f"{stem}-{len(chunks)}"
        chunks.append(Chunk(name, split, len(table), write(scratch, name, table)))
    return chunks


def write_bare_labels(scratch: Folder, kind: str, labels: Labels) -> list[Chunk]:
    """Entities or relations that get an id even if no triple has them."""
    chunks: list[Chunk] = []
    for table in _gathered(labels.pages()):
        name = f"bare-{kind}-{len(chunks)}"
        _, size = _write_labels(scratch, f"{name}.{kind}", [table["label"]])
        chunks.append(Chunk(name, kind, len(table), size))
    return chunks
