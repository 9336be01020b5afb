"""The triples, split among the groups in proportion to their power."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dtransx.cluster.executor import Executor
from dtransx.configurator.layout import Layout
from dtransx.configurator.shares import Part, Shares, write_part
from dtransx.grid import even_ranges
from dtransx.kernels.streams import Bits, bits, stream
from dtransx.store.folder import Folder
from dtransx.store.graph import COLUMNS, StoredGraph
from dtransx.triples.partitions import stream_partitions

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

_HASHED_AT_ONCE = 1 << 16
_TRIPLES_PER_TASK = 2_000_000


def group_of(triples: np.ndarray, powers: Sequence[float], seed: int) -> np.ndarray:
    """Each triple's group, from a hash of the triple and the seed."""
    groups, bounds = np.zeros(len(triples), np.int32), np.cumsum(powers)[:-1] / np.sum(powers)
    for start in range(0, len(triples) if len(bounds) else 0, _HASHED_AT_ONCE):
        some = slice(start, start + _HASHED_AT_ONCE)
        hashes = np.full(len(groups[some]), stream(seed, "split"), Bits)
        for column in triples[some].T:
            hashes = bits(hashes, column)  # type: ignore[arg-type, assignment]
        groups[some] = np.searchsorted(bounds, hashes * 2.0**-64, side="right")
    return groups


def _ids(partition: "pd.DataFrame") -> np.ndarray:
    return np.column_stack([partition[name].to_numpy() for name in COLUMNS])


def _assign_groups(partition: "pd.DataFrame", powers: Sequence[float], seed: int) -> "pd.DataFrame":
    return partition.assign(group=group_of(_ids(partition), powers, seed))


def grouped_triples(
    graph: StoredGraph, splits: Sequence[str], powers: Sequence[float], seed: int
) -> "dd.DataFrame":
    """The triples' ids, with a ``group`` column."""
    triples = graph.dataframe(*splits)
    meta = {**triples.dtypes, "group": np.int32}
    return triples.map_partitions(_assign_groups, powers, seed, meta=meta, enforce_metadata=False)


def _write_share(
    folder: Folder, layout: Layout, graph: StoredGraph, number: int, partition: "pd.DataFrame"
) -> tuple[Part, np.ndarray]:
    """Also returns how often each group has each relation."""
    triples, group = graph.weighted(partition), partition["group"].to_numpy()
    groups, relations = len(layout.powers), len(graph.relations)
    counts = np.bincount(
        group.astype(np.int64) * relations + triples[:, 1], minlength=groups * relations
    )
    part = write_part(folder, layout.grid, groups, number, triples, group)
    return part, counts.reshape(groups, -1)


def _count_entities(shares: Shares, blocks: range) -> None:
    grid, every = shares.grid, range(shares.grid.count)
    first = grid.start(blocks.start)
    counts = np.zeros((len(shares.sizes), grid.span(blocks[-1]).stop - first), np.int64)
    for group, own in enumerate(counts):
        for column, heads, tails in ((0, blocks, every), (2, every, blocks)):
            for triples in shares.scan(group, heads, tails):
                np.add.at(own, triples[:, column] - first, 1)
    for block in blocks:
        start = grid.start(block) - first
        shares.write_frequencies(block, counts[:, start : start + grid.size(block)])


def _block_ranges(executor: Executor, shares: Shares) -> list[range]:
    """The blocks of each task. Each reads a slice of every part, so there are few tasks."""
    grid, groups = shares.grid, len(shares.sizes)
    for_memory = -(-grid.rows * groups * 8 // (executor.task_budget // 4))
    for_speed = min(-(-int(shares.sizes.sum()) // _TRIPLES_PER_TASK), executor.threads)
    count = min(max(for_memory, for_speed), grid.count)
    return even_ranges(grid.count, count)


def share_out(
    executor: Executor,
    graph: StoredGraph,
    splits: Sequence[str],
    layout: Layout,
    seed: int,
    folder: Folder,
) -> Shares:
    """Write the groups' shares under ``folder``, with the frequencies that weigh their merge."""
    triples = grouped_triples(graph, splits, layout.powers, seed)
    arguments = ((folder, layout, graph, n) for n in range(triples.npartitions))
    written = stream_partitions(executor, "split-by-group", _write_share, triples, arguments)
    parts, relation_counts = zip(*written, strict=True)
    shares = Shares(folder, layout.grid, parts)
    if len(layout.powers) > 1:  # one group has no merge to weigh
        shares.write_frequencies(None, np.sum(relation_counts, axis=0))
        calls = [(shares, blocks) for blocks in _block_ranges(executor, shares)]
        executor.map("count-entities", _count_entities, calls)
    return shares
