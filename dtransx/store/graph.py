"""A graph as a run keeps it: the vocabulary, and each split as sorted triples of ids.

graph.json              counts, and what was understood of the input
entities/, relations/   labels in id order
train/, valid/, test/   Parquet parts of int32 head, relation and tail
relation_counts.npy
"""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from dtransx.store.faults import intact
from dtransx.store.folder import Folder
from dtransx.store.labels import Labels

COLUMNS = ("head", "relation", "tail")
PART_ROWS = 1_000_000
_MANIFEST = "graph.json"
_RELATION_COUNTS = "relation_counts.npy"


def write_triples(folder: Folder, split: str, number: int, rows: NDArray[np.int32]) -> list[str]:
    """Write the `number`th stretch of a split's sorted triples. Returns the names of its parts."""
    names = []
    for index, start in enumerate(range(0, len(rows), PART_ROWS)):
        columns = np.ascontiguousarray(rows[start : start + PART_ROWS].T)
        names.append(f"{split}/{number:05}-{index:03}.parquet")
        with folder.create(names[-1]) as file:
            table = pa.table(list(columns), COLUMNS)
            pq.write_table(table, file, use_dictionary=False, write_page_checksum=True)
    return names


def write_manifest(
    folder: Folder,
    parts: dict[str, list[str]],
    relation_counts: NDArray[np.int64],
    summary: dict[str, Any],
) -> None:
    with folder.create(_RELATION_COUNTS) as file:
        np.save(file, relation_counts)
    digest = xxh3_64_hexdigest(relation_counts.tobytes())
    folder.write_json(_MANIFEST, {"parts": parts, "summary": summary, "counts_digest": digest})


class StoredGraph:
    """Reads a stored graph lazily. It pickles as its folder alone."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.entities = Labels(folder / "entities")
        self.relations = Labels(folder / "relations")

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredGraph, (self.folder,)

    def __repr__(self) -> str:
        return f"StoredGraph({str(self.folder)!r})"

    @cached_property
    def _manifest(self) -> dict[str, Any]:
        with intact(self.folder / _MANIFEST):
            found = self.folder.read_json(_MANIFEST)
            return {key: found[key] for key in ("parts", "summary", "counts_digest")}

    @property
    def summary(self) -> dict[str, Any]:
        """What was understood of the input: `files`, `splits` and `names`."""
        return self._manifest["summary"]

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self._manifest["parts"])

    def count(self, split: str) -> int:
        """Distinct triples that are stored; 0 for a split that the graph lacks."""
        return self.summary["splits"].get(split, {}).get("triples", 0)

    def unseen(self, split: str) -> int:
        """Distinct triples left out for an entity or relation that training lacks."""
        return self.summary["splits"].get(split, {}).get("unseen", 0)

    def parts(self, split: str) -> int:
        """How many parts the split has. None is empty, and where they are cut means nothing."""
        return len(self._manifest["parts"].get(split, ()))

    def path(self, split: str, part: int) -> str:
        return str(self.folder / self._manifest["parts"][split][part])

    def read(self, split: str, part: int) -> NDArray[np.int32]:
        """Rows of (head, relation, tail): distinct, and sorted within and across the parts."""
        with self.folder.checked(self._manifest["parts"][split][part]) as file:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
            return np.column_stack([table[name].to_numpy() for name in COLUMNS])

    @cached_property
    def relation_counts(self) -> NDArray[np.int64]:
        """For each relation: its training triples, distinct heads and distinct tails."""
        digest = self._manifest["counts_digest"]
        with self.folder.checked(_RELATION_COUNTS) as file:
            counts = np.load(file)
            if digest != xxh3_64_hexdigest(counts.tobytes()):
                raise ValueError(f"it does not match the digest in {_MANIFEST}")
        return counts
