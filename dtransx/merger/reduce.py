"""After a round, one delayed reduce for each block makes the groups' replicas one again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dtransx.cluster.calls import Graph, Handle
from dtransx.lanes.device_rows import any_on_device
from dtransx.layout import PIB
from dtransx.merger.blocks import Resting, at_hand, rows_of
from dtransx.merger.replica import Parcel, Replica
from dtransx.merger.rule import merge_replicas
from dtransx.merger.weights import Weights
from dtransx.recipes.recipe import Recipe
from dtransx.store.folder import Folder


@dataclass(frozen=True)
class Merger:
    recipe: Recipe
    weights: Weights
    pib: PIB
    store: Folder | None  # where blocks rest, unless they stay in memory


def _merge(merger: Merger, block: int | None, *parcels: Parcel) -> Parcel:
    """``parcels`` has one for each group and, if the optimizer accumulates, the round's start."""
    groups, weights = len(merger.weights.groups), merger.weights.of(block)
    held: list = [parcel.relations if block is None else parcel.blocks[block] for parcel in parcels]
    kind = "relation" if block is None else "entity"
    replicas, start = map(at_hand, held[:groups]), map(at_hand, held[groups:])
    built, on_device = merger.recipe.built, any_on_device(held)  # no table moves just to be merged
    merged = merge_replicas(built, kind, replicas, weights, *start, on_device=on_device)
    if block is None:
        return Parcel(relations=merged)
    if merger.store:
        return Parcel({block: Resting.write(merger.store, block, rows_of(merged))})
    return Parcel({block: merged})


def merge_groups(
    call: Graph,
    merger: Merger,
    workers: Sequence[Sequence[str | None]],
    start: Replica,
    replicas: Sequence[Replica],
) -> Replica:
    """``workers`` has each node's. A block is merged by its owner in one group, in turn."""
    if len(replicas) == 1:
        return replicas[0]
    pib = merger.pib
    sources = [*replicas, start] if merger.recipe.built.adding["entity"].any() else replicas
    duties: dict[str | None, list[int]] = {}
    for block in range(pib.blocks):
        group = replicas[block % len(replicas)].group
        duties.setdefault(workers[group][pib.address(group, block)[0]], []).append(block)

    merge = partial(_merge, merger)
    merged: dict[int, Handle] = {}
    for worker, blocks in duties.items():
        loans = [replica.lend(call, blocks, worker) for replica in sources]
        for block in blocks:
            pulled = [loan.handles[loan.sources[block]] for loan in loans]
            merged[block] = call("merge-entities", worker, partial(merge, block), *pulled, holds=1)
    pulled = [replica.relations for replica in sources]
    relations = call("merge-relations", pulled[0].worker, partial(merge, None), *pulled)
    return Replica(pib, start.group, [merged[block] for block in range(pib.blocks)], relations)
