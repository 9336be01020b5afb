"""Run a stage's tasks on a Dask cluster, or in this process."""

import uuid
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from dtransx.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Call:
    """Hides the arguments from Dask, which would search them for keys and nested tasks."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _attempt(call: _Call) -> Any:
    try:
        return call.function(*call.arguments)
    except InputError as error:
        return error  # raised by the caller; here, the worker would log it with a traceback


@dataclass(frozen=True)
class Tasks:
    client: "Client | None"

    @property
    def threads(self) -> int:
        return max(1, sum(self.client.nthreads().values())) if self.client else 1

    def stream(
        self, name: str, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> Generator[Result, None, None]:
        """The results in the order of the calls. Closing it cancels what has not run."""
        if self.client is None:
            yield from (function(*arguments) for arguments in calls)
            return
        stage = f"{name}-{uuid.uuid4().hex}"
        futures = [
            self.client.submit(_attempt, _Call(function, arguments), key=(stage, number))
            for number, arguments in enumerate(calls)
        ]
        try:
            for future in futures:
                result = future.result()
                # Or Dask would write the task's files again if its worker were lost
                future.release()
                if isinstance(result, InputError):
                    raise result
                yield result
        finally:
            for future in futures:
                future.release()

    def map(
        self, name: str, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> list[Result]:
        return list(self.stream(name, function, calls))
