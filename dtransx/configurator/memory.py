"""What training needs of each worker's memory, and of the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtransx.cluster.memory import IDLE_BYTES
from dtransx.configurator.layout import Layout
from dtransx.configurator.shares import TRIPLE_BYTES
from dtransx.kernels.model import Model
from dtransx.neural.model import NeuralModel
from dtransx.shards.blocks import io_threads

_COMPILED_BYTES = 50 << 20
# Dask starts spilling results at 70% of a worker's limit, and ends the worker at 95%.
_SHARE_IN_MEMORY = 0.7  # where blocks are Dask's results
_SHARE_SPILLING = 0.88  # where they spill to disk, and Dask holds none
_BYTES_PER_TRIPLE = 56  # of a bucket: the triples, the set of them, and their order
KEPT_BYTES_PER_TRIPLE = 35  # of those, what a lone node keeps from one task to the next
_BYTES_PER_ROW = 16  # of a bucket: its factor on the rate, and its hand
_HUB = 0.1  # the share of the triples that one entity may have
# For CUDA's libraries on the host; and on the GPU, for those and the routines' scratch.
_CUDA_HOST_BYTES, _CUDA_BYTES = 1 << 30, 3 << 29
_SHARE_OF_GPU = 0.85  # CuPy's pool leaves gaps
_PYTORCH_BYTES = 250 << 20
_ENCODER_BYTES_PER_TRIPLE, _VECTORS_PER_EDGE = 300, 6
_MATRICES_PER_RELATION, _EDGES_PER_MATRIX = 10, 32  # the copies for tiles, with their gradients
_SEEDS = 1 << 15  # the entities that an encoder's step scores


@dataclass(frozen=True)
class Sizes:
    """A graph's counts, and the bytes of a model's rows with their optimizer's state."""

    entities: int
    relations: int
    triples: int
    entity_row: int
    relation_row: int
    dense_row: int = 0
    has_weights: bool = False
    network: int = 0  # what a task needs to run one

    @property
    def weighted_triples(self) -> int:
        """As many triples without weights take the same room."""
        return self.triples * 4 // 3 if self.has_weights else self.triples

    @property
    def entity_table(self) -> int:
        return self.entities * self.entity_row

    @property
    def relation_table(self) -> int:
        return self.relations * self.relation_row

    @property
    def whole_tables(self) -> int:
        """Those that are not cut into blocks, of which every node has copies."""
        return self.relation_table + self.dense_row

    @property
    def model(self) -> int:
        return self.entity_table + self.whole_tables


class Load(NamedTuple):
    """What one worker has of each group."""

    nodes: Sequence[int]
    tasks: Sequence[int]  # that may run at once: one for each node, unless they take turns


def network_bytes(model: Model, entities: int, relations: int, triples: int) -> int:
    """PyTorch, a step's tensors, and an encoder's graph; for batches of about the default size."""
    if not isinstance(model, NeuralModel):
        return 0
    need, nodes, vector = _PYTORCH_BYTES, min(_SEEDS, entities), 4 * model.dim
    if model.encoder:
        need += triples * _ENCODER_BYTES_PER_TRIPLE + 2 * entities * vector
        for neighbors in reversed(model.encoder.neighbors):
            edges = min(nodes * neighbors, 2 * triples)
            matrices = _MATRICES_PER_RELATION * relations + edges // _EDGES_PER_MATRIX
            need += _VECTORS_PER_EDGE * edges * vector + 4 * matrices * model.encoder.matrix_size
            nodes = min(nodes + edges, entities)
    return need


def _bucket(sizes: Sizes, layout: Layout, group: int) -> float:
    """The most bytes that a bucket's triples take."""
    hands = layout.hands[group]
    triples = sizes.weighted_triples * layout.powers[group] / sum(layout.powers)
    largest_share = (2 / hands + _HUB) / (hands - 1) if hands > 2 else 1
    return triples * _BYTES_PER_TRIPLE * largest_share


def _task(sizes: Sizes, layout: Layout, group: int, spills: bool) -> float:
    """A running task of the group, without the blocks that are results of Dask's."""
    threads, rows = layout.threads[group], layout.bucket_rows(group)
    copies = 3 + 2 * threads * (threads > 1)  # of the whole tables
    moving = 2 * io_threads(threads) * layout.grid.block_rows
    tables = (moving + rows * spills) * sizes.entity_row + copies * sizes.whole_tables
    return tables + rows * _BYTES_PER_ROW + _bucket(sizes, layout, group) + sizes.network


def _running(sizes: Sizes, layout: Layout, load: Load, threads: int, spills: bool) -> float:
    """The tasks that run at once, and the merges of the whole tables."""
    tasks = []
    for group, count in enumerate(load.tasks):
        tasks += [_task(sizes, layout, group, spills)] * count
    merging = max(layout.pib.nodes) + len(load.nodes) + sum(map(bool, load.nodes))
    return sum(sorted(tasks)[-threads:]) + merging * sizes.whole_tables


def _held(sizes: Sizes, layout: Layout, nodes: Sequence[int]) -> float:
    """The blocks and buckets that a worker keeps as Dask's results.

    A node holds its part of a replica before a step and after it, with the blocks that it was
    sent; and in a merge, the other groups' rows too.
    """
    merges, tables, kept = len(nodes) > 1, 0.0, []
    for group, (here, total) in enumerate(zip(nodes, layout.pib.nodes, strict=True)):
        # A hand keeps the whole table that it was last in, and so a spare one doubles.
        hands = layout.hands[group]
        copies = (2 if hands == 2 else 3 if hands == 2 * total else 4) + merges
        tables += copies * here / total + merges * here / sum(layout.pib.nodes)
        if here and hands == 2:
            kept.append(_bucket(sizes, layout, group) * KEPT_BYTES_PER_TRIPLE / _BYTES_PER_TRIPLE)
    return tables * sizes.entity_table + sum(sorted(kept)[:-1])  # the last is a running task's


def least_limit(sizes: Sizes, layout: Layout, load: Load, threads: int, spills: bool) -> int:
    """The memory limit for a worker of ``threads`` threads that has this load.

    Dask counts blocks on a GPU against it too.
    """
    need = IDLE_BYTES + _COMPILED_BYTES + _running(sizes, layout, load, threads, spills)
    need += _CUDA_HOST_BYTES * any(load.nodes[group] for group in layout.groups_on("cuda"))
    if spills:
        return round(need / _SHARE_SPILLING)
    return round((need + _held(sizes, layout, load.nodes)) / _SHARE_IN_MEMORY)


def least_gpu(sizes: Sizes, layout: Layout, load: Load, threads: int, keeps: bool) -> int:
    """Likewise, of its GPU. Unless it keeps the blocks, it holds only each task's two hands."""
    nodes, tasks = (
        [count * (own == "cuda") for count, own in zip(counts, layout.devices, strict=True)]
        for counts in load
    )
    need = _CUDA_BYTES + _running(sizes, layout, Load(nodes, tasks), threads, spills=not keeps)
    return round((need + keeps * _held(sizes, layout, nodes)) / _SHARE_OF_GPU) * any(nodes)


def disk(sizes: Sizes, groups: int, spills: bool, checkpoints: int) -> int:
    """The most that training adds to the store, while it keeps so many checkpoints."""
    # Spilled replicas exist before a window of steps and after it; with groups, so does the model.
    replicas = 1 if not spills else 2 if groups == 1 else 2 * groups + 2
    tables = (checkpoints + replicas) * sizes.model
    frequencies = 8 * groups * sizes.entities * (groups > 1)
    return tables + sizes.weighted_triples * TRIPLE_BYTES + frequencies
