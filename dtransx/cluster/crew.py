"""The workers that a run may use. Every task is submitted, and waited for, through here."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future as Outcome
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import dask

from dtransx.cluster.checks import check_worker, unlinked
from dtransx.cluster.patience import LONG, TICK, in_background, is_done, ticks
from dtransx.cluster.roster import ClusterLostError, Roster, Vet
from dtransx.cluster.worker import Loss, Setback, Worker
from dtransx.errors import InputError

if TYPE_CHECKING:
    from distributed import Client, Future

__all__ = ["Crew", "Setback", "Worker"]


class Crew:
    """No wait of its own goes on without an end.

    ``names`` confines the run to some workers. ``local`` counts those of the run's own cluster,
    which need no checks. Any other needs the same dtransx, and must not make ``vet`` raise.
    """

    def __init__(
        self,
        client: "Client",
        names: tuple[str, ...] = (),
        wait_seconds: float = 30,
        *,
        local: int = 0,
        vet: Vet = lambda _: None,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.client, self.names, self.wait_seconds, self.local = client, names, wait_seconds, local
        self._vet, self._warn = vet, warn
        self._roster = Roster(client, names, wait_seconds, None if local else self._admit)
        self._futures: WeakSet[Future] = WeakSet()
        self._is_assembled = False

    def _admit(self, worker: Worker) -> str | None:
        check_worker(self.client, worker.address, str(worker))
        return self._vet(worker)

    def _look(self) -> None:
        roster = self._roster
        roster.look()
        while roster.warnings:
            self._warn(roster.warnings.pop(0))
        while roster.refusals:
            refusal = roster.refusals.pop(0)
            if not self._is_assembled:
                raise InputError(refusal)
            self._warn(f"{refusal}. The run goes on without it")

    def _await(self, is_enough: Callable[[], bool]) -> None:
        """For up to ``wait_seconds``, and for as long as the checks of those who came take."""
        roster, patience = self._roster, iter(ticks(self.wait_seconds))
        while True:
            try:
                self._look()
            except Setback:
                has_answered = False
            else:
                has_answered = True
                if roster.vetting and not (self._is_assembled and is_enough()):
                    time.sleep(TICK / 10)
                    is_done(roster.vetting[0])
                    continue
                if is_enough():
                    return
            if next(patience, None) is None:
                break
            time.sleep(TICK)
        if not has_answered:
            raise roster.give_up(self.wait_seconds)

    def _absent(self) -> list[str]:
        there = {key for each in self._roster.admitted for key in (each.name, each.address)}
        return [name for name in self.names if name not in there]

    def _has_enough(self) -> bool:
        """The plan counts on each local worker, and elsewhere on the largest. Nannies restart."""
        workers, lost = self._roster.admitted, self._roster.losses.values()
        if len(workers) < max(self.local, 1):
            return False
        largest = max(each.memory or math.inf for each in workers)
        return all(loss.worker.memory <= largest for loss in lost)

    def _assemble(self) -> None:
        roster, seconds = self._roster, self.wait_seconds
        self._await(lambda: self._has_enough() and not self._absent())
        if absent := self._absent():
            names = [each.name for each in roster.everyone if each.address not in roster.losses]
            there = ", ".join(names[:20]) or "none"
            raise InputError(
                f"cluster.worker_names: the scheduler at {roster.address} had no worker named "
                f"{', '.join(absent)} within {seconds:g} s; it has: {there}"
            )
        if not roster.admitted and not roster.losses:
            raise InputError(
                f"the scheduler at {roster.address} had no worker within {seconds:g} s; "
                f"start one with: dask worker {roster.address}"
            )
        self._check_links(InputError)
        self._is_assembled = True

    def _check_links(self, error: type[Exception]) -> None:
        addresses = [each.address for each in self._roster.admitted]
        if self.local or len(addresses) < 2:
            return
        search = in_background(unlinked, self.client, addresses, self.wait_seconds)
        for one, other in self._outcome(search, addresses):
            self._look()
            if not {one, other} & self._roster.losses.keys():
                raise error(
                    f"the worker {one} cannot reach the worker {other}; "
                    "open the workers' ports to each other"
                )

    def workers(self) -> list[Worker]:
        """Those that may be used now, by address. If there is none, it waits for one."""
        if not self._is_assembled:
            self._assemble()
        else:
            self._await(lambda: bool(self._roster.admitted))
        return self._admitted()

    def _admitted(self) -> list[Worker]:
        roster = self._roster
        if not roster.admitted:
            losses = list(roster.losses.values())
            raise ClusterLostError(
                "".join(f"{loss}; " for loss in losses[-1:]) + f"no worker is left, and none came "
                f"to the scheduler at {roster.address} within {self.wait_seconds:g} s"
            )
        return roster.admitted

    @property
    def threads(self) -> int:
        return sum(worker.threads for worker in self.workers())

    def _start(self, start: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        roster = self._roster
        workers = roster.admitted if roster.is_fresh and self._is_assembled else []
        workers = workers or self.workers()
        # Somebody else's cluster may at any time gain a worker that has passed no check.
        if not self.local or len(workers) < len(roster.everyone):
            options["workers"] = [each.address for each in workers]
        with dask.annotate(span={"name": ("dtransx",), "ids": (roster.span,)}):
            return start(*arguments, **options)

    def compute(self, delayed: Sequence[Any]) -> "list[Future]":
        futures = self._start(self.client.compute, list(delayed), optimize_graph=False)
        self._futures.update(futures)
        return futures

    def submit(self, function: Callable[..., Any], *arguments: Any, key: Any) -> "Future":
        future = self._start(self.client.submit, function, *arguments, key=key)
        self._futures.add(future)
        return future

    def _watch(self, needs: Collection[str]) -> None:
        roster = self._roster
        self._look()
        if gone := set(needs) - {each.address for each in roster.admitted}:
            raise Setback(str(roster.losses.get(min(gone), f"the worker {min(gone)} is gone")))
        # Dask would hand a task that took one worker's memory to the next.
        if grave := [loss for loss in roster.losses.values() if loss.used or loss.lingers]:
            raise Setback(str(grave[-1]))
        if roster.is_stranded or not roster.admitted:
            raise Setback("the workers that were to run a task are gone")
        if roster.stalled >= LONG * self.wait_seconds:
            seconds, roster.stalled = roster.stalled, 0
            self._check_links(ClusterLostError)
            raise Setback(f"no task has run for {seconds:.0f} s; can the workers reach each other?")

    def _outcome(
        self,
        outcome: "Outcome[Any]",
        needs: Collection[str],
        futures: "Sequence[Future]" = (),
    ) -> Any:
        while True:
            is_over = is_done(outcome)
            for future in futures:
                if future.status == "error":
                    future.result()
            if is_over:
                return outcome.result()
            self._watch(needs)

    def _wait(self, futures: "Sequence[Future]") -> None:
        from distributed import wait

        with self.client.as_current():
            wait(futures)

    def wait(self, futures: "Sequence[Future]", needs: Collection[str] = ()) -> None:
        """Raises a task's error, or ``Setback`` once a worker that the tasks need is gone."""
        self._outcome(in_background(self._wait, futures), needs, futures)

    def gather(self, futures: "Sequence[Future]", needs: Collection[str] = ()) -> list[Any]:
        return self._outcome(in_background(self.client.gather, list(futures)), needs)

    def abandon(self) -> None:
        """Take back every task. One that is on a thread ends its call."""
        for future in list(self._futures):
            future.release()

    def has_losses(self) -> bool:
        """Since the last ``regroup``."""
        with suppress(Setback, ClusterLostError):
            if self._is_assembled:
                self._look()
        return self._is_assembled and bool(self._roster.losses)

    def regroup(self) -> list[Loss]:
        """After a failure: the workers lost since the last one."""
        self.abandon()
        self._await(self._has_enough)
        self._admitted()
        losses, self._roster.losses = self._roster.losses, {}
        return list(losses.values())
