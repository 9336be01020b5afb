"""The executor that runs tasks on a Dask cluster. All of a run's tasks go through it."""

from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from dtransx.cluster.executor import Calls, Executor, Handle, Result, is_delayed, unique
from dtransx.cluster.internals import in_span
from dtransx.cluster.memory import in_turn
from dtransx.cluster.supervisor import WorkerSupervisor
from dtransx.cluster.timeouts import in_background, is_done
from dtransx.cluster.tracker import Check
from dtransx.cluster.worker import LostWorker, Worker
from dtransx.errors import InputError

if TYPE_CHECKING:
    from distributed import Client, Future


@dataclass(frozen=True)
class _Call:
    """Hides the arguments from Dask, which would search them for keys and nested tasks."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _run_call(call: _Call, *computed: Any) -> Any:
    try:
        with in_turn():
            return call.function(*call.arguments, *computed)
    except InputError as error:
        return error  # raised by the caller; here, the worker would log it with a traceback


class DaskExecutor(Executor):
    """Unlike Dask's own waits, each of these ends if a worker or the scheduler stops answering.

    ``names`` confines the run to some workers. ``local`` counts those of the run's own cluster,
    which need no checks. Any other needs the same dtransx, and must not make ``check`` raise.
    With a ``share`` of (i, n), the run has every nth of those workers, from the ith.
    """

    def __init__(
        self,
        client: "Client",
        names: tuple[str, ...] = (),
        wait_seconds: float = 30,
        *,
        local: int = 0,
        check: Check = lambda _: None,
        warn: Callable[[str], None] = lambda _: None,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self.client, self.wait_seconds, self.local = client, wait_seconds, local
        self._supervisor = WorkerSupervisor(client, names, wait_seconds, local, check, warn, share)
        self._alike = partial(
            DaskExecutor, client, names, wait_seconds, local=local, check=check, warn=warn
        )
        self.is_share = share[1] > 1
        self._futures: WeakSet[Future] = WeakSet()

    @property
    def scheduler_address(self) -> str:
        return self._supervisor.link.address

    def workers(self) -> list[Worker]:
        return self._supervisor.workers()

    def divided(self, count: int) -> list["DaskExecutor"]:
        """For so many threads, each with its share of the workers."""
        return [self._alike(share=(number, count)) for number in range(count)]

    def abandon(self) -> None:
        """From any thread: end this executor's waits, now and later, with ``ClusterLostError``."""
        self._supervisor.link.give_up("the run was stopped")

    def _compute(self, delayed: Sequence[Any]) -> "list[Future]":
        """As ``Client.compute``, on the run's workers."""
        futures = self._send(self.client.compute, list(delayed), optimize_graph=False)
        self._futures.update(futures)
        return futures

    def submit(self, function: Callable[..., Any], *arguments: Any, key: Any) -> "Future":
        """As ``Client.submit``, on the run's workers."""
        future = self._send(self.client.submit, function, *arguments, key=key)
        self._futures.add(future)
        return future

    def start(self, handles: Iterable[Handle]) -> "list[Future]":
        from distributed import Future

        waiting = [each for each in dict.fromkeys(handles) if not isinstance(each.value, Future)]
        futures = self._compute([each.value for each in waiting])
        for handle, future in zip(waiting, futures, strict=True):
            handle.value = future
        return futures

    def stream(
        self, name: str, function: Callable[..., Result], calls: Calls
    ) -> Generator[Result, None, None]:
        futures = self._submit_calls(name, function, list(calls))
        try:
            for future in futures:
                (result,) = self.gather([future])
                future.release()  # or Dask would run the task again if its worker were lost
                if isinstance(result, InputError):
                    raise result
                yield result
        finally:
            for future in futures:
                future.release()

    def wait(self, futures: "Sequence[Future]", needs: Collection[str] = ()) -> None:
        def wait_for_all() -> None:
            # distributed.wait needs Client.as_current, which changes every thread's scheduler.
            for future in futures:
                if not future.done():
                    future.exception()
                if future.cancelled():
                    future.result()

        waiting = in_background(wait_for_all)
        while True:
            is_over = is_done(waiting)
            for future in futures:
                if future.status == "error":
                    future.result()  # raises now, while the others still run
            if is_over:
                return waiting.result()
            self._supervisor.raise_if_lost(needs)

    def gather(self, futures: "Sequence[Future]", needs: Collection[str] = ()) -> list[Any]:
        gathering = in_background(self.client.gather, list(futures))
        while not is_done(gathering):
            self._supervisor.raise_if_lost(needs)
        return gathering.result()

    def cancel_all(self) -> None:
        """Take back every task. One that is already on a thread runs to its end."""
        for future in list(self._futures):
            future.release()

    def has_losses(self) -> bool:
        """Whether a worker has been lost since the last ``recover``."""
        return self._supervisor.has_losses()

    def recover(self) -> list[LostWorker]:
        """After a failure: cancel all tasks, wait for enough workers, and return the lost ones."""
        self.cancel_all()
        return self._supervisor.recover()

    def _send(self, send: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        workers = self._supervisor.restriction()
        with in_span(self._supervisor.link.span):
            return send(*arguments, workers=workers, **options)

    def _submit_calls(
        self, name: str, function: Callable[..., Any], calls: list[tuple[Any, ...]]
    ) -> "list[Future]":
        delayed = [call[-1] for call in calls if is_delayed(call[-1])]
        inputs = iter(self._compute(delayed) if delayed else ())  # in one graph, to share tasks
        stage, futures = unique(name), []
        for number, call in enumerate(calls):
            if is_delayed(call[-1]):
                arguments = [_Call(function, call[:-1]), next(inputs)]
            else:
                arguments = [_Call(function, call)]
            futures.append(self.submit(_run_call, *arguments, key=(stage, number)))
        return futures
