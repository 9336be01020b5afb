"""After a round, a delayed reduce of each block makes the groups' replicas one again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dtransx.cluster.executor import Handle, TaskGraph
from dtransx.cuda.device_rows import AnyRows, any_on_device
from dtransx.grid import PARTITIONED
from dtransx.merger.rule import merge_replicas
from dtransx.merger.weights import Weights
from dtransx.models.recipes.recipe import Recipe
from dtransx.shards.blocks import Block, SpilledBlock, loaded, on_host
from dtransx.shards.pib import PIB
from dtransx.shards.replica import Payload, Replica
from dtransx.store.folder import Folder

_BYTES_PER_TASK = 48 << 20  # of small blocks; a task costs as much as merging ten megabytes

Workers = Sequence[Sequence[str | None]]  # by group and node


@dataclass(frozen=True)
class MergePlan:
    """What every merging task is told."""

    recipe: Recipe
    weights: Weights
    pib: PIB
    spill_folder: Folder | None  # unless blocks stay in memory


def _merge(plan: MergePlan, kind: str, block: int, versions: Sequence[Block]) -> AnyRows:
    """``versions`` has each group's rows and, if the optimizer accumulates, the round's start."""
    groups, weights = len(plan.weights.groups), plan.weights.of(kind, block)
    replicas, start = map(loaded, versions[:groups]), map(loaded, versions[groups:])
    on_gpu = any_on_device(versions)  # no table moves just to be merged
    return merge_replicas(plan.recipe.compiled, kind, replicas, weights, *start, on_device=on_gpu)


def _merge_tables(plan: MergePlan, *payloads: Payload) -> Payload:
    merged = {
        kind: _merge(plan, kind, 0, [payload.tables[kind] for payload in payloads])
        for kind in payloads[0].tables
    }
    return Payload(tables=merged)


def _merge_blocks(plan: MergePlan, sources: dict[int, list[int]], *payloads: Payload) -> Payload:
    """``sources`` has, for each block, the payloads to merge it from."""
    merged: dict[int, Block] = {}
    for block, own in sources.items():
        rows = _merge(plan, PARTITIONED, block, [payloads[at].blocks[block] for at in own])
        if plan.spill_folder:
            merged[block] = SpilledBlock.write(plan.spill_folder, block, on_host(rows))
        else:
            merged[block] = rows
    return Payload(merged)


def _blocks_by_worker(
    pib: PIB, workers: Workers, groups: Sequence[int]
) -> dict[str | None, list[int]]:
    """Who merges each block: its owner in one group, with the groups taking turns."""
    blocks: dict[str | None, list[int]] = {}
    for block in range(pib.blocks):
        group = groups[block % len(groups)]
        rank, _ = pib.address(group, block)
        blocks.setdefault(workers[group][rank], []).append(block)
    return blocks


def _merge_on_worker(
    graph: TaskGraph,
    plan: MergePlan,
    worker: str | None,
    blocks: list[int],
    versions: Sequence[Replica],
) -> dict[int, Handle]:
    """Add the tasks that merge some blocks, and return each block's."""
    block_rows = plan.weights.shares.grid.block_rows
    block_bytes = 4 * block_rows * plan.recipe.compiled.rows[PARTITIONED].size
    per_task = max(_BYTES_PER_TASK // block_bytes, 1)
    transfers = [replica.send_blocks(graph, blocks, worker) for replica in versions]
    merged: dict[int, Handle] = {}
    for first in range(0, len(blocks), per_task):
        some = blocks[first : first + per_task]
        inputs: dict[Handle, int] = {}  # each one's position among the task's arguments
        sources = {
            block: [inputs.setdefault(each.handle(block), len(inputs)) for each in transfers]
            for block in some
        }
        merge = partial(_merge_blocks, plan, sources)
        result = graph("merge-entities", worker, merge, *inputs, holds=len(some))
        merged |= dict.fromkeys(some, result)
    return merged


def merge_groups(
    graph: TaskGraph, plan: MergePlan, workers: Workers, start: Replica, replicas: Sequence[Replica]
) -> Replica:
    """Add the tasks that merge the replicas, which the groups each trained from ``start``."""
    if len(replicas) == 1:
        return replicas[0]
    accumulates = plan.recipe.compiled.adding[PARTITIONED].any()
    versions = [*replicas, start] if accumulates else replicas
    groups = [replica.group for replica in replicas]
    merged: dict[int, Handle] = {}
    for worker, blocks in _blocks_by_worker(plan.pib, workers, groups).items():
        merged |= _merge_on_worker(graph, plan, worker, blocks, versions)

    home = replicas[0].tables.worker
    sent = [replica.send_tables(graph, home) for replica in versions]
    tables = graph("merge-relations", home, partial(_merge_tables, plan), *sent)
    return Replica(plan.pib, start.group, [merged[block] for block in sorted(merged)], tables)
