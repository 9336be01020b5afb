"""Dask's own dashboard pages, built at the first request. Most runs are never looked at, and
loading Bokeh takes each process as long as loading Dask does."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router


class _Deferred(Router):
    """Stands in front of a server's web application."""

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


def defer_panels(server: Any, role: str) -> None:
    """For a ``scheduler`` or a ``worker`` that was started with ``dashboard=False``."""
    server.http_server.request_callback = _Deferred(server, role)


def after_panels(server: Any, step: Callable[[], None]) -> None:
    """Now, unless they are deferred."""
    if isinstance(router := server.http_server.request_callback, _Deferred):
        router.steps.append(step)
    else:
        step()
