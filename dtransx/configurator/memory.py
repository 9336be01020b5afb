"""What training needs of each worker's memory, and of the store."""

from collections.abc import Sequence
from dataclasses import dataclass

from dtransx.cluster.allowance import IDLE_BYTES
from dtransx.configurator.layout import Layout

_COMPILED_BYTES = 50 << 20
# Dask starts spilling results at 70% of a worker's limit, and ends the worker at 95%.
_SHARE_WITH_REPLICAS, _SHARE_WITH_ROOMS = 0.7, 0.88
_BYTES_PER_TRIPLE = 56  # of a bucket: the triples, the set of them, and their order
_BYTES_PER_ROW = 16  # of a room: its factor on the rate, and its hand
_HUB = 0.1  # the share of the triples that one entity may have
_SHARE_BYTES_PER_TRIPLE = 12


def movers(threads: int) -> int:
    """How many blocks a node of so many threads reads or writes at once."""
    return min(max(threads, 2), 8)


@dataclass(frozen=True)
class Sizes:
    """Rows are in bytes, with their optimizer's state."""

    entities: int
    relations: int
    triples: int
    entity_row: int
    relation_row: int

    @property
    def entity_table(self) -> int:
        return self.entities * self.entity_row

    @property
    def relation_table(self) -> int:
        return self.relations * self.relation_row


def _task(sizes: Sizes, layout: Layout, group: int, rests: bool) -> float:
    """A running task of the group, without the blocks that are results of Dask's."""
    hands, threads, rows = layout.hands[group], layout.threads[group], layout.room_rows(group)
    bucket = sizes.triples * layout.powers[group] / sum(layout.powers)
    if hands > 2:
        bucket *= (2 / hands + _HUB) / (hands - 1)
    copies = 3 + 2 * threads * (threads > 1)  # of the relations
    moving = 2 * movers(threads) * layout.grid.block_rows
    tables = (moving + rows * rests) * sizes.entity_row + copies * sizes.relation_table
    return tables + rows * _BYTES_PER_ROW + bucket * _BYTES_PER_TRIPLE


def least_limit(
    sizes: Sizes, layout: Layout, nodes: Sequence[int], threads: int, rests: bool
) -> int:
    """The memory limit for a worker of ``threads`` threads that runs so many nodes of each group.

    Unless blocks rest in the store, a node holds its part of a replica before a step and after
    it, with what it was lent; and in a merge, the other groups' rows too.
    """
    groups, tasks, held = len(nodes), [], 0.0
    for group, (here, total) in enumerate(zip(nodes, layout.pib.nodes, strict=True)):
        tasks += [_task(sizes, layout, group, rests)] * (1 if here == total else here)
        copies = (2 if layout.hands[group] == 2 else 3) + (groups > 1)
        held += copies * here / total + (groups > 1) * here / sum(layout.pib.nodes)
    merging = (max(layout.pib.nodes) + groups + sum(map(bool, nodes))) * sizes.relation_table
    need = IDLE_BYTES + _COMPILED_BYTES + sum(sorted(tasks)[-threads:]) + merging
    if rests:
        return round(need / _SHARE_WITH_ROOMS)
    return round((need + held * sizes.entity_table) / _SHARE_WITH_REPLICAS)


def disk(sizes: Sizes, groups: int, rests: bool, checkpoints: int) -> int:
    """The most that training adds to the store, while it keeps so many checkpoints."""
    # Resting replicas exist before a window of steps and after it; with groups, so does the model.
    replicas = 1 if not rests else 2 if groups == 1 else 2 * groups + 2
    tables = (checkpoints + replicas) * (sizes.entity_table + sizes.relation_table)
    frequencies = 8 * groups * sizes.entities * (groups > 1)
    return tables + sizes.triples * _SHARE_BYTES_PER_TRIPLE + frequencies
