"""Waiting for workers and for tasks, and deciding when a wait is in vain."""

import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

from dtransx.cluster.checks import check_worker
from dtransx.cluster.internals import reaches_peer
from dtransx.cluster.timeouts import LONG, TICK, in_background, is_done, ticks
from dtransx.cluster.tracker import Check, SchedulerLink, WorkerTracker
from dtransx.cluster.worker import ClusterLostError, LostWorker, LostWorkError, Worker
from dtransx.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


class WorkerSupervisor:
    """Keeps watch for a ``DaskExecutor``, whose arguments it takes."""

    def __init__(
        self,
        client: "Client",
        names: tuple[str, ...],
        wait_seconds: float,
        local: int,
        check: Check,
        warn: Callable[[str], None],
        share: tuple[int, int],
    ) -> None:
        self._client, self._names, self._wait_seconds = client, names, wait_seconds
        self._local, self._warn, self._share = local, warn, share
        self._has_begun = False  # once the first workers are there

        def admit(worker: Worker) -> str | None:
            check_worker(client, worker.address, str(worker))
            return check(worker)

        self.link = SchedulerLink(client, wait_seconds, is_local=bool(local))
        self._tracker = WorkerTracker(self.link, names, wait_seconds, None if local else admit)

    def workers(self) -> list[Worker]:
        """The workers that may be used now, by address. If there is none, it waits for one."""
        if self._has_begun:
            self._wait_until(lambda: bool(self._tracker.admitted))
        else:
            self._wait_for_first_workers()
        self._require_a_worker()
        return self._own()

    def _own(self) -> list[Worker]:
        """While workers are missing, two shares may have the same one."""
        admitted, (number, count) = self._tracker.admitted, self._share
        return admitted[number % len(admitted) :: count]

    def restriction(self) -> list[str] | None:
        """The addresses to which new tasks must be confined, if any."""
        tracker = self._tracker
        is_known = self._has_begun and tracker.is_fresh and tracker.admitted
        workers = self._own() if is_known else self.workers()
        # A joined cluster may at any time gain a worker that has passed no check.
        if self._local and len(workers) == len(tracker.everyone):
            return None
        return [each.address for each in workers]

    def raise_if_lost(self, needs: Collection[str]) -> None:
        """Raise ``LostWorkError`` if tasks that need these workers may never end."""
        tracker = self._tracker
        self._poll()
        if gone := set(needs) - {each.address for each in tracker.admitted}:
            address = min(gone)
            raise LostWorkError(str(tracker.losses.get(address, f"the worker {address} is gone")))
        # Dask would hand a task that took one worker's memory to the next.
        if grave := [loss for loss in tracker.losses.values() if loss.used or loss.lingers]:
            raise LostWorkError(str(grave[-1]))
        if tracker.is_stranded or not tracker.admitted:
            raise LostWorkError("the workers that were to run a task are gone")
        if (seconds := tracker.stalled) >= LONG * self._wait_seconds:
            tracker.stalled = 0
            self._check_links(ClusterLostError)
            raise LostWorkError(
                f"no task has run for {seconds:.0f} s; can the workers reach each other?"
            )

    def has_losses(self) -> bool:
        if not self._has_begun:
            return False
        with suppress(LostWorkError, ClusterLostError):
            self._poll()
        return bool(self._tracker.losses)

    def recover(self) -> list[LostWorker]:
        self._wait_until(self._has_enough)
        self._require_a_worker()
        losses = list(self._tracker.losses.values())
        self._tracker.losses.clear()
        return losses

    def _poll(self) -> None:
        tracker = self._tracker
        tracker.poll()
        while tracker.warnings:
            self._warn(tracker.warnings.pop(0))
        while tracker.refusals:
            refusal = tracker.refusals.pop(0)
            if not self._has_begun:
                raise InputError(refusal)
            self._warn(f"{refusal}. The run goes on without it")

    def _wait_until(self, is_enough: Callable[[], bool]) -> None:
        """For up to ``wait_seconds``, and for as long as the checks of new workers take."""
        remaining = iter(ticks(self._wait_seconds))
        while True:
            try:
                self._poll()
            except LostWorkError:
                has_answered = False
            else:
                has_answered = True
                checks = self._tracker.checks_under_way
                if checks and not (self._has_begun and is_enough()):
                    time.sleep(TICK / 10)
                    is_done(checks[0])
                    continue
                if is_enough():
                    return
            if next(remaining, None) is None:
                break
            time.sleep(TICK)
        if not has_answered:
            raise self.link.time_out(self._wait_seconds)

    def _has_enough(self) -> bool:
        """The plan counts on each local worker, and elsewhere on the largest. Nannies restart."""
        workers, losses = self._tracker.admitted, self._tracker.losses.values()
        if len(workers) < max(self._local, 1):
            return False
        largest = max(each.memory or math.inf for each in workers)
        return all(loss.worker.memory <= largest for loss in losses)

    def _absent_names(self) -> list[str]:
        present = {key for each in self._tracker.admitted for key in (each.name, each.address)}
        return [name for name in self._names if name not in present]

    def _wait_for_first_workers(self) -> None:
        tracker, address, seconds = self._tracker, self.link.address, self._wait_seconds
        self._wait_until(lambda: self._has_enough() and not self._absent_names())
        if absent := self._absent_names():
            names = [each.name for each in tracker.everyone if each.address not in tracker.losses]
            present = ", ".join(names[:20]) or "none"
            raise InputError(
                f"cluster.worker_names: the scheduler at {address} had no worker named "
                f"{', '.join(absent)} within {seconds:g} s; it has: {present}"
            )
        if not tracker.admitted and not tracker.losses:
            raise InputError(
                f"the scheduler at {address} had no worker within {seconds:g} s; "
                f"start one with: dask worker {address}"
            )
        self._check_links(InputError)
        self._has_begun = True

    def _require_a_worker(self) -> None:
        if self._tracker.admitted:
            return
        losses = list(self._tracker.losses.values())
        cause = f"{losses[-1]}; " if losses else ""
        raise ClusterLostError(
            f"{cause}no worker is left, and none came to the scheduler at {self.link.address} "
            f"within {self._wait_seconds:g} s"
        )

    def _check_links(self, error: type[Exception]) -> None:
        """Each worker must reach the next in a ring. Dask would keep trying for ever."""
        addresses = [each.address for each in self._tracker.admitted]
        if self._local or len(addresses) < 2:
            return
        peers = dict(zip(addresses, [*addresses[1:], addresses[0]], strict=True))
        asking: Future[dict[str, bool]] = in_background(
            lambda: self._client.run(
                reaches_peer, peers, self._wait_seconds, workers=addresses, on_error="ignore"
            )
        )
        while not is_done(asking):
            self.raise_if_lost(addresses)
        for address, reaches in asking.result().items():
            if reaches:
                continue
            self._poll()
            if not {address, peers[address]} & self._tracker.losses.keys():
                raise error(
                    f"the worker {address} cannot reach the worker {peers[address]}; "
                    "open the workers' ports to each other"
                )
