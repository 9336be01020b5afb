"""The triples as a Dask dataframe, split among the groups in proportion to their power."""

from collections.abc import Sequence
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from dtransx.cluster.crew import Crew
from dtransx.cluster.names import unique
from dtransx.configurator.plan import Layout
from dtransx.configurator.shares import Part, Shares, frequency_file, write_part
from dtransx.lanes.streams import Bits, bits, stream
from dtransx.store.folder import Folder
from dtransx.store.graph import COLUMNS, StoredGraph

_TRIPLES_PER_TASK = 2_000_000


def group_of(triples: np.ndarray, powers: Sequence[float], seed: int) -> np.ndarray:
    """Each triple's group, from a hash of the triple and the seed."""
    hashes = np.full(len(triples), stream(seed, "split"), Bits)
    for column in triples.T:
        hashes = bits(hashes, column)  # type: ignore[arg-type, assignment]
    bounds = np.cumsum(powers)[:-1] / np.sum(powers)
    return np.searchsorted(bounds, hashes * 2.0**-64, side="right").astype(np.int32)


def _read_triples(graph: StoredGraph, part: int) -> pd.DataFrame:
    return pd.DataFrame(graph.read("train", part), columns=list(COLUMNS))


def _assign_groups(frame: pd.DataFrame, powers: Sequence[float], seed: int) -> pd.DataFrame:
    return frame.assign(group=group_of(frame.to_numpy(), powers, seed))


def grouped_triples(graph: StoredGraph, powers: Sequence[float], seed: int) -> dd.DataFrame:
    """The training triples' ids, with a ``group`` column."""
    meta = pd.DataFrame(columns=list(COLUMNS), dtype=np.int32)
    parts = range(graph.parts("train"))
    frame = dd.from_map(partial(_read_triples, graph), parts, meta=meta, label="split-read")
    return frame.map_partitions(_assign_groups, powers, seed, meta=meta.assign(group=np.int32(0)))


def _write_share(
    folder: Folder, layout: Layout, relations: int, number: int, frame: pd.DataFrame
) -> tuple[Part, np.ndarray]:
    triples, group = frame[list(COLUMNS)].to_numpy(), frame["group"].to_numpy()
    groups = len(layout.powers)
    counts = np.bincount(
        group.astype(np.int64) * relations + triples[:, 1], minlength=groups * relations
    )
    triples = np.ascontiguousarray(triples)
    return write_part(folder, layout.grid, groups, number, triples, group), counts.reshape(
        groups, -1
    )


def _save_frequencies(folder: Folder, block: int | None, counts: np.ndarray) -> None:
    with folder.create(frequency_file(block), durable=False) as file:
        np.save(file, counts)


def _count_entities(shares: Shares, blocks: Sequence[int]) -> None:
    grid = shares.grid
    for block in blocks:
        counts = []
        for group in range(len(shares.sizes)):
            heads = shares.cells(group, [block], range(grid.count))[:, 0]
            tails = shares.cells(group, range(grid.count), [block])[:, 2]
            rows = np.concatenate([heads, tails]) - grid.start(block)
            counts.append(np.bincount(rows, minlength=grid.size(block)))
        _save_frequencies(shares.folder, block, np.array(counts))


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
        _save_frequencies(folder, None, np.sum(relation_counts, axis=0))
        count = min(-(-graph.count("train") // _TRIPLES_PER_TASK), layout.grid.count)
        runs = [range(first, layout.grid.count, count) for first in range(count)]
        counting = partial(_count_entities, shares)
        stage = unique("count-entities")
        crew.gather([crew.submit(counting, run, key=(stage, run.start)) for run in runs])
    return shares
