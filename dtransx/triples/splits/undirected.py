"""An undirected pair belongs to one split, even where the user's own files have it in several."""

import numpy as np
from numpy.typing import NDArray

from dtransx.cluster.executor import Executor
from dtransx.store.folder import Folder
from dtransx.triples.rows import starts
from dtransx.triples.shuffle.pairs import IDS, SOURCES, column, read_pairs
from dtransx.triples.shuffle.ranges import WITHDRAWN, HashRange, SortedRuns, write_rows
from dtransx.triples.shuffle.scratch import SortedRun, write_hashed


def _withdraw(
    undirected: NDArray[np.int64], part: HashRange
) -> tuple[SortedRun, dict[str, SortedRun]]:
    pairs = read_pairs(part)
    hashes, relation, direction, source = (
        column(pairs, key) for key in ("hash", "relation", "direction", "source")
    )
    # Every split has such a pair both ways, and a triple's sources lie side by side, test last.
    is_followed = np.append(~starts(hashes, relation, direction)[1:], False)[: len(pairs)]
    leaves = is_followed & np.isin(relation, undirected)
    rows, withdrawn = np.column_stack([column(pairs, name) for name in IDS]), {}
    for split, name in WITHDRAWN.items():
        own = rows[leaves & (source == SOURCES[split])]
        withdrawn[name] = write_rows(part.scratch, f"{part.number}.{name}", own)
    return write_hashed(part.scratch, f"{part.number}.kept-pairs", pairs.filter(~leaves)), withdrawn


def withdraw_tested_pairs(
    executor: Executor, scratch: Folder, pairs: list[SortedRun], undirected: NDArray[np.int64]
) -> tuple[list[SortedRun], SortedRuns]:
    """Test triples take a pair from the other splits, and validation triples from training.

    Returns the pairs that remain, and the triples that leave each split.
    """
    calls = ((undirected, part) for part in HashRange.share(executor, scratch, pairs))
    kept: list[SortedRun] = []
    withdrawn: SortedRuns = {name: [] for name in WITHDRAWN.values()}
    for run, gone in executor.stream("withdraw-pairs", _withdraw, calls):
        kept.append(run)
        for name, rows in gone.items():
            withdrawn[name].append(rows)
    return kept, withdrawn
