"""The client's side of training: it holds handles, and never a table."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

from dtransx.cluster.executor import Executor, Handle, TaskGraph
from dtransx.configurator.placement import Placement, Slots, is_spread, tasks_per_tournament
from dtransx.merger.reduce import MergePlan, merge_groups
from dtransx.shards.blocks import CheckpointSource, Source
from dtransx.shards.replica import Replica, StepStats, stats_of
from dtransx.store.checkpoint import Checkpoint, CheckpointWriter
from dtransx.store.folder import Folder
from dtransx.trainer import load_save
from dtransx.trainer.node import Step, compile_ahead, reusable_bucket
from dtransx.trainer.periods import Periods
from dtransx.trainer.plan import TrainingPlan
from dtransx.trainer.tournament import (
    steps_between,
    steps_per_tournament,
    train_steps,
    train_steps_in_one_task,
)

_MOST_TASKS = 20_000  # that the scheduler is given at once


@dataclass(frozen=True)
class _Round:
    """The groups that train apart until the next merge. In the warm-up there is one."""

    plan: TrainingPlan
    slots: dict[int, Slots]  # by group
    replicas: list[Replica]


class Trainer:
    """Call ``load`` or ``resume``, then ``train`` for one window after another, then ``save``.

    Time is counted in epochs, and a step is a fraction of a tournament's. A *window* is the steps
    that go to Dask as one graph. Loading starts anew, with no history for Dask to replay.
    """

    def __init__(self, executor: Executor, plan: TrainingPlan) -> None:
        self._executor, self._plan = executor, plan
        self._groups = plan.weights.groups
        self._tables = load_save.table_groups(plan)
        self._spill_folder = plan.shares.folder / "spilled"
        self._compiled_on: set[tuple[str, str]] = set()  # workers, each with a device
        self._round: _Round | None = None
        self._buckets: dict[int, Handle] = {}  # the reusable ones, by group
        self.tasks = 0  # in the last window

    def load(self, source: Source, placement: Placement) -> None:
        """Each node of the first group loads its shard. The other groups start from those."""
        plan = self._plan = replace(
            self._plan,
            spill_folder=self._spill_folder if placement.spills else None,
            keeps_on_gpu=placement.keeps_on_gpu,
        )
        self._placement = placement
        self._needs = {worker.address for worker in placement.busy}
        self._workers = [[slot.worker.address for slot in own] for own in placement.slots]
        self._compile()
        self._remove_spilled(keep=set())
        self._buckets = {}

        graph, group = TaskGraph(), self._groups[0]
        workers, blocks = self._workers[group], []
        for rank, shard in enumerate(plan.layout.pib.shards(group)):
            load = partial(load_save.load_shard, plan, source, shard)
            handle = graph(f"load-node{rank}", workers[rank], load, holds=len(shard))
            blocks += [handle] * len(shard)
        tables = graph("load-relations", workers[0], partial(load_save.load_tables, plan, source))
        self._model = Replica(plan.layout.pib, group, blocks, tables)
        self._executor.start(self._model.handles)

    def resume(self, checkpoint: Checkpoint, placement: Placement) -> None:
        self.load(CheckpointSource(checkpoint, self._tables), placement)

    def set_decay(self, decay: Sequence[int] | None) -> None:
        """For the rounds that have yet to begin; see ``RateSchedule``."""
        self._plan = replace(self._plan, rates=replace(self._plan.rates, decay=decay))

    def window_limits(self, now: Fraction, periods: Periods) -> tuple[Fraction, Fraction]:
        """The shortest window that keeps all nodes busy, and the longest that may be submitted."""
        current = self._round or self._begin_round(math.floor(now))
        plan, slots, hands = current.plan, current.slots, current.plan.layout.hands
        epochs = periods.around(now, plan.epochs_per_tournament)
        tasks = sum(tasks_per_tournament(hands[group], own) for group, own in slots.items())
        longest = Fraction(len(epochs) * _MOST_TASKS, max(tasks, 1))
        if plan.spill_folder:  # files stay until a window ends, so it may write each replica once
            if len(self._groups) > 1:
                longest = min(longest, periods.around(now, plan.epochs_per_round).stop - now)
            for group, own in slots.items():
                if is_spread(own):
                    longest = min(
                        longest, Fraction(len(epochs), hands[group] - 1), epochs.stop - now
                    )
        step = Fraction(len(epochs), max(steps_per_tournament(plan, group) for group in slots))
        if len(slots) == 1:
            return step, longest
        # Groups take their steps at different times, so they are interrupted only where they must.
        steps = max(min(longest, Fraction(plan.epochs_per_round)) // step, 1)
        return steps * step, longest

    def train(self, start: Fraction, stop: Fraction, periods: Periods) -> list[StepStats]:
        """Submit a window, with a merge after each round that ends in it, and wait for it."""
        graph, plan, length = TaskGraph(), self._plan, self._plan.epochs_per_round
        merging = MergePlan(plan.recipe, plan.weights, plan.layout.pib, plan.spill_folder)
        stats: list[Handle] = []
        while start < stop:
            current = self._round or self._begin_round(math.floor(start))
            round_end: Fraction | int = stop  # a lone group needs no rounds
            if len(self._groups) > 1:
                round_end = periods.around(start, length).stop
            reached = Fraction(min(stop, round_end))
            stats += self._advance(graph, current, start, reached, periods)
            if reached == round_end or len(current.replicas) == 1:
                self._model = merge_groups(
                    graph, merging, self._workers, self._model, current.replicas
                )
            self._round = None if reached == round_end else current
            start = reached
        return self._finish_window(graph, stats)

    def save(self, folder: Folder) -> Callable[[dict[str, Any]], Checkpoint]:
        """Write and release the model. Call the result with the training state to complete it."""
        assert not self._round or len(self._round.replicas) == 1, "the groups have yet to merge"
        writer, graph, model = CheckpointWriter(folder, self._tables), TaskGraph(), self._model
        writer.begin()
        save_tables = partial(load_save.save_tables, writer)
        handles = [graph("save-relations", model.tables.worker, save_tables, model.tables)]
        save_blocks = partial(load_save.save_blocks, self._plan, writer)
        handles += _on_each_worker(graph, model, "save-entities", save_blocks)
        if load_save.ENCODED in self._tables:
            worker = model.tables.worker
            sent = model.send_blocks(graph, range(len(model.blocks)), worker)
            encode = partial(load_save.save_encoded, self._plan, writer, sent.sources)
            handles.append(graph("encode-entities", worker, encode, model.tables, *sent.handles))
        digests = {key: value for part in self._compute(handles, []) for key, value in part.items()}
        self._executor.cancel_all()
        self._round, self._buckets = None, {}
        self._remove_spilled(keep=set())
        return partial(writer.finish, digests)

    def _compute(self, wanted: list[Handle], kept: list[Handle]) -> list[Any]:
        """The values of ``wanted``, once ``kept`` is ready on the workers too."""
        self._executor.start([*wanted, *kept])
        futures = [handle.value for handle in dict.fromkeys([*wanted, *kept])]
        self._executor.wait(futures, self._needs)
        return self._executor.gather([handle.value for handle in wanted], self._needs)

    def _compile(self) -> None:
        """Compile the kernels on the workers that have not done so."""
        by_group = zip(self._workers, self._plan.layout.devices, strict=True)
        cold = {(worker, device) for own, device in by_group for worker in own} - self._compiled_on
        graph, task = TaskGraph(), partial(compile_ahead, self._plan)
        self._compute([], [graph("compile", worker, partial(task, on)) for worker, on in cold])
        self._compiled_on |= cold

    def _begin_round(self, epoch: int) -> _Round:
        plan, model = self._plan, self._model
        slots = {group: self._placement.slots[group] for group in self._groups}
        if len(slots) > 1 and epoch < plan.warmup_epochs:
            plan, slots = plan.pooled(), {0: self._placement.pooled}
        replicas = [Replica(plan.layout.pib, group, model.blocks, model.tables) for group in slots]
        return _Round(plan, slots, replicas)

    def _advance(
        self, graph: TaskGraph, current: _Round, start: Fraction, stop: Fraction, periods: Periods
    ) -> list[Handle]:
        """Add the groups' steps to the graph. Returns their statistics, by worker."""
        trained: dict[str | None, list[Handle]] = {}
        for replica in current.replicas:
            plan, slots = current.plan, current.slots[replica.group]
            if steps := list(steps_between(plan, replica.group, start, stop, periods)):
                workers = [slot.worker.address for slot in slots]
                if is_spread(slots):
                    train_steps(graph, plan, replica, steps, workers)
                else:
                    bucket = self._reusable_bucket(graph, plan, steps[0], workers[0])
                    train_steps_in_one_task(graph, plan, replica, steps, workers[0], bucket)
                trained.setdefault(replica.tables.worker, []).append(replica.tables)
        return [graph("step-stats", worker, stats_of, *own) for worker, own in trained.items()]

    def _reusable_bucket(
        self, graph: TaskGraph, plan: TrainingPlan, step: Step, worker: str
    ) -> Handle | None:
        """A lone node's one bucket stays on its worker, unless memory is short.

        The warm-up's does not: the forecast has no memory for it beside the groups' own.
        """
        assignment = step.assignments[0]
        if plan.spill_folder or assignment.steps > 1 or plan.shares.pooled:
            return None
        group = assignment.group
        if group not in self._buckets:
            make = partial(reusable_bucket, plan, assignment)
            self._buckets[group] = graph(f"bucket-group{group}", worker, make)
        return self._buckets[group]

    def _finish_window(self, graph: TaskGraph, stats: list[Handle]) -> list[StepStats]:
        """Run the graph, and keep on the workers and on disk only what the next window needs."""
        replicas = [self._model, *(self._round.replicas if self._round else ())]
        kept = [*self._buckets.values(), *(handle for each in replicas for handle in each.handles)]
        listings: list[Handle] = []
        if self._plan.spill_folder:
            for replica in replicas:
                listings += _on_each_worker(graph, replica, "list-files", load_save.spilled_files)
        found = self._compute([*stats, *listings], kept)
        if self._plan.spill_folder:
            self._remove_spilled(keep={name for names in found[len(stats) :] for name in names})
        self.tasks = graph.tasks
        return [each for own in found[: len(stats)] for each in own]

    def _remove_spilled(self, keep: set[str]) -> None:
        self._spill_folder.remove_many(sorted(set(self._spill_folder.names()) - keep))


def _on_each_worker(
    graph: TaskGraph, replica: Replica, name: str, function: Callable[..., Any]
) -> Iterator[Handle]:
    """Call ``function(sources, *payloads)`` on each worker, for the blocks that it has."""
    held: dict[str | None, list[int]] = {}
    for block, handle in enumerate(replica.blocks):
        held.setdefault(handle.worker, []).append(block)
    for worker, blocks in held.items():
        transfer = replica.send_blocks(graph, blocks, worker)
        yield graph(name, worker, partial(function, transfer.sources), *transfer.handles)
