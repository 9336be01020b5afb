"""The runs of a search. They are ordinary runs, side by side on shares of the workers."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from dtransx.errors import InputError, OutOfMemoryError, RunError
from dtransx.monitor.search import SearchProgress
from dtransx.pipeline.configure import RunPlan
from dtransx.pipeline.recovery import IS_KEPT
from dtransx.pipeline.request import Request
from dtransx.pipeline.resume import begin_or_resume, refuse_changed_origin
from dtransx.pipeline.session import Session
from dtransx.pipeline.stages import plan_run, run_stages
from dtransx.pipeline.training import train, validation_mrr
from dtransx.scoring.embedding import NOT_FINITE
from dtransx.scoring.known import split_triples
from dtransx.store.faults import DamageError
from dtransx.store.manifest import METRICS, Manifest
from dtransx.store.run import RunFolder
from dtransx.tuning.search.record import COMPLETE, FAILED, STOPPED, Curve

Result = TypeVar("Result")
Job = Callable[[Session, Request, Manifest], Result]

_VALIDATIONS = 8  # in a run of stated length, which would have none
_VALIDATION_TRIPLES = 30_000  # at the end; more than in training, since finalists lie close


class Outcome(NamedTuple):
    state: str
    curve: Curve
    epochs: int = 0
    seconds: float = 0.0
    mrr: float | None = None
    error: str | None = None

    @classmethod
    def failed(cls, error: object) -> "Outcome":
        """Having no seconds, it is tried again when the search goes on. Its checkpoint goes."""
        return cls(FAILED, [], error=str(error).removesuffix(IS_KEPT))

    def __str__(self) -> str:
        if self.state == STOPPED:
            return f"stopped after {self.epochs} epochs, at {max(mrr for _, mrr in self.curve):.4f}"
        if self.state == FAILED:
            return f"failed: {self.error}"
        return f"validation MRR {self.mrr:.4f} after {self.epochs} epochs"


class _StoppedError(RunError):
    """Ends the training of a poor trial."""


def _with_validations(plan: RunPlan) -> RunPlan:
    """They fall between rounds, and so leave the model as it is."""
    training = plan.settings.training
    if training.validate_every or not training.epochs:
        return plan
    every = {"validate_every": -(-training.epochs // _VALIDATIONS)}
    changed = {"training": training.model_copy(update=every)}
    return replace(plan, settings=plan.settings.model_copy(update=changed))


def try_out(
    is_poor: Callable[[Curve], bool], session: Session, request: Request, manifest: Manifest
) -> Outcome:
    """Train the vectors, and rank the validation triples. No test triple is ranked or filters."""
    run, began = session.run, time.perf_counter()

    def state() -> dict[str, Any]:
        latest = run.manifest()
        return run.checkpoint(latest.last).state if latest else {"validations": [], "epoch": 0}

    def outcome(name: str, mrr: float | None = None) -> Outcome:
        last = state()
        return Outcome(name, last["validations"], last["epoch"], time.perf_counter() - began, mrr)

    def stop_if_poor(row: dict[str, Any]) -> None:
        if "valid_mrr" in row and is_poor(state()["validations"]):
            raise _StoppedError

    if is_poor(state()["validations"]):  # and the search was killed before it could note that
        return outcome(STOPPED)
    try:
        plan, manifest = plan_run(session, request, manifest)
    except DamageError:
        raise
    except (InputError, OutOfMemoryError) as error:
        return Outcome.failed(error)
    try:
        kept = run.checkpoint(train(session, _with_validations(plan), manifest, stop_if_poor).kept)
        triples = split_triples(plan.graph, "valid", _VALIDATION_TRIPLES)
        mrr = session.retrying(lambda: validation_mrr(session.executor, plan, kept, triples))
    except _StoppedError:
        return outcome(STOPPED)
    except OutOfMemoryError as error:
        return Outcome.failed(error)
    except RunError as error:
        latest = run.manifest()
        if str(error) == NOT_FINITE or (latest and latest.diverged):
            return outcome(FAILED)._replace(curve=[], error="training diverged")
        raise  # such as a lost cluster, which says nothing of the trial
    return outcome(COMPLETE, mrr)


def finish(session: Session, request: Request, manifest: Manifest) -> dict[str, Any]:
    """Take a winner's run through its remaining stages. Returns its metrics."""
    run_stages(session, request, manifest)
    return session.run.folder.read_json(METRICS)


@dataclass
class Runs:
    """Each run has a thread of this process, which sends its tasks to its share of the workers."""

    shares: list[Session]
    manifest: Manifest  # of the search, with the inputs and the graph that it has read
    progress: SearchProgress

    def __post_init__(self) -> None:
        self._threads = ThreadPoolExecutor(len(self.shares), "dtransx-search")
        self._free: SimpleQueue[Session] = SimpleQueue()
        for share in self.shares:
            self._free.put(share)

    def submit(self, job: Job[Result], request: Request, name: str) -> Future[Result]:
        return self._threads.submit(self._run, job, request, name)

    def close(self) -> None:
        """Runs that are under way stop, and keep their checkpoints."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        for share in self.shares:
            share.executor.abandon()
        self._threads.shutdown()

    @contextmanager
    def _share(self) -> Iterator[Session]:
        share = self._free.get()
        try:
            yield share
        finally:
            share.executor.cancel_all()
            self._free.put(share)

    def _run(self, job: Job[Result], request: Request, name: str) -> Result:
        run, monitor = RunFolder.at(request.settings.output), self.progress.monitor_of(name)
        with (
            self._share() as share,
            run.claim(self.progress.warn),
            monitor,
            monitor.dashboard(share.executor.client, run),
        ):
            refuse_changed_origin(self.manifest.origin, request.settings)
            request, manifest, _ = begin_or_resume(request, run, False, self.manifest.inputs)
            request = replace(request, stored=share.run.folder / str(self.manifest.graph))
            manifest = replace(manifest, machine=share.machine)
            result = job(share.for_run(run, monitor), request, manifest)
            if isinstance(result, Outcome) and result.error:
                monitor.fail(result.error)
            elif isinstance(result, Outcome):
                monitor.conclude(f"{name}: {result}")
            return result
