"""The workers that a run may use. Every task is submitted, and waited for, through here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client, Future

_LOOK_SECONDS = 1.0


class Setback(RuntimeError):
    """Work was lost, and can be done again from what the store holds."""


@dataclass(frozen=True)
class Worker:
    address: str
    host: str
    threads: int
    memory: int  # its limit in bytes, or 0 for none


@dataclass(frozen=True)
class Crew:
    client: "Client"
    names: tuple[str, ...] = ()  # of the workers that the run is confined to
    wait_seconds: float = 30

    def workers(self) -> list[Worker]:
        """Those that are there now, by address."""
        found = self.client.scheduler_info(n_workers=-1)["workers"]
        return [
            Worker(address, each["host"], each["nthreads"], each["memory_limit"] or 0)
            for address, each in sorted(found.items())
            if not self.names or {str(each["name"]), address} & set(self.names)
        ]

    @property
    def threads(self) -> int:
        return max(sum(worker.threads for worker in self.workers()), 1)

    def _confined(self) -> dict[str, Any]:
        return {"workers": [each.address for each in self.workers()]} if self.names else {}

    def compute(self, delayed: Sequence[Any]) -> "list[Future]":
        return self.client.compute(list(delayed), optimize_graph=False, **self._confined())

    def submit(self, function: Callable[..., Any], *arguments: Any, key: Any) -> "Future":
        return self.client.submit(function, *arguments, key=key, **self._confined())

    def wait(self, futures: "Sequence[Future]", needs: Collection[str] = ()) -> None:
        """Raises a task's error, or ``Setback`` once a worker that the tasks need is gone."""
        from distributed import wait

        while True:
            try:
                with self.client.as_current():
                    wait(futures, timeout=_LOOK_SECONDS)
            except TimeoutError:
                if gone := set(needs) - {each.address for each in self.workers()}:
                    raise Setback(f"the worker {min(gone)} is gone") from None
            for future in futures:
                if future.status == "error":
                    future.result()
            if all(future.done() for future in futures):
                return

    def gather(self, futures: "Sequence[Future]", needs: Collection[str] = ()) -> list[Any]:
        self.wait(futures, needs)
        return self.client.gather(list(futures))
