"""What a run asks of the scheduler and the nannies. It runs there, on Dask's own state."""

import asyncio
from contextlib import suppress
from types import MethodType
from typing import Any

_RUNNING = ("executing", "long-running", "cancelled", "resumed")  # states of a task on a thread


def _is_of(task: Any, span: str) -> bool:
    return span in (task.annotations or {}).get("span", {}).get("ids", ())


def _forget(scheduler: Any, groups: set[Any]) -> None:
    """A span keeps every group of tasks for good, and each window of a run brings new groups."""
    over = [group for group in groups if group.name not in scheduler.task_groups]
    groups.difference_update(over[1:])  # it cannot do with none


def _survey(scheduler: Any, span: str) -> dict[str, Any]:
    from distributed.scheduler import heartbeat_interval

    progress = scheduler.transition_counter  # which other people's tasks move too
    if own := getattr(scheduler.extensions.get("spans"), "spans", {}).get(span):
        _forget(scheduler, own.groups)
        progress = hash(frozenset((each.name, *each.states.values()) for each in own.groups))
    workers = {}
    for address, state in scheduler.workers.items():
        workers[address] = each = state.identity()
        metrics = each.pop("metrics")
        each["pid"], each["server"] = state.pid, state.server_id  # a restart may keep the address
        each["used"] = metrics.get("memory", 0)
        each["busy"] = any(metrics.get("task_counts", {}).get(name) for name in _RUNNING)
    overflows = scheduler.get_events("worker-restart-memory")
    return {
        "workers": workers,
        "overflows": {f"{each['worker']} {each['pid']}": each["rss"] for _, each in overflows},
        "progress": progress,
        "beat": heartbeat_interval(len(workers)),
        "stranded": any(
            _is_of(task, span) and not (task.worker_restrictions or set()) & workers.keys()
            for task in scheduler.unrunnable
            if task.worker_restrictions
        ),
    }


async def _restart(scheduler: Any, nanny: str) -> None:
    with suppress(OSError):
        await scheduler.rpc(nanny).restart(reason="dtransx-silence")


async def _dismiss(scheduler: Any, address: str, heard: float, span: str, is_used: bool) -> str:
    """What Dask does after its ``worker-ttl``. It also ends the others' transfers from there.

    A worker is spared if it has other people's tasks or data, or if the run has never used it.
    """
    state = scheduler.workers.get(address)
    if not state or state.last_seen != heard:  # it spoke while its nanny was being asked
        return "changed"
    if not is_used or not all(_is_of(task, span) for task in (*state.processing, *state.has_what)):
        return "spared"
    await scheduler.remove_worker(address, stimulus_id="dtransx-silence", close=not state.nanny)
    if state.nanny:
        scheduler._ongoing_background_tasks.call_soon(_restart, scheduler, state.nanny)
    return "removed"


def install(dask_scheduler: Any) -> None:
    """As handlers, since the scheduler logs a line for each ``run_on_scheduler``."""
    dask_scheduler.handlers["dtransx_survey"] = MethodType(_survey, dask_scheduler)
    dask_scheduler.handlers["dtransx_dismiss"] = MethodType(_dismiss, dask_scheduler)


def _wants_to_run(process: Any) -> bool:
    """On a crowded machine it gets little time. Only Linux tells each thread's state."""
    import psutil

    states = {process.status()}
    for thread in process.threads() if psutil.LINUX else ():
        with suppress(psutil.NoSuchProcess):
            states.add(psutil.Process(thread.id).status())
    return bool(states & {psutil.STATUS_DISK_SLEEP, psutil.STATUS_RUNNING})


async def is_working(dask_worker: Any) -> bool:
    """Asked of a silent worker's nanny: does the process compute, or wait for a disk?"""
    import psutil

    process = psutil.Process(dask_worker.pid)
    before = sum(process.cpu_times()[:2])
    for _ in range(10):
        await asyncio.sleep(0.1)
        if _wants_to_run(process) or sum(process.cpu_times()[:2]) > before + 0.1:
            return True
    return False
