"""Run a stage's tasks on a Dask cluster, or in this process."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from dtransx.cluster.allowance import task_allowance
from dtransx.cluster.crew import Crew
from dtransx.cluster.names import unique
from dtransx.cluster.turns import in_turn
from dtransx.errors import InputError
from dtransx.triples.sizes import Sizes

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Call:
    """Hides the arguments from Dask, which would search them for keys and nested tasks."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _is_delayed(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def _attempt(call: _Call, *computed: Any) -> Any:
    try:
        with in_turn():
            return call.function(*call.arguments, *computed)
    except InputError as error:
        return error  # raised by the caller; here, the worker would log it with a traceback


@dataclass(frozen=True)
class Tasks:
    crew: Crew | None

    @property
    def threads(self) -> int:
        return self.crew.threads if self.crew else 1

    @property
    def sizes(self) -> Sizes:
        return Sizes(task_allowance(self.crew.workers() if self.crew else []))

    @staticmethod
    def _submit(
        crew: Crew, name: str, function: Callable[..., Any], calls: list[tuple[Any, ...]]
    ) -> list[Any]:
        delayed = {number: call[-1] for number, call in enumerate(calls) if _is_delayed(call[-1])}
        computed = crew.compute(list(delayed.values())) if delayed else []
        inputs = dict(zip(delayed, computed, strict=True))
        stage = unique(name)
        futures = []
        for number, call in enumerate(calls):
            last = [inputs[number]] if number in inputs else []
            hidden = _Call(function, call[: len(call) - len(last)])
            futures.append(crew.submit(_attempt, hidden, *last, key=(stage, number)))
        return futures

    def stream(
        self, name: str, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> Generator[Result, None, None]:
        """The results in the order of the calls. Closing it cancels what has not run.

        A call's last argument may be a Dask delayed value, which is computed first.
        """
        if self.crew is None:
            for *arguments, last in calls:
                yield function(*arguments, last.compute() if _is_delayed(last) else last)
            return
        crew = self.crew
        futures = self._submit(crew, name, function, list(calls))
        try:
            for future in futures:
                (result,) = crew.gather([future])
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
