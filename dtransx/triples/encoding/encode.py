"""Each partition of labels becomes sorted runs of ids.

Training triples are written as they are and as mirror images, so that a range of them lies beside
the triples that have the same entities as tails. That is all that sorting and counting need.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dtransx.cluster.executor import Executor
from dtransx.store.folder import Folder
from dtransx.store.graph import COLUMNS, WEIGHT
from dtransx.triples.encoding.vocabulary import Lookup, Vocabulary
from dtransx.triples.partitions import stream_partitions
from dtransx.triples.reading.ingest import ParsedInput
from dtransx.triples.rows import Rows, with_mirrors
from dtransx.triples.shuffle.pairs import hash_pairs, write_pairs
from dtransx.triples.shuffle.ranges import MIRRORED, SortedRuns, write_rows
from dtransx.triples.shuffle.scratch import SortedRun

if TYPE_CHECKING:
    import pandas as pd

_PAIRS = "pairs"


def _rows(scratch: Folder, split: str, lookups: list[Lookup], labels: "pd.DataFrame") -> Rows:
    entities, relations = (lookup.ids(scratch) for lookup in lookups)
    heads, links, tails = (pa.array(labels[name]).indices.to_numpy() for name in COLUMNS)
    columns = [entities[heads], relations[links], entities[tails]]
    if split == "train" and WEIGHT in labels:
        columns.append(labels[WEIGHT].to_numpy(np.float32).view(np.int32))
    return np.column_stack(columns)


def _encode(
    scratch: Folder,
    number: int,
    split: str,
    lookups: list[Lookup],
    undirected: NDArray[np.int64],
    by_pair: bool,
    labels: "pd.DataFrame",
) -> dict[str, SortedRun]:
    rows = with_mirrors(_rows(scratch, split, lookups, labels), undirected)
    views = {split: rows, MIRRORED: rows[:, 2::-1]} if split == "train" else {split: rows}
    runs = {name: write_rows(scratch, f"{number}.{name}", view) for name, view in views.items()}
    if by_pair:
        entities, relations = (lookup.seen_starts[-1] for lookup in lookups)
        rows, ends = rows[:, :3], [labels[name].to_numpy() for name in ("head_hash", "tail_hash")]
        if len(undirected):
            turned = np.isin(rows[: len(labels), 1], undirected)
            ends = [np.r_[own, other[turned]] for own, other in (ends, ends[::-1])]
        seen = (rows < (entities, relations, entities)).all(axis=1)
        hashes, direction = hash_pairs(ends[0][seen], ends[1][seen])
        runs[_PAIRS] = write_pairs(scratch, f"{number}.pairs", split, rows[seen], hashes, direction)
    return runs


def encode(
    executor: Executor,
    scratch: Folder,
    parsed: ParsedInput,
    vocabularies: list[Vocabulary],
    undirected: NDArray[np.int64],
    by_pair: bool,
) -> tuple[SortedRuns, list[SortedRun]]:
    """Each split's triples; and if `by_pair`, all of them sorted by their pairs of entities."""
    options = undirected, by_pair
    arguments = (
        (scratch, number, chunk.split, [each.lookup(number) for each in vocabularies], *options)
        for number, chunk in enumerate(parsed.chunks)
    )
    runs: SortedRuns = {split: [] for split in parsed.given_splits}
    encoded = stream_partitions(executor, "encode-triples", _encode, parsed.triples, arguments)
    for written in encoded:
        for name, run in written.items():
            runs.setdefault(name, []).append(run)
    pairs = runs.pop(_PAIRS, [])
    return runs, pairs
