"""The tasks that load a model, from its start values or a checkpoint, and that save it."""

from collections.abc import Sequence

import numpy as np

from dtransx.cluster.memory import release_memory
from dtransx.grid import PARTITIONED, Column, Grid
from dtransx.kernels.streams import stream
from dtransx.models.recipes.recipe import Recipe
from dtransx.models.recipes.user_files import pointing_into
from dtransx.neural.model import NeuralModel
from dtransx.shards.blocks import Source, SpilledBlock, UnreadBlock, map_blocks, on_host
from dtransx.shards.replica import Payload, received_blocks
from dtransx.store.checkpoint import CheckpointWriter, Digests, TableGroup
from dtransx.store.graph import StoredGraph
from dtransx.trainer.plan import TrainingPlan
from dtransx.update.given import GivenVectors
from dtransx.update.origin import Origin
from dtransx.update.start_values import copy_kept_rows, fill_new_entities

ENCODED = "encoded"  # the vectors that an encoder computes, which training never reads back


def table_groups(plan: TrainingPlan) -> dict[str, TableGroup]:
    """By kind, the tables that a checkpoint has."""
    groups, model = {}, plan.recipe.compiled.model
    if isinstance(model, NeuralModel) and model.encoder:  # first, since users want these vectors
        column = Column(model.entities.name, 0, model.entities.shape)
        names = frozenset([column.name])
        groups[ENCODED] = TableGroup(plan.layout.grid, (column,), names, PARTITIONED)
    for kind, row in plan.recipe.compiled.rows.items():
        parameters = frozenset(column.name for column in row.parameters())
        groups[kind] = TableGroup(plan.grid(kind), tuple(row.columns()), parameters)
    return groups


def start_rows(
    recipe: Recipe,
    graph: StoredGraph,
    seed: int,
    origin: Origin | GivenVectors | None,
    kind: str,
    grid: Grid,
    block: int,
) -> np.ndarray:
    """A block's start values: drawn at random, or in an update taken from the origin.

    With its first four arguments given, this is a ``Source``.
    """
    compiled, span = recipe.compiled, grid.span(block)
    row, rng = compiled.rows[kind], np.random.default_rng(stream(seed, "start", kind, block))
    with pointing_into(*compiled.sources):
        rows = row.start(rng, grid.size(block))
        if origin and kind == PARTITIONED:
            fill_new_entities(graph, span, rows[:, : row.width])
        compiled.restore[kind](rows, np.arange(len(rows)))
    if origin:  # after the constraints, so that these rows keep their bits
        copy_kept_rows(graph, origin, row, span, rows)
    return rows


def load_shard(plan: TrainingPlan, source: Source, blocks: Sequence[int]) -> Payload:
    """Where blocks spill to disk, none is read until a step needs it."""
    unread = {block: UnreadBlock(source, plan.layout.grid, block) for block in blocks}
    if plan.spill_folder:
        return Payload(dict(unread))
    rows = map_blocks(lambda block: unread[block].read(), blocks, min(plan.layout.threads))
    return Payload(dict(zip(blocks, rows, strict=True)))


def load_tables(plan: TrainingPlan, source: Source) -> Payload:
    return Payload(tables={kind: source(kind, plan.grid(kind), 0) for kind in plan.whole_kinds})


def save_blocks(
    plan: TrainingPlan, writer: CheckpointWriter, sources: dict[int, int], *payloads: Payload
) -> Digests:
    blocks = received_blocks(sources, payloads)

    def save(block: int) -> Digests:
        return writer.write(PARTITIONED, block, on_host(blocks[block]))

    parts = map_blocks(save, blocks, min(plan.layout.threads))
    if plan.spill_folder:
        release_memory()
    return {key: digest for part in parts for key, digest in part.items()}


def save_tables(writer: CheckpointWriter, payload: Payload) -> Digests:
    digests: Digests = {}
    for kind, table in payload.tables.items():
        digests |= writer.write(kind, 0, np.asarray(table))
    return digests


def save_encoded(
    plan: TrainingPlan,
    writer: CheckpointWriter,
    sources: dict[int, int],
    tables: Payload,
    *payloads: Payload,
) -> Digests:
    from dtransx.trainer.neural_trainer import encoded  # it imports PyTorch

    blocks, layouts = received_blocks(sources, payloads), plan.recipe.compiled.rows
    rows = {
        kind: layouts[kind].without_state(np.asarray(own)) for kind, own in tables.tables.items()
    }
    features = (layouts[PARTITIONED].without_state(on_host(blocks[at])) for at in sorted(blocks))
    vectors = encoded(plan, rows | {PARTITIONED: np.concatenate(list(features))})
    parts = (writer.write(ENCODED, at, vectors[plan.layout.grid.span(at)]) for at in blocks)
    return {key: digest for part in parts for key, digest in part.items()}


def spilled_files(sources: dict[int, int], *payloads: Payload) -> list[str]:
    blocks = received_blocks(sources, payloads).values()
    return [block.name for block in blocks if isinstance(block, SpilledBlock)]
