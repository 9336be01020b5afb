"""The live page, beside Dask's own on the dashboard.

A run posts a small view of itself to the scheduler's metadata, through ``Dashboard``. The other
parts of this module run on the scheduler, which draws the page only while a browser shows it.

Changes are pushed through a WebSocket. A local scheduler closes with its run, so a page that asked
now and then would miss the outcome; and a browser slows the timers of a tab in the background.
"""

import asyncio
import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

from distributed import Client
from tornado.ioloop import PeriodicCallback
from tornado.web import RequestHandler
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from dtransx.cluster import internals
from dtransx.cluster.timeouts import within
from dtransx.monitor.pages import render
from dtransx.store.folder import Folder

PAGE = "dtransx"  # also the key of the runs' views in the scheduler's metadata
_MOUNT_SECONDS, _POST_SECONDS = 30, 5  # timeouts
_PUSH_SECONDS, _LAST_PUSH_SECONDS = 0.5, 1  # between pushes, and the wait for the outcome to leave
_SILENT_SECONDS = 12  # Dask's clients send a heartbeat every 5
_ENDED_RUNS_KEPT = 5


class Dashboard:
    """One run's part of the page. A failed post costs a warning, and never the run."""

    def __init__(self, client: Client, folder: Folder, warn: Callable[[str], None]) -> None:
        self._client, self._warn = client, warn
        self._about = {"name": folder.name, "folder": str(folder), "client": client.id}
        self._key, self._has_failed = uuid.uuid4().hex[:8], False
        path = within(_MOUNT_SECONDS, client.run_on_scheduler, _mount)
        link = within(_MOUNT_SECONDS, lambda: client.dashboard_link)
        # Dask's own link ignores the scheduler's prefix; one that the user configured is right.
        self.link = urljoin(link, path if urlsplit(link).path == "/status" else PAGE)

    def post(self, view: dict[str, Any]) -> None:
        try:
            # As ``Client.set_metadata``, which would wait for ever on a scheduler that is cut off.
            internals.call_handler(
                self._client,
                "set_metadata",
                keys=[PAGE, self._key],
                value=json.dumps(view | self._about | {"posted": time.time()}),
                callback_timeout=0.5 if self._has_failed else _POST_SECONDS,
            )
            if view["ending"]:
                within(_POST_SECONDS, self._client.run_on_scheduler, _push_now)
        except Exception as error:
            if not self._has_failed and not view["ending"]:
                self._warn(f"the dashboard page missed an update, and the run goes on: {error!r}")
            self._has_failed = True


def _mount(dask_scheduler: Any) -> str:
    """Add the page unless it is there, and forget the oldest runs. Returns the page's path."""
    path = internals.add_page(dask_scheduler, PAGE, _Page)
    for name, handler in (("updates", _Updates), ("outcome", _Outcome)):
        internals.add_page(dask_scheduler, f"{PAGE}/{name}", handler, in_menu=False)
    ended = [key for key, run in _runs(dask_scheduler).items() if run["ending"]]
    for key in ended[:-_ENDED_RUNS_KEPT]:
        del internals.metadata(dask_scheduler, PAGE)[key]
    return path


def _runs(scheduler: Any) -> dict[str, dict[str, Any]]:
    """Each run's latest view, the oldest run first."""
    runs = {key: json.loads(view) for key, view in internals.metadata(scheduler, PAGE).items()}
    for run in runs.values():
        if not run["ending"] and internals.client_silence(scheduler, run["client"]) is None:
            run["ending"] = "lost"
    return runs


def _view(scheduler: Any, key: str) -> dict[str, Any]:
    """Of the run that is asked for, or else the latest that goes on, or else the last to end."""
    runs = _runs(scheduler)
    if key not in runs:
        going = [key for key, run in runs.items() if not run["ending"]]
        key = going[-1] if going else max(runs, key=lambda each: runs[each]["posted"], default="")
    return {"runs": runs, "key": key, "run": runs.get(key)}


def _update(scheduler: Any, view: dict[str, Any], is_new: bool) -> dict[str, Any]:
    """A message for the page's script. It also tells that the scheduler is alive."""
    run = view["run"]
    seconds = (internals.client_silence(scheduler, run["client"]) or 0) if run else 0
    return {
        "html": render("live_run.html", **view) if is_new else None,
        "silence": seconds if seconds > _SILENT_SECONDS else 0,
    }


class _Page(RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def get(self) -> None:
        view = _view(self._scheduler, self.get_argument("run", ""))
        self.set_header("Cache-Control", "no-store")
        if self.get_argument("part", None):  # behind a proxy that passes no WebSocket
            self.write(_update(self._scheduler, view, is_new=True))
        else:
            self.write(render("live.html", **view))


_OPEN: set["_Updates | _Outcome"] = set()


class _Updates(WebSocketHandler):
    """One open page. Tornado refuses a page of any other site."""

    def initialize(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self._shown: dict[str, Any] | None = None
        self._timer = PeriodicCallback(self.push, 1000 * _PUSH_SECONDS)

    async def open(self, *_: str, **__: str) -> None:
        _OPEN.add(self)
        self._timer.start()
        await self.push()

    async def push(self) -> None:
        view = _view(self.scheduler, self.get_argument("run", ""))
        is_new, self._shown = view != self._shown, view
        with suppress(WebSocketClosedError):
            await self.write_message(_update(self.scheduler, view, is_new))

    def on_message(self, message: str | bytes) -> None:
        """The page sends none."""

    def on_close(self) -> None:
        _OPEN.discard(self)
        self._timer.stop()


class _Outcome(RequestHandler):
    """Answers once the run has ended. A tab that the browser freezes loses its socket, not this."""

    def initialize(self, scheduler: Any) -> None:
        self.scheduler, self._is_over = scheduler, asyncio.Event()

    async def get(self) -> None:
        _OPEN.add(self)
        await self.push()
        await self._is_over.wait()

    async def push(self) -> None:
        view = _view(self.scheduler, self.get_argument("run", ""))
        if self in _OPEN and view["run"] and view["run"]["ending"]:
            self.set_header("Cache-Control", "no-store")
            sending = self.finish(_update(self.scheduler, view, is_new=True))
            self.on_connection_close()
            with suppress(OSError):
                await sending

    def on_connection_close(self) -> None:
        _OPEN.discard(self)
        self._is_over.set()


async def _push_now(dask_scheduler: Any) -> None:
    """Before the cluster closes. A browser that takes no more data is not waited for."""
    pushes = asyncio.gather(*(page.push() for page in _OPEN if page.scheduler is dask_scheduler))
    await asyncio.wait([pushes], timeout=_LAST_PUSH_SECONDS)
