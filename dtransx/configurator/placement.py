"""Which worker runs which node, and where blocks are between steps. Neither affects the result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from dask.utils import format_bytes

from dtransx.cluster.worker import Worker
from dtransx.configurator.capacity import suited
from dtransx.configurator.layout import Layout
from dtransx.configurator.memory import Load, Sizes, least_gpu, least_limit

TASKS_PER_BUCKET = 4  # send, train, return and merge


class Slot(NamedTuple):
    """Enough of a worker to run one node: its GPU, or some of its threads."""

    worker: Worker
    number: int


Slots = tuple[Slot, ...]  # of a group, by node


def is_spread(slots: Slots) -> bool:
    """Whether a group's nodes train side by side. If not, one task takes all their turns."""
    return len(set(slots)) > 1


def tasks_per_tournament(hands: int, slots: Slots) -> int:
    return TASKS_PER_BUCKET * math.comb(hands, 2) * is_spread(slots)


def _load(worker: Worker, groups: Sequence[Slots]) -> Load:
    nodes = [sum(each is worker for each, _ in own) for own in groups]
    tasks = [n if is_spread(own) else min(n, 1) for n, own in zip(nodes, groups, strict=True)]
    return Load(nodes, tasks)


@dataclass(frozen=True)
class Placement:
    """A layout on the workers that are there now."""

    layout: Layout
    sizes: Sizes
    warms_up: bool  # whether the groups first train as one
    slots: tuple[Slots, ...]  # by group

    @classmethod
    def of(
        cls, layout: Layout, sizes: Sizes, warms_up: bool, workers: Sequence[Worker]
    ) -> "Placement":
        taken: dict[int, Slots] = {}
        for device in set(layout.devices):
            groups = layout.groups_on(device)
            threads = max(layout.threads[group] for group in groups)
            slots = [
                Slot(each, n)
                for each in suited(workers, device)
                for n in range(1 if device == "cuda" else max(each.threads // threads, 1))
            ]
            nodes = [layout.pib.nodes[group] for group in groups]
            powers = [layout.powers[group] for group in groups]
            for group, own in zip(groups, place(len(slots), nodes, powers), strict=True):
                taken[group] = tuple(slots[number] for number in own)
        by_group = tuple(taken[group] for group in sorted(taken))
        return cls(layout, sizes, warms_up and len(taken) > 1, by_group)

    @classmethod
    def fitting(
        cls, layout: Layout, sizes: Sizes, warms_up: bool, workers: Sequence[Worker]
    ) -> "Placement":
        """Like ``of``, but without the workers that are too small, while there are others."""
        placement = cls.of(layout, sizes, warms_up, workers)
        others = placement.larger_workers(workers)
        return cls.fitting(layout, sizes, warms_up, others) if others else placement

    def larger_workers(self, workers: Sequence[Worker]) -> list[Worker]:
        """If a worker is too small, the workers without it and its like, should they suffice."""
        if small := self.too_small(spills=True):
            like = [each for each in workers if 0 < each.memory <= small.memory]
        elif small := self.gpu_too_small(keeps=False):
            like = [each for each in workers if each.gpu <= small.gpu]
        else:
            return []
        others = [each for each in workers if each not in like or bool(each.gpu) != bool(small.gpu)]
        return others if suited(others, self.layout.best_device) else []

    @cached_property
    def busy(self) -> list[Worker]:
        return list(dict.fromkeys(worker for own in self.slots for worker, _ in own))

    @property
    def slot_count(self) -> int:
        """How many nodes can train at once."""
        return len({slot for own in self.slots for slot in own})

    @property
    def pooled(self) -> Slots:
        """The slots of the one group that warms up, spread evenly over those of all groups."""
        groups = self.layout.groups_on(self.layout.best_device)
        slots = [slot for group in groups for slot in self.slots[group]]
        (nodes,) = self.layout.pooled().pib.nodes
        return tuple(slots[node * len(slots) // nodes] for node in range(nodes))

    def _layouts(self, worker: Worker) -> Iterator[tuple[Layout, Load]]:
        """Each layout that the run has at some time, and the worker's load in it."""
        yield self.layout, _load(worker, self.slots)
        if self.warms_up:
            yield self.layout.pooled(), _load(worker, [self.pooled])

    def need(self, worker: Worker, spills: bool) -> int:
        """The least memory limit under which the worker can run its nodes."""
        layouts = self._layouts(worker)
        return max(least_limit(self.sizes, *each, worker.threads, spills) for each in layouts)

    def gpu_need(self, worker: Worker, keeps: bool) -> int:
        """Likewise of its GPU, which ``keeps`` the blocks between steps or not."""
        layouts = self._layouts(worker)
        return max(least_gpu(self.sizes, *each, worker.threads, keeps) for each in layouts)

    def gpu_too_small(self, keeps: bool) -> Worker | None:
        short = (each for each in self.busy if 0 < each.gpu < self.gpu_need(each, keeps))
        return min(short, key=lambda each: each.gpu, default=None)

    @property
    def keeps_on_gpu(self) -> bool:
        """Whether blocks can stay on the GPUs between the steps that train them."""
        return not self.spills and self.gpu_too_small(keeps=True) is None

    def too_small(self, spills: bool) -> Worker | None:
        """The smallest of the workers that have less memory than they need."""
        short = (each for each in self.busy if 0 < each.memory < self.need(each, spills))
        return min(short, key=lambda each: each.memory, default=None)

    @property
    def spills(self) -> bool:
        """Whether blocks must spill to disk between the steps that train them."""
        return self.too_small(spills=False) is not None

    def shortfall(self) -> str | None:
        """Why the run cannot fit, if it cannot."""
        if worker := self.too_small(spills=True):
            need, has = map(format_bytes, (self.need(worker, spills=True), worker.memory))
            return f"a worker needs a memory limit of {need}, and has {has}"
        if worker := self.gpu_too_small(keeps=False):
            need, has = map(format_bytes, (self.gpu_need(worker, keeps=False), worker.gpu))
            return f"a GPU needs {need} of memory, and has {has}"
        return None

    def warnings(self, workers: Sequence[Worker]) -> Iterator[str]:
        if idle := [each for each in workers if each not in self.busy]:
            least = min(self.need(each, spills=True) for each in self.busy)
            why = "more nodes or groups would use them"
            if any(0 < each.memory < least for each in idle):
                why = f"a node needs a memory limit of {format_bytes(least)}"
            yield f"{len(idle)} of the {len(workers)} workers will not train; {why}"


def place(slots: int, nodes: Sequence[int], work: Sequence[float]) -> list[list[int]]:
    """Each node's slot, by group. A group's nodes stay together where they can."""
    shares = np.repeat(np.asarray(work, float) / nodes, nodes)
    if len(shares) <= slots:
        chosen = np.arange(len(shares)) * slots // len(shares)
    else:
        middles = (np.cumsum(shares) - shares / 2) / shares.sum()
        # A node on the border of two slots joins its group, which may then take turns in one task.
        centers = np.repeat((np.cumsum(work) - np.divide(work, 2)) / shares.sum(), nodes)
        middles += 1e-9 * (centers - middles)
        chosen = np.minimum((middles * slots).astype(int), slots - 1)
    return [part.tolist() for part in np.split(chosen, np.cumsum(nodes)[:-1])]
