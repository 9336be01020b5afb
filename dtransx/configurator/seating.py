"""Which worker runs which node, and where blocks are between steps. Neither affects the result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from dask.utils import format_bytes

from dtransx.cluster.capacity import place
from dtransx.cluster.crew import Worker
from dtransx.configurator.layout import Layout
from dtransx.configurator.memory import Sizes, least_limit

Seats = tuple[tuple[Worker, int], ...]  # by node: a worker, and one of its seats

TASKS_PER_MEETING = 4  # lend, train, return and merge


def is_spread(seats: Seats) -> bool:
    """Whether a group's nodes train side by side. If not, one task takes all their turns."""
    return len(set(seats)) > 1


def tasks_per_epoch(hands: int, seats: Seats) -> int:
    return TASKS_PER_MEETING * math.comb(hands, 2) * is_spread(seats)


@dataclass(frozen=True)
class Seating:
    layout: Layout
    sizes: Sizes
    warms_up: bool  # whether the groups first train as one
    seats: tuple[Seats, ...]  # by group

    @classmethod
    def of(
        cls, layout: Layout, sizes: Sizes, warms_up: bool, workers: Sequence[Worker]
    ) -> "Seating":
        threads = max(layout.threads)
        seats = [(each, n) for each in workers for n in range(max(each.threads // threads, 1))]
        chosen = place(len(seats), layout.pib.nodes, layout.powers)
        taken = tuple(tuple(seats[number] for number in own) for own in chosen)
        return cls(layout, sizes, warms_up and len(taken) > 1, taken)

    @classmethod
    def fitting(
        cls, layout: Layout, sizes: Sizes, warms_up: bool, workers: Sequence[Worker]
    ) -> "Seating":
        """Like ``of``, but without the workers that are too small, while there are others."""
        seating = cls.of(layout, sizes, warms_up, workers)
        if (small := seating.too_small(rests=True)) is not None:
            others = [each for each in workers if not 0 < each.memory <= small.memory]
            if others:
                return cls.fitting(layout, sizes, warms_up, others)
        return seating

    @cached_property
    def busy(self) -> list[Worker]:
        return list(dict.fromkeys(worker for own in self.seats for worker, _ in own))

    def need(self, worker: Worker, rests: bool) -> int:
        """The least memory limit under which the worker can run its nodes."""
        nodes = [sum(each is worker for each, _ in own) for own in self.seats]
        ways = [(self.layout, nodes)] + [(self.layout.pooled(), [sum(nodes)])] * self.warms_up
        return max(least_limit(self.sizes, *way, worker.threads, rests) for way in ways)

    def too_small(self, rests: bool) -> Worker | None:
        short = (each for each in self.busy if 0 < each.memory < self.need(each, rests))
        return min(short, key=lambda each: each.memory, default=None)

    @property
    def rests(self) -> bool:
        """Whether blocks must rest in the store between the steps that train them."""
        return self.too_small(rests=False) is not None

    def shortfall(self) -> str | None:
        """Why the run cannot fit, if it cannot."""
        if (worker := self.too_small(rests=True)) is None:
            return None
        return (
            f"a worker needs a memory limit of {format_bytes(self.need(worker, rests=True))}, "
            f"and has {format_bytes(worker.memory)}"
        )

    def warnings(self, workers: Sequence[Worker]) -> Iterator[str]:
        if idle := [each for each in workers if each not in self.busy]:
            least = min(self.need(each, rests=True) for each in self.busy)
            why = "more nodes or groups would use them"
            if any(0 < each.memory < least for each in idle):
                why = f"a node needs a memory limit of {format_bytes(least)}"
            yield f"{len(idle)} of the {len(workers)} workers will not train; {why}"
