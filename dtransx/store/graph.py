"""A graph as a run keeps it: the vocabulary, and each split as sorted triples of ids.

graph.json              counts, and what was understood of the input
entities/, relations/   labels in id order
train/, valid/, test/   Parquet parts of int32 head, relation and tail, and any float32 weight
relation_counts.npy

With entity types:

types.json              the types' names and sizes
types.npz               each entity's types, and those of each relation's heads and tails
final-types.npz         the same once valid/ is learned, if it was held out unasked

An update may also have:

inherited/              if it is frozen, the triples that its origin learned and that train/ lacks
inherited-held-out/     and the origin's other triples
traces/                 hashes of the triples that earlier runs learned and that train/ lacks
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from dtransx.store.arrays import read_arrays
from dtransx.store.faults import intact
from dtransx.store.folder import Folder
from dtransx.store.labels import Labels
from dtransx.store.types import EntityTypes

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

COLUMNS = ("head", "relation", "tail")
WEIGHT = "weight"
INHERITED, INHERITED_HELD_OUT = "inherited", "inherited-held-out"
# A triple in any run: the hashes of its pair of entities and of its relation, and its direction
LEARNED_HASHES = pa.schema({"hash": pa.uint64(), "relation": pa.uint64(), "direction": pa.int8()})
PART_ROWS = 1_000_000
GRAPH_INDEX = "graph.json"
TYPES_INDEX, TYPES, FINAL_TYPES = "types.json", "types.npz", "final-types.npz"
_RELATION_COUNTS = "relation_counts.npy"

_configuring = Lock()  # Dask's settings are the process's, and a search has runs in threads
_LEAST_WEIGHT = 1e-9  # of the mean; less would make subnormal gradients, which are slow


def lazy_dataframe(
    read: Callable[[Any], "pd.DataFrame"], parts: Sequence[Any], meta: "pd.DataFrame"
) -> "dd.DataFrame":
    """A Dask dataframe with a partition `read(part)` for each part."""
    import dask
    import dask.dataframe as dd  # 0.5 s and 30 MB, which reading a run's vectors does without

    # Either conversion would make each worker import it too
    with _configuring, dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(read, parts, meta=meta, label="read-part", enforce_metadata=False)


def _write_parts(folder: Folder, name: str, number: int, table: pa.Table) -> list[str]:
    names = []
    for index, start in enumerate(range(0, len(table), PART_ROWS)):
        names.append(f"{name}/{number:05}-{index:03}.parquet")
        with folder.create(names[-1]) as file:
            part = table.slice(start, PART_ROWS)
            pq.write_table(part, file, use_dictionary=False, write_page_checksum=True)
    return names


def write_triples(folder: Folder, split: str, number: int, rows: NDArray[np.int32]) -> list[str]:
    """Write the `number`th stretch of a split's sorted triples. Returns the names of its parts."""
    columns = dict(zip(COLUMNS, rows.T, strict=False))
    weights = {WEIGHT: rows[:, 3].view(np.float32)} if rows.shape[1] > 3 else {}
    return _write_parts(folder, split, number, pa.table(columns | weights))


def write_learned_hashes(folder: Folder, number: int, hashes: pa.Table) -> list[str]:
    return _write_parts(folder, "traces", number, hashes)


def write_graph_manifest(
    folder: Folder,
    parts: dict[str, list[str]],
    learned_hashes: list[str],
    relation_counts: NDArray[np.int64],
    summary: dict[str, Any],
) -> None:
    with folder.create(_RELATION_COUNTS) as file:
        np.save(file, relation_counts)
    digest = xxh3_64_hexdigest(relation_counts.tobytes())
    files = {"parts": parts, "traces": learned_hashes}
    folder.write_json(GRAPH_INDEX, files | {"summary": summary, "counts_digest": digest})


