"""Which workers have come, have passed their checks, or are lost, found by polling the scheduler.

Dask's own ``worker-ttl`` cannot do this. It goes by the heartbeat and the clock alone, so it
restarts a healthy worker whose task holds the GIL, and every worker after Ctrl-Z. It cannot be set
on a joined cluster, and removes workers that hold other people's data. A ``SchedulerPlugin`` hears
of workers that Dask removes, but not of silent or paused ones, nor of a silent scheduler.
"""

import asyncio
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import psutil

from dtransx.cluster import internals
from dtransx.cluster.checks import check_scheduler
from dtransx.cluster.internals import Survey, Verdict, WorkerFacts
from dtransx.cluster.timeouts import LONG, TICK, NoAnswerError, in_background, within
from dtransx.cluster.worker import ClusterLostError, LostWorker, LostWorkError, Worker
from dtransx.errors import InputError, RunError

if TYPE_CHECKING:
    from distributed import Client

_NANNY_SECONDS = 3
_BEATS = 10  # that a worker must miss to count as silent, as for Dask
_NEARLY_FULL = 0.8  # of the limit: a worker that dies above it was probably killed by the system

Check = Callable[[Worker], str | None]  # raises for a worker that may not join, or gives a warning


class SchedulerLink:
    """Calls to the scheduler, each with a timeout.

    A broken connection is a ``LostWorkError``, and no answer in time a ``ClusterLostError``.
    """

    def __init__(self, client: "Client", wait_seconds: float, *, is_local: bool) -> None:
        self.client, self._is_local = client, is_local
        self.address = internals.scheduler_address(client)
        self.span = uuid.uuid4().hex  # that marks the run's tasks
        # A local scheduler is in this process, so it can only be slow.
        self._timeout = LONG * wait_seconds if is_local else wait_seconds
        self._has_handlers = False
        self._given_up = ""  # why

    def survey(self) -> Survey:
        if not self._has_handlers:
            if not self._is_local:
                self._call(check_scheduler, self.client, self.address)
            self._call(self.client.run_on_scheduler, internals.install_handlers)
            self._has_handlers = True
        found = self._call_handler("dtransx_survey")
        if found is None or self.client.status != "running":
            raise self._disconnected()
        return found

    def dismiss(self, address: str, heard: float, is_used: bool) -> Verdict:
        return self._call_handler("dtransx_dismiss", address=address, heard=heard, is_used=is_used)

    def give_up(self, why: str) -> ClusterLostError:
        """From now on, every call fails at once with this error."""
        self._given_up = why
        return ClusterLostError(why)

    def time_out(self, seconds: float) -> ClusterLostError:
        return self.give_up(f"the scheduler at {self.address} has not answered for {seconds:g} s")

    def _call_handler(self, name: str, **arguments: Any) -> Any:
        call = partial(internals.call_handler, self.client, name, span=self.span, **arguments)
        return self._call(call)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._given_up:
            raise ClusterLostError(self._given_up)
        if self.client.status != "running":  # it is trying to connect again, or has given up
            raise self._disconnected()
        try:
            return within(self._timeout, function, *arguments)
        except NoAnswerError:
            raise self.time_out(self._timeout) from None
        except InputError:
            raise
        except Exception as error:
            if not isinstance(error, OSError) and self.client.status == "running":
                raise
            raise self._disconnected() from error

    def _disconnected(self) -> LostWorkError:
        self._has_handlers = False  # another scheduler may come up at the same address
        return LostWorkError(f"the connection to the scheduler at {self.address} broke")


def _wants_to_run(process: psutil.Process) -> bool:
    """On a crowded machine it gets little time. Only Linux tells each thread's state."""
    states = {process.status()}
    for thread in process.threads() if psutil.LINUX else ():
        with suppress(psutil.NoSuchProcess):
            states.add(psutil.Process(thread.id).status())
    return bool(states & {psutil.STATUS_DISK_SLEEP, psutil.STATUS_RUNNING})


