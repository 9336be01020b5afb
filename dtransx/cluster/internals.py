"""Everything that dtransx uses of distributed beyond its documented interfaces.

pyproject.toml bounds distributed's version for the sake of this module, and
tests/cluster/test_internals.py tries each part. Schedulers import it on their event loop, so it
imports little.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from types import MethodType
from typing import Any, Literal, TypedDict

import dask
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router

from dtransx.cluster.worker import Worker

# The client, and a local cluster


def scheduler_address(client: Any) -> str:
    """Empty once the client is closed."""
    return getattr(client.scheduler, "address", "")


def closed_client_error() -> type[Exception]:
    """What a client raises for a call after it was closed."""
    from distributed.client import ClosedClientError

    return ClosedClientError


def machine_memory() -> int:
    """The bytes of this machine, or of its cgroup."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def call_handler(client: Any, name: str, **arguments: Any) -> Any:
    """Call one of the scheduler's handlers."""
    return client.sync(getattr(client.scheduler, name), **arguments)


def in_span(span: str) -> AbstractContextManager[object]:
    """Mark the tasks made inside as one run's. ``distributed.span`` makes a new id each time."""
    return dask.annotate(span={"name": ("dtransx",), "ids": (span,)})


def silenced(level: int) -> AbstractContextManager[object]:
    """Hide distributed's log lines below that level."""
    from distributed.utils import silence_logging_cmgr

    return silence_logging_cmgr(level)


def is_tls_failure(error: BaseException) -> bool:
    from distributed.comm.core import FatalCommClosedError

    return isinstance(error, FatalCommClosedError)


def worker_options(cluster: Any) -> dict[str, Any]:
    """The arguments of the workers that a local cluster starts from now on. They may be changed."""
    return cluster.new_spec["options"]


def add_worker(cluster: Any, name: str, options: dict[str, Any]) -> None:
    """Give a local cluster a worker that is unlike its others. It starts with them."""
    from distributed import Nanny

    cluster.worker_spec[name] = {"cls": Nanny, "options": options}


# On a worker


def describe(dask_worker: Any) -> Worker:
    memory = dask_worker.memory_manager.memory_limit or 0
    return Worker(dask_worker.address, dask_worker.ip, dask_worker.state.nthreads, memory)


def this_worker() -> Worker | None:
    """The worker that runs the calling task, if this is a task."""
    from distributed import get_worker

    try:
        return describe(get_worker())
    except ValueError:
        return None


def has_preload(module: str) -> bool:
    """Whether the worker that runs the calling task was started with that preload."""
    from distributed import get_worker

    return any(each.name == module for each in get_worker().preloads)


async def reaches_peer(peers: dict[str, str], seconds: float, dask_worker: Any) -> bool:
    """For ``Client.run``: whether the worker can connect to the one that ``peers`` gives it."""
    try:
        await asyncio.wait_for(dask_worker.rpc(peers[dask_worker.address]).echo(), seconds)
    except OSError:
        return False
    return True


# On the scheduler

_RUNNING = ("executing", "long-running", "cancelled", "resumed")  # states of a task on a thread

Verdict = Literal["removed", "spared", "changed"]


class WorkerFacts(TypedDict):
    name: str
    host: str
    threads: int
    memory: int  # its limit in bytes, or 0 for none
    used: int  # bytes
    pid: int
    server: str  # new after a restart, which may keep the address
    last_seen: float  # its last heartbeat, by the scheduler's clock
    is_paused: bool
    is_busy: bool  # with a task on a thread


class Survey(TypedDict):
    """The scheduler's state at one moment, as far as it concerns one run."""

    workers: dict[str, WorkerFacts]  # by address; not those that are starting or closing
    overflows: dict[str, int]  # the bytes at which a nanny killed a worker, by "address pid"
    progress: int  # changes whenever one of the run's tasks changes its state
    heartbeat: float  # seconds from one to the next
    is_stranded: bool  # a task of the run may only run on workers that are gone


def _is_in_span(task: Any, span: str) -> bool:
    return span in (task.annotations or {}).get("span", {}).get("ids", ())


def _progress(scheduler: Any, span: str) -> int:
    own = getattr(scheduler.extensions.get("spans"), "spans", {}).get(span)
    if not own:
        return scheduler.transition_counter  # which other people's tasks move too
    # A span keeps every group of tasks for good, and a run keeps bringing new groups.
    over = [group for group in own.groups if group.name not in scheduler.task_groups]
    own.groups.difference_update(over[1:])  # it cannot do with none
    return hash(frozenset((group.name, *group.states.values()) for group in own.groups))


def _facts(state: Any) -> WorkerFacts:
    task_counts = state.metrics.get("task_counts", {})
    return {
        "name": str(state.name),
        "host": state.host,
        "threads": state.nthreads,
        "memory": state.memory_limit or 0,
        "used": state.metrics.get("memory", 0),
        "pid": state.pid,
        "server": state.server_id,
        "last_seen": state.last_seen,
        "is_paused": state.status.name == "paused",
        "is_busy": any(task_counts.get(name) for name in _RUNNING),
    }


