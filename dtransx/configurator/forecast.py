"""What a run will need of memory, disk and the scheduler, known before it trains."""

from collections.abc import Iterator, Sequence

from dask.utils import format_bytes

from dtransx.cluster.worker import Worker
from dtransx.config.settings import Settings
from dtransx.configurator.costs import GPU_POWER, SECONDS_PER_TASK, Costs
from dtransx.configurator.layout import Layout
from dtransx.configurator.memory import Sizes, disk, network_bytes
from dtransx.configurator.placement import TASKS_PER_BUCKET, Placement, tasks_per_tournament
from dtransx.errors import InputError
from dtransx.grid import DENSE, PARTITIONED, REPLICATED
from dtransx.models.recipes.recipe import Recipe
from dtransx.neural.model import NeuralModel
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.manifest import Manifest

_NOTICEABLE_SECONDS = 0.1  # in a round


def sizes_of(recipe: Recipe, graph: StoredGraph) -> Sizes:
    counts = len(graph.entities), len(graph.relations), graph.count("train")
    row_bytes = {kind: 4 * row.size for kind, row in recipe.compiled.rows.items()}
    rows = row_bytes[PARTITIONED], row_bytes[REPLICATED], row_bytes.get(DENSE, 0)
    network = network_bytes(recipe.compiled.model, *counts)
    return Sizes(*counts, *rows, has_weights=bool(graph.weights), network=network)


class Forecast:
    """For settings that are resolved, on the workers that are there now."""

    def __init__(
        self, settings: Settings, recipe: Recipe, graph: StoredGraph, workers: Sequence[Worker]
    ) -> None:
        self._settings, self._workers, self._model = settings, workers, recipe.compiled.model
        self._sizes = sizes = sizes_of(recipe, graph)
        self._layout = Layout.of(settings, sizes.entities)
        warms_up = settings.merge.warmup_epochs > 0
        self._placement = Placement.fitting(self._layout, sizes, warms_up, workers)
        # The last, the best, and that of the final pass
        checkpoints = 1 + bool(settings.training.validate_every) + graph.has_unasked_validation
        self._disk = disk(sizes, len(settings.groups), self._placement.spills, checkpoints)

    def refuse(self, output: Folder, stated: set[str], so_far: Manifest | None) -> None:
        """Raises if the run cannot fit."""
        sizes, kept = self._sizes, so_far.checkpoints if so_far else set()
        if shortfall := self._placement.shortfall():
            limit = "cluster.memory_limit (on a cluster of your own, --memory-limit)"
            fixed = sorted(key for key in stated if key.endswith((".hands", ".blocks")))
            other = f"raise or omit {fixed[0]}" if fixed else "lower model.dim"
            if kept:
                other = "start anew, which chooses more groups.N.hands"
            if isinstance(self._model, NeuralModel) and self._model.encoder:
                other = "lower model.dim, since each group's one node holds the table and the graph"
            first = (
                f"raise {limit}" if self._placement.too_small(spills=True) else "use larger GPUs"
            )
            raise InputError(f"the run does not fit: {shortfall}; {first}, or {other}")
        need = self._disk - len(kept) * sizes.model
        if (free := output.free_bytes()) is not None and free < need:
            raise InputError(
                f"output: training needs {format_bytes(need)} more in {output}, which has "
                f"{format_bytes(free)} free; make room, choose another output, or lower model.dim"
            )

    def _round_seconds(self) -> tuple[float, float]:
        """Of scheduling a round, and of training it."""
        layout, training = self._layout, self._settings.training
        epochs = training.epochs_per_round
        tasks = sum(map(tasks_per_tournament, layout.hands, self._placement.slots))
        tasks *= epochs // training.epochs_per_tournament
        if len(layout.hands) > 1:
            tasks += layout.grid.count + TASKS_PER_BUCKET * len(layout.hands)
        width = GPU_POWER if self._settings.needs_gpu else max(layout.threads)
        cores = self._placement.slot_count * width
        return tasks * SECONDS_PER_TASK, Costs(self._settings, self._sizes).work * epochs / cores

    def warnings(self) -> Iterator[str]:
        yield from self._placement.warnings(self._workers)
        scheduling, training = self._round_seconds()
        if scheduling > max(training, _NOTICEABLE_SECONDS):
            yield (
                f"scheduling will cost more than training (about {scheduling:.2g} s a round, "
                f"against {training:.2g} s); use fewer nodes or groups, or a higher "
                "training.epochs_per_round and training.epochs_per_tournament"
            )

    def spill_notice(self) -> str | None:
        """Where blocks go between steps, if they cannot stay where they are trained."""
        if (worker := self._placement.too_small(spills=False)) is None:
            if (worker := self._placement.gpu_too_small(keeps=True)) is None:
                return None
            return (
                "blocks will return to the host's memory between steps; a GPU with "
                f"{format_bytes(self._placement.gpu_need(worker, keeps=True))} would keep them"
            )
        return (
            "blocks will spill to disk between steps; a memory limit of "
            f"{format_bytes(self._placement.need(worker, spills=False))} would keep them in memory"
        )

    def describe(self) -> Iterator[str]:
        """The lines that ``check`` prints."""
        layout, sizes, placement = self._layout, self._sizes, self._placement
        yield f"layout: {layout.grid.count} blocks of {layout.grid.block_rows:,} entities"
        for group, power in enumerate(layout.powers):
            on_gpu, share = layout.devices[group] == "cuda", power / sum(layout.powers)
            each = "1 (nodes x GPUs)" if on_gpu else f"{layout.threads[group]} (nodes x threads)"
            yield (
                f"  group {group}: {layout.pib.nodes[group]} x {each}, {layout.hands[group]} "
                f"hands, {share:.0%} of the triples"
            )
        yield (
            f"memory, with optimizer state: {format_bytes(sizes.entity_table)} of entities in "
            f"each group, and {format_bytes(sizes.relation_table)} of relations in each node"
        )
        if sizes.dense_row:
            yield f"  and {format_bytes(sizes.dense_row)} of dense parameters in each node"
        worker = max(placement.busy, key=lambda each: placement.need(each, placement.spills))
        need, limit = placement.need(worker, placement.spills), worker.memory
        has = format_bytes(limit) if limit else "none"
        yield f"  the busiest worker needs a limit of {format_bytes(need)}, and has {has}"
        if gpus := [each for each in placement.busy if each.gpu]:
            keeps = placement.keeps_on_gpu
            worker = max(gpus, key=lambda each: placement.gpu_need(each, keeps))
            need, has = placement.gpu_need(worker, keeps), format_bytes(worker.gpu)
            yield f"  the busiest GPU needs {format_bytes(need)}, and has {has}"
        if notice := self.spill_notice():
            yield f"  {notice}"
        yield f"disk: up to {format_bytes(self._disk)} in training, beside the stored graph"
