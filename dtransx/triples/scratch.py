"""Scratch files, through which tasks pass slices to each other without holding them in memory."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dtransx.store.folder import Folder

_BATCH = 4096


def write_slices(folder: Folder, name: str, slices: Sequence[NDArray[Any]]) -> None:
    """Write arrays of one type, each of which can be read alone, flattened."""
    batches = [pa.record_batch([piece.ravel()], ["values"]) for piece in slices]
    with (
        folder.create(name, durable=False) as file,
        pa.ipc.new_file(file, batches[0].schema) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)


def read_slice(folder: Folder, name: str, index: int) -> NDArray[Any]:
    with folder.open(name) as file:
        return pa.ipc.open_file(file).get_batch(index)[0].to_numpy()


def scatter(rows: NDArray[Any], targets: NDArray[Any], count: int) -> list[NDArray[Any]]:
    """The rows for each of `count` targets."""
    if count == 1:
        return [rows]
    order = np.argsort(targets.astype(np.uint16), kind="stable")  # a radix sort, at 16 bits
    return np.split(rows.take(order, axis=0), np.bincount(targets, minlength=count).cumsum()[:-1])


def write_hashed(folder: Folder, name: str, table: pa.Table) -> None:
    """Write a table that is sorted by its `hash` column, so that a range of it can be read."""
    batches = table.combine_chunks().to_batches(_BATCH)
    schema = table.schema.with_metadata(
        {"firsts": json.dumps([batch["hash"][0].as_py() for batch in batches if len(batch)])}
    )
    with folder.create(name, durable=False) as file, pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def read_hashed(folder: Folder, name: str, part: int, parts: int) -> pa.Table:
    """The rows whose hash falls in one of `parts` equal ranges."""
    low, high = (np.uint64((n << 64) // parts - less) for n, less in ((part, 0), (part + 1, 1)))
    with folder.open(name) as file:
        reader = pa.ipc.open_file(file)
        firsts = np.array(json.loads(reader.schema.metadata[b"firsts"]), np.uint64)
        first, end = int(firsts.searchsorted(low)), int(firsts.searchsorted(high, "right"))
        wanted = range(max(first - 1, 0), end)
        table = pa.Table.from_batches([reader.get_batch(i) for i in wanted], reader.schema)
    hashes = table["hash"].to_numpy()
    return table[hashes.searchsorted(low) : hashes.searchsorted(high, "right")]