def _survey(scheduler: Any, span: str) -> Survey:
    from distributed.scheduler import heartbeat_interval

    overflows = scheduler.get_events("worker-restart-memory")
    return {
        "workers": {
            address: _facts(state)
            for address, state in scheduler.workers.items()
            if state.status.name in ("running", "paused")
        },
        "overflows": {f"{each['worker']} {each['pid']}": each["rss"] for _, each in overflows},
        "progress": _progress(scheduler, span),
        "heartbeat": heartbeat_interval(len(scheduler.workers)),
        "is_stranded": any(
            _is_in_span(task, span) and not task.worker_restrictions & scheduler.workers.keys()
            for task in scheduler.unrunnable
            if task.worker_restrictions
        ),
    }


async def _restart(scheduler: Any, nanny: str) -> None:
    with suppress(OSError):
        await scheduler.rpc(nanny).restart(reason="dtransx-silence")


async def _dismiss(scheduler: Any, address: str, heard: float, span: str, is_used: bool) -> Verdict:
    """Remove a silent worker, as ``worker-ttl`` would. That also ends all transfers from it.

    It is spared if it has other people's tasks or data, or if the run has never used it.
    """
    state = scheduler.workers.get(address)
    if not state or state.last_seen != heard:  # it spoke while its nanny was being asked
        return "changed"
    tasks = (*state.processing, *state.has_what)
    if not is_used or not all(_is_in_span(task, span) for task in tasks):
        return "spared"
    await scheduler.remove_worker(address, stimulus_id="dtransx-silence", close=not state.nanny)
    if state.nanny:
        scheduler._ongoing_background_tasks.call_soon(_restart, scheduler, state.nanny)
    return "removed"


def install_handlers(dask_scheduler: Any) -> None:
    """Handlers, since the scheduler logs a line for each ``run_on_scheduler``."""
    dask_scheduler.handlers["dtransx_survey"] = MethodType(_survey, dask_scheduler)
    dask_scheduler.handlers["dtransx_dismiss"] = MethodType(_dismiss, dask_scheduler)


# Dask's dashboard


class _DeferredPanels(Router):
    """Stands in front of a server's web application, and builds its pages at the first request."""

    def __init__(self, server: Any, role: str) -> None:
        self._server, self._role = server, role
        self.steps: list[Callable[[], None]] = [self._build]

    def _build(self) -> None:
        server, panels = self._server, import_module(f"distributed.dashboard.{self._role}")
        panels.connect(server.http_application, server.http_server, server)

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> HTTPMessageDelegate:
        application = self._server.http_server.request_callback = self._server.http_application
        while self.steps:
            self.steps.pop(0)()
        return application.find_handler(request, **options)


def defer_panels(server: Any, role: Literal["scheduler", "worker"]) -> None:
    """Give a server started with ``dashboard=False`` its pages, once one is asked for.

    Most runs are never looked at, and loading Bokeh takes a process as long as loading Dask does.
    """
    server.http_server.request_callback = _DeferredPanels(server, role)


def after_panels(server: Any, step: Callable[[], None]) -> None:
    """Call ``step`` once the server has Dask's pages: now, unless they are deferred."""
    if isinstance(router := server.http_server.request_callback, _DeferredPanels):
        router.steps.append(step)
    else:
        step()


def _add_to_menu(application: Any, name: str) -> None:
    """Dask's pages share one list of menu entries, bound into the functions that draw them."""
    with suppress(AttributeError, LookupError):  # the page does without a link to it
        status = application.applications[0].applications["/status"].application
        status.handlers[0]._func.args[1]["pages"].append(name)


def add_page(scheduler: Any, name: str, handler: type, in_menu: bool = True) -> str:
    """Serve a page beside Dask's own, unless it is there, and return its path.

    ``handler`` is a Tornado ``RequestHandler`` that takes the ``scheduler``.
    """
    application = scheduler.http_application
    prefixes = (getattr(each, "prefix", "") for each in application.applications)
    path = f"{next(prefixes, '')}/{name}"
    if name not in application.settings:
        application.add_handlers(".*", [(re.escape(path), handler, {"scheduler": scheduler})])
        application.settings[name] = True
        if in_menu:
            after_panels(scheduler, lambda: _add_to_menu(application, name))
    return path


def metadata(scheduler: Any, key: str) -> dict[str, Any]:
    """What clients have set under that key. Changing it changes the scheduler's own."""
    return scheduler.get_metadata([key], {})


def client_silence(scheduler: Any, client_id: str) -> float | None:
    """The seconds since a client's last heartbeat, or None if it has left."""
    from distributed.metrics import time

    state = scheduler.clients.get(client_id)
    return None if state is None else time() - state.last_seen