async def _is_working(dask_worker: Any) -> bool:
    """Runs on a silent worker's nanny: does the worker compute, or wait for a disk?"""
    process = psutil.Process(dask_worker.pid)
    before = sum(process.cpu_times()[:2])
    for _ in range(10):
        await asyncio.sleep(0.1)
        if _wants_to_run(process) or sum(process.cpu_times()[:2]) > before + 0.1:
            return True
    return False


@dataclass
class _Tracked:
    worker: Worker
    facts: WorkerFacts  # the latest
    checking: "Future[str | None] | None"  # until its check is over
    refusal: str = ""  # why it may not join
    age: float = 0.0  # this and the next two: seconds for which it has been seen so
    silent: float = 0.0
    paused: float = 0.0
    is_spared: bool = False  # silent, but not the run's to remove


class WorkerTracker:
    """Follows the workers with one of ``names``, or all. Each must pass ``check``, if given."""

    def __init__(
        self, link: SchedulerLink, names: tuple[str, ...], wait_seconds: float, check: Check | None
    ) -> None:
        self._link, self._names, self._wait_seconds, self._check = link, names, wait_seconds, check
        self._tracked: dict[str, _Tracked] = {}  # by address
        self._gone: dict[str, Worker] = {}  # by the keys of the survey's overflows
        self._mute_hosts: set[str] = set()  # where a nanny did not answer in this poll
        self._longest_silence = wait_seconds
        self._polled_at = -float("inf")
        self._progress = 0

        self.everyone: list[Worker] = []  # named or not
        self.is_stranded = False  # a task of the run waits for workers that are gone
        self.stalled = 0.0  # seconds in which nothing ran
        # News, which whoever reads it removes
        self.losses: dict[str, LostWorker] = {}  # by address
        self.refusals: list[str] = []
        self.warnings: list[str] = []

    @property
    def admitted(self) -> list[Worker]:
        """The workers that may be given tasks, by address."""
        return [
            each.worker
            for _, each in sorted(self._tracked.items())
            if not (each.checking or each.refusal or each.is_spared or self._is_stuck(each))
        ]

    @property
    def checks_under_way(self) -> "list[Future[str | None]]":
        tracked = self._tracked.values()
        return [each.checking for each in tracked if each.checking and not each.is_spared]

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._polled_at < TICK

    def poll(self) -> None:
        survey, now = self._link.survey(), time.monotonic()
        # Silence counts only while we listen: it may be the scheduler that was held up.
        passed = min(now - self._polled_at, 4 * TICK)
        self._polled_at = now
        self._mute_hosts.clear()
        self._longest_silence = max(self._wait_seconds, _BEATS * survey["heartbeat"])

        present = survey["workers"]
        self._note_arrivals(present)
        for address, tracked in list(self._tracked.items()):
            used = tracked.facts["used"]
            if address in present and present[address]["server"] == tracked.facts["server"]:
                self._follow(tracked, present[address], passed)
            elif used > _NEARLY_FULL * tracked.worker.memory > 0:
                self._lose(tracked, "died, probably for lack of memory", used)
            else:
                self._lose(tracked, "is gone")
        for key, used in survey["overflows"].items():
            if worker := self._gone.pop(key, None):  # this news may come after the death
                self.losses[worker.address] = LostWorker(worker, "ran out of memory", used)

        is_busy = any(present[each.address]["is_busy"] for each in self.admitted)
        has_moved = survey["progress"] != self._progress
        self._progress = survey["progress"]
        self.stalled = 0 if is_busy or has_moved else self.stalled + passed
        self.is_stranded = survey["is_stranded"]

    def _note_arrivals(self, present: dict[str, WorkerFacts]) -> None:
        self.everyone = []
        for address, facts in sorted(present.items()):
            name = facts["name"]
            worker = Worker(address, facts["host"], facts["threads"], facts["memory"], name=name)
            self.everyone.append(worker)
            is_wanted = not self._names or name in self._names or address in self._names
            if is_wanted and address not in self._tracked:
                checking = in_background(self._check, worker) if self._check else None
                self._tracked[address] = _Tracked(worker, facts, checking)

    def _is_stuck(self, tracked: _Tracked) -> bool:
        return tracked.paused >= self._wait_seconds

    def _lose(self, tracked: _Tracked, how: str, used: int = 0) -> None:
        worker = tracked.worker
        del self._tracked[worker.address]
        if not tracked.refusal:
            self._gone[f"{worker.address} {tracked.facts['pid']}"] = worker
            self.losses[worker.address] = LostWorker(worker, how, used)

    def _follow(self, tracked: _Tracked, facts: WorkerFacts, passed: float) -> None:
        worker, was_stuck = tracked.worker, self._is_stuck(tracked)
        # A worker that has just come has been heard, whatever its last heartbeat.
        is_silent = tracked.age > 0 and facts["last_seen"] == tracked.facts["last_seen"]
        # While a task runs, its end may free the memory.
        is_paused = facts["is_paused"] and not facts["is_busy"]
        tracked.facts = facts
        tracked.age += passed
        tracked.silent = tracked.silent + passed if is_silent else 0
        tracked.paused = tracked.paused + passed if is_paused else 0
        tracked.is_spared &= is_silent
        if tracked.refusal or tracked.is_spared:
            return
        if tracked.silent >= self._longest_silence and not self._is_busy(tracked):
            self._dismiss(tracked)
        elif self._is_stuck(tracked) and not was_stuck:
            loss = LostWorker(worker, "stays paused for memory", facts["used"])
            self.losses[worker.address] = loss
        elif tracked.checking:
            self._follow_check(tracked, tracked.checking)

    def _is_busy(self, tracked: _Tracked) -> bool:
        """A task that holds the GIL, or spilling to a slow disk, also stops the heartbeat."""
        address, host = tracked.worker.address, tracked.worker.host
        if tracked.silent >= LONG * self._longest_silence or host in self._mute_hosts:
            return False
        ask = partial(self._link.client.run, _is_working, workers=[address], nanny=True)
        try:
            return within(_NANNY_SECONDS, ask)[address]
        except NoAnswerError:
            self._mute_hosts.add(host)
        except Exception:  # it has no nanny, or no process
            pass
        return False

    def _dismiss(self, tracked: _Tracked) -> None:
        worker, is_used = tracked.worker, not tracked.checking
        how = f"has been silent for {tracked.silent:.0f} s"
        verdict = self._link.dismiss(worker.address, tracked.facts["last_seen"], is_used)
        if verdict == "removed":
            self._lose(tracked, how)
        elif verdict == "spared":
            tracked.is_spared = True
            self.losses[worker.address] = LostWorker(worker, how, lingers=is_used)
            if not is_used:
                self.warnings.append(f"{worker} {how}. The run goes on without it")

    def _follow_check(self, tracked: _Tracked, checking: "Future[str | None]") -> None:
        worker, longest = tracked.worker, LONG * self._wait_seconds
        if not checking.done():
            if tracked.age < longest:
                return
            tracked.refusal = f"{worker} did not get through its checks within {longest:g} s"
        elif isinstance(error := checking.exception(), InputError):
            tracked.refusal = str(error)
        elif isinstance(error, RunError):  # the client's own trouble, such as a full disk
            raise error
        elif error:
            if tracked.age < self._wait_seconds and self._check:  # it may be dying: we shall see
                tracked.checking = in_background(self._check, worker)
                return
            tracked.refusal = f"{worker} could not be checked: {error!r}"
        elif warning := checking.result():
            self.warnings.append(warning)
        tracked.checking = None
        if tracked.refusal:
            self.refusals.append(tracked.refusal)
