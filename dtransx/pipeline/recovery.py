"""What to do when work is lost: do it again from the store, for as long as the run progresses."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TypeVar

from distributed import KilledWorker

from dtransx.cluster.dask_executor import DaskExecutor
from dtransx.cluster.internals import closed_client_error
from dtransx.cluster.worker import ClusterLostError, LostWorker, LostWorkError
from dtransx.errors import OutOfMemoryError, RunError
from dtransx.monitor.progress import Monitor
from dtransx.store.faults import room_for_libraries
from dtransx.store.run import RunFolder

Result = TypeVar("Result")

# In a row, within one stage and with no new checkpoint between them
_MOST_FAILURES, _MOST_OVERFLOWS = 8, 3
_LOST_WORK = (LostWorkError, KilledWorker, CancelledError, closed_client_error())
IS_KEPT = ". The last checkpoint is kept, and the same command resumes from it"


def _cause(error: Exception) -> str:
    if isinstance(error, KilledWorker):
        return f"workers keep dying in the task {error.task}"
    return (
        str(error) if isinstance(error, LostWorkError) else "the scheduler dropped the run's tasks"
    )


@contextmanager
def advising_how_to_resume(run: RunFolder, overwrite: bool) -> Iterator[None]:
    """Once a new run has replaced the old one, repeating ``--overwrite`` would throw it away."""
    try:
        with room_for_libraries():
            yield
    except (RunError, KeyboardInterrupt) as error:
        if overwrite and run.has_published:
            same, changed = "the same command", "the same command, without --overwrite,"
            if isinstance(error, KeyboardInterrupt):
                error.add_note(f"{changed} resumes from the last checkpoint")
            elif same in str(error):
                error.args = (str(error).replace(same, changed),)
        raise


class Recovery:
    """Calls a function, and again after its work was lost with a worker."""

    def __init__(self, executor: DaskExecutor, run: RunFolder, monitor: Monitor) -> None:
        self._executor, self._run, self._monitor = executor, run, monitor

    def _reached(self) -> str | None:
        manifest = self._run.manifest()
        return (manifest.finishing or manifest.last) if manifest else None

    def _stop(self, cause: object, kind: type[RunError] = RunError) -> RunError:
        return kind(f"{cause}{IS_KEPT if self._run.has_published else ''}")

    def _out_of_memory(self, cause: object) -> RunError:
        limit = "cluster.memory_limit" if self._executor.local else "the workers' --memory-limit"
        remedy = f"Raise {limit}, or start anew with {OutOfMemoryError.SMALLER_MODEL}"
        return self._stop(f"out of memory: {cause}. {remedy}", OutOfMemoryError)

    def _await_workers(self) -> list[LostWorker]:
        try:
            return self._executor.recover()
        except ClusterLostError as error:
            raise self._stop(error) from None

    def __call__(self, stage: Callable[[], Result], area: str = "") -> Result:
        """``stage`` must be safe to call again. What a failed attempt left in ``area`` goes."""
        failures, overflows, reached = 0, 0, self._reached()
        while True:
            try:
                return stage()
            except ClusterLostError as error:
                raise self._stop(error) from None
            except RunError:
                raise
            except MemoryError as error:
                raise self._out_of_memory(str(error) or "an allocation failed") from error
            except Exception as error:
                # After a loss, Dask repeats tasks whose files are gone. A true error comes again.
                if not isinstance(error, _LOST_WORK) and not self._executor.has_losses():
                    raise
                losses = sorted(self._await_workers(), key=lambda loss: loss.used)
                cause = str(losses[-1]) if losses else _cause(error)
                if reached != (reached := self._reached()):
                    failures = overflows = 0
                failures, overflows = failures + 1, overflows + any(each.used for each in losses)
                if overflows >= _MOST_OVERFLOWS:
                    raise self._out_of_memory(cause) from error
                if failures >= _MOST_FAILURES:
                    summary = f"work was lost {failures} times without progress"
                    raise self._stop(f"{summary}, the last time because {cause}") from error
                self._monitor.warn(f"{cause}; repeating the work that was lost")
                if area:
                    self._run.sweep(area)
