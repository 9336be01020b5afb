"""Calling a function on handles: as a Dask task, or at once inside another task.

The trainer is written against this one interface, so how finely it is cut into tasks cannot change
what it computes.
"""

import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import dask

from dtransx.cluster.crew import Crew
from dtransx.cluster.names import unique

if TYPE_CHECKING:
    from distributed import Future


@dataclass(eq=False)
class Handle:
    value: Any  # a Dask delayed or future; the result itself inside a task
    worker: str | None = None  # where it is meant to be
    holds: int = 0  # blocks, if it holds nothing else


class Call(Protocol):
    def __call__(
        self,
        name: str,
        worker: str | None,
        function: Callable[..., Any],
        *handles: Handle,
        holds: int = 0,
    ) -> Handle: ...


def at_once(
    name: str, worker: str | None, function: Callable[..., Any], *handles: Handle, holds: int = 0
) -> Handle:
    return Handle(function(*(handle.value for handle in handles)), worker, holds)


class Graph:
    """Collects calls as ``dask.delayed`` tasks. Another worker takes over if the named one dies."""

    def __init__(self) -> None:
        self.tasks = 0
        self._token = uuid.uuid4().hex

    def __call__(
        self,
        name: str,
        worker: str | None,
        function: Callable[..., Any],
        *handles: Handle,
        holds: int = 0,
    ) -> Handle:
        self.tasks += 1
        key = (unique(name, self._token), self.tasks)
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with dask.annotate(**place):
            task = dask.delayed(function, name=name, traverse=False)
            return Handle(task(*(h.value for h in handles), dask_key_name=key), worker, holds)


def submit(crew: Crew, handles: Iterable[Handle]) -> "list[Future]":
    """Start computing the handles, which then hold futures that later graphs can build on."""
    from distributed import Future

    waiting = [each for each in dict.fromkeys(handles) if not isinstance(each.value, Future)]
    futures = crew.compute([each.value for each in waiting])
    for handle, future in zip(waiting, futures, strict=True):
        handle.value = future
    return futures