class StoredGraph:
    """Reads a stored graph lazily. It pickles as its arguments alone."""

    def __init__(self, folder: Folder, valid_is_learned: bool = False) -> None:
        self.folder, self._valid_is_learned = folder, valid_is_learned
        self.entities = Labels(folder / "entities")
        self.relations = Labels(folder / "relations")

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredGraph, (self.folder, self._valid_is_learned)

    def __repr__(self) -> str:
        return f"StoredGraph({str(self.folder)!r})"

    @cached_property
    def _manifest(self) -> dict[str, Any]:
        with intact(self.folder / GRAPH_INDEX):
            found = self.folder.read_json(GRAPH_INDEX)
            required = {key: found[key] for key in ("parts", "summary", "counts_digest")}
            return required | {"traces": found.get("traces")}

    @property
    def summary(self) -> dict[str, Any]:
        """What was understood of the input: `files`, `splits` and `names`."""
        return self._manifest["summary"]

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self._manifest["parts"])

    @property
    def learned(self) -> tuple[str, ...]:
        """The splits that the run's model has learned. No triple is in two of them."""
        learned = {"train", INHERITED, "valid" if self._valid_is_learned else None}
        return tuple(split for split in self.splits if split in learned)

    @property
    def unlearned(self) -> tuple[str, ...]:
        return tuple(split for split in self.splits if split not in self.learned)

    @property
    def has_unasked_validation(self) -> bool:
        """Whether `valid` was held out only for early stopping, and is to be learned in the end."""
        return self.summary.get("unasked", False)

    @property
    def weights(self) -> dict[str, float] | None:
        """The `least`, `mean` and `most` of the training triples' weights, if they have any."""
        return self.summary.get("weights")

    @property
    def undirected(self) -> NDArray[np.int64]:
        """The relations whose triples every split holds both ways."""
        return np.array(self.summary.get("undirected", ()), np.int64)

    @property
    def has_types(self) -> bool:
        return self.summary.get("has_types", False)

    @cached_property
    def types(self) -> EntityTypes:
        """Of a graph that has them."""
        is_final = self._valid_is_learned and self.has_unasked_validation
        return read_arrays(self.folder, FINAL_TYPES if is_final else TYPES, EntityTypes)

    @property
    def type_summary(self) -> dict[str, Any]:
        """The types' `names` and `sizes`, and the ids and triples that do not fit."""
        with intact(self.folder / TYPES_INDEX):
            return self.folder.read_json(TYPES_INDEX)

    def is_held_out(self, split: str) -> bool:
        """Whether its triples come from the training files."""
        return self.summary["splits"][split]["held_out"]

    def count(self, split: str) -> int:
        """Distinct triples that are stored; 0 for a split that the graph lacks."""
        return self.summary["splits"].get(split, {}).get("triples", 0)

    def unseen(self, split: str) -> int:
        """Distinct triples left out for an entity or relation that training lacks."""
        return self.summary["splits"].get(split, {}).get("unseen", 0)

    def parts(self, split: str) -> int:
        """How many parts the split has. None is empty, and where they are cut means nothing."""
        return len(self._manifest["parts"].get(split, ()))

    def parts_of(self, *splits: str) -> list[tuple[str, int]]:
        """The arguments of `read` for all of some splits."""
        return [(split, part) for split in splits for part in range(self.parts(split))]

    def path(self, split: str, part: int) -> str:
        return str(self.folder / self._manifest["parts"][split][part])

    def read(self, split: str, part: int) -> NDArray[np.int32]:
        """Rows of (head, relation, tail): distinct, and sorted within and across the parts."""
        table = self._table(self._manifest["parts"][split][part])
        return np.column_stack([table[name].to_numpy() for name in COLUMNS])

    def read_weighted(self, split: str, part: int) -> NDArray[np.int32]:
        return self.weighted(self._table(self._manifest["parts"][split][part]))

    def weighted(self, part: "pa.Table | pd.DataFrame") -> NDArray[np.int32]:
        """A part's rows as training takes them, with the bits of any weight over the mean."""
        columns = [part[name].to_numpy() for name in COLUMNS]
        if self.weights:
            relative = part[WEIGHT].to_numpy().astype(np.float64) / self.weights["mean"]
            columns.append(relative.clip(_LEAST_WEIGHT).astype(np.float32).view(np.int32))
        return np.column_stack(columns)

    def dataframe(self, *splits: str) -> "dd.DataFrame":
        """The triples of some splits, with any further columns. Each part is a partition."""
        names = [self._manifest["parts"][split][part] for split, part in self.parts_of(*splits)]
        with self.folder.checked(names[0]) as file:
            meta = pq.read_schema(file).empty_table().to_pandas()
        return lazy_dataframe(self._partition, names, meta)

    def _partition(self, name: str) -> "pd.DataFrame":
        return self._table(name).to_pandas(split_blocks=True, use_threads=False)

    def _table(self, name: str) -> pa.Table:
        with self.folder.checked(name) as file:
            return pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)

    @property
    def learned_hash_parts(self) -> int | None:
        """None in format 1, which did not record what earlier runs had learned."""
        return None if self._manifest["traces"] is None else len(self._manifest["traces"])

    def read_learned_hashes(self, part: int) -> pa.Table:
        return self._table(self._manifest["traces"][part])

    @cached_property
    def relation_counts(self) -> NDArray[np.int64]:
        """For each relation: its training triples, distinct heads and distinct tails."""
        digest = self._manifest["counts_digest"]
        with self.folder.checked(_RELATION_COUNTS) as file:
            counts = np.load(file)
            if digest != xxh3_64_hexdigest(counts.tobytes()):
                raise ValueError(f"it does not match the digest in {GRAPH_INDEX}")
        return counts
