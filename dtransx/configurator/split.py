"""The triples as a Dask dataframe, split among the groups in proportion to their power."""

from collections.abc import Sequence
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from dtransx.cluster.allowance import task_allowance
from dtransx.cluster.crew import Crew
from dtransx.cluster.names import unique
from dtransx.cluster.turns import in_turn
from dtransx.configurator.layout import Layout
from dtransx.configurator.shares import Part, Shares, write_part
from dtransx.lanes.streams import Bits, bits, stream
from dtransx.store.folder import Folder
from dtransx.store.graph import COLUMNS, StoredGraph

_TRIPLES_PER_TASK = 2_000_000
_HASHED_AT_ONCE = 1 << 16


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


@in_turn()
def _read_triples(graph: StoredGraph, part: int) -> pd.DataFrame:
    return pd.DataFrame(graph.read("train", part), columns=list(COLUMNS), copy=False)


def _assign_groups(frame: pd.DataFrame, powers: Sequence[float], seed: int) -> pd.DataFrame:
    return frame.assign(group=group_of(frame.to_numpy(), powers, seed))


def grouped_triples(graph: StoredGraph, powers: Sequence[float], seed: int) -> dd.DataFrame:
    """The training triples' ids, with a ``group`` column."""
    meta = pd.DataFrame(columns=list(COLUMNS), dtype=np.int32)
    parts = range(graph.parts("train"))
    frame = dd.from_map(partial(_read_triples, graph), parts, meta=meta, label="split-read")
    return frame.map_partitions(_assign_groups, powers, seed, meta=meta.assign(group=np.int32(0)))


@in_turn()
def _write_share(
    folder: Folder, layout: Layout, relations: int, number: int, frame: pd.DataFrame
) -> tuple[Part, np.ndarray]:
    triples, group = frame[list(COLUMNS)].to_numpy(), frame["group"].to_numpy()
    groups = len(layout.powers)
    counts = np.bincount(
        group.astype(np.int64) * relations + triples[:, 1], minlength=groups * relations
    )
    part = write_part(folder, layout.grid, groups, number, triples, group)
    return part, counts.reshape(groups, -1)


@in_turn()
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


def _block_runs(crew: Crew, shares: Shares) -> list[range]:
    """Each reads a slice of every part, so there are as few as memory and the threads allow."""
    grid, groups = shares.grid, len(shares.sizes)
    for_memory = -(-grid.rows * groups * 8 // (task_allowance(crew.workers()) // 4))
    for_speed = min(-(-int(shares.sizes.sum()) // _TRIPLES_PER_TASK), crew.threads)
    count = min(max(for_memory, for_speed), grid.count)
    return [range(n * grid.count // count, (n + 1) * grid.count // count) for n in range(count)]


def split(crew: Crew, graph: StoredGraph, layout: Layout, seed: int, folder: Folder) -> Shares:
    """Write the groups' shares under ``folder``, with the frequencies that weigh their merge."""
    partitions = grouped_triples(graph, layout.powers, seed).to_delayed()
    write = partial(_write_share, folder, layout, len(graph.relations))
    tasks = [
        dask.delayed(partial(write, number), name="split-by-group", pure=False)(partition)
        for number, partition in enumerate(partitions)
    ]
    parts, relation_counts = zip(*crew.gather(crew.compute(tasks)), strict=True)
    shares = Shares(folder, layout.grid, parts)
    if len(layout.powers) > 1:
        shares.write_frequencies(None, np.sum(relation_counts, axis=0))
        runs = _block_runs(crew, shares)
        counting = partial(_count_entities, shares)
        stage = unique("count-entities")
        crew.gather([crew.submit(counting, run, key=(stage, run.start)) for run in runs])
    return shares
