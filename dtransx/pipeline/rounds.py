"""The loop over rounds: a window of epochs at a time, with checkpoints and validation between."""

import math
import time
from concurrent.futures import CancelledError
from dataclasses import asdict, replace
from functools import partial

from distributed import KilledWorker

from dtransx.cluster.connect import await_workers
from dtransx.cluster.crew import Crew
from dtransx.config.settings import Settings
from dtransx.errors import InputError, RunError
from dtransx.evaluation.embedding import Embedding
from dtransx.evaluation.metrics import figures
from dtransx.evaluation.ranks import FILTERED
from dtransx.evaluation.tasks import rank_triples, split_triples
from dtransx.merger.replica import Tally
from dtransx.monitor.history import History
from dtransx.monitor.progress import TRAINING, VALIDATING, Monitor
from dtransx.monitor.status import Status
from dtransx.pipeline.state import State, last_epoch
from dtransx.store.checkpoint import NotFiniteError
from dtransx.store.run import Manifest, RunFolder
from dtransx.trainer.job import Job
from dtransx.trainer.start import Origin, start_rows
from dtransx.trainer.trainer import Trainer

_WINDOW_SECONDS, _WINDOW_TASKS = 1.0, 400
_VALIDATION_TRIPLES = 3000
_SETBACKS = 3  # in a row, with no new checkpoint between them


class Rounds:
    """How the epochs are cut into windows, and when checkpoints fall, never affects the result."""

    def __init__(
        self,
        crew: Crew,
        job: Job,
        settings: Settings,
        run: RunFolder,
        manifest: Manifest,
        monitor: Monitor,
    ) -> None:
        self._crew, self._job, self._settings = crew, job, settings
        self._run, self.manifest, self._monitor = run, manifest, monitor
        self._training, self._graph = settings.training, run.graph(manifest)
        self._trainer = Trainer(crew, job, self._training.epochs_per_round)
        self._valid = split_triples(self._graph, "valid", _VALIDATION_TRIPLES)
        self._end = last_epoch(self._training, len(self._valid) > 0)
        self._validate_every = self._training.validate_every if len(self._valid) else None
        # Groups can stop only after a merge.
        self._stride = self._training.epochs_per_round if len(job.weights.groups) > 1 else 1
        self._window, self.state = self._stride, State()
        self._history = monitor.history = History(run, job.layout, self._stride, monitor.warn)
        self._since = (0, 0.0)  # the epoch and the time from which the time left is judged

    def train(self, origin: Origin | None) -> None:
        if self._training.epochs is None and self._end is not None:
            self._monitor.warn(
                f"there are no validation triples to tell when to stop, so training takes "
                f"{self._end} epochs; training.epochs chooses another number"
            )
        elif self._training.keep == "best" and not self._validate_every:
            self._monitor.warn(
                "there are no validation triples to tell which model is best, so the last is kept"
            )
        self._monitor.stage("compiling and loading")
        setbacks, reached = 0, self.manifest.last
        while True:
            try:
                if self.manifest.last is None:
                    self._begin(origin)
                return self._continue()
            except NotFiniteError:
                raise RunError(self._diverged()) from None
            except (KilledWorker, CancelledError) as error:
                setbacks = setbacks + 1 if reached == self.manifest.last else 1
                reached = self.manifest.last
                if setbacks > _SETBACKS or self._crew.client.status != "running":
                    raise RunError(
                        f"the cluster keeps failing, and the last checkpoint is kept: {error}"
                    ) from error
                self._monitor.warn(f"going back to the last checkpoint: {error}")
                try:
                    await_workers(self._crew.client, self._settings.cluster.wait_seconds)
                except InputError as lack:  # by now, no fault of the settings
                    raise RunError(str(lack)) from error

    def _diverged(self) -> str:
        if self.manifest.last is None:
            return "the model's start values are not finite"
        kept = self._run.checkpoint(self.manifest.last).state["epoch"]
        return (
            f"training diverged by epoch {self.state.epoch}: the loss or the vectors are not "
            f"finite. The checkpoint of epoch {kept} is kept. Try a lower optimizer.lr, "
            "with --overwrite or another output"
        )

    def _begin(self, origin: Origin | None) -> None:
        job = self._job
        self._trainer.load(partial(start_rows, job.recipe, self._graph, job.seed, origin))
        self._checkpoint(None, validate=False)
        self._monitor.keep_log(self._run)

    def _is_over(self) -> bool:
        if self._end is None:
            return self.state.has_stalled(self._training.patience)
        return self.state.epoch >= self._end

    def _next_validation(self) -> float:
        if not self._validate_every:
            return math.inf
        every = -(-self._validate_every // self._stride) * self._stride
        return min((self.state.epoch // every + 1) * every, self._end or math.inf)

    def _continue(self) -> None:
        self.state = State(**self._run.checkpoint(self.manifest.last).state)
        self._history.rewind(self.state.epoch)
        first = self.state.epoch
        while not self._is_over():
            self._trainer.resume(self._run.checkpoint(self.manifest.last))
            self._monitor.stage(TRAINING)
            started, validation = time.perf_counter(), self._next_validation()
            if self.state.epoch == first:
                self._since = first, started
            pause = min(validation, self._end or math.inf)
            while self.state.epoch < pause:
                self._train_window(pause)
                if time.perf_counter() - started >= self._training.checkpoint_seconds:
                    break
            self._checkpoint(started, validate=self.state.epoch == validation)

    def _train_window(self, pause: float) -> None:
        state, started = self.state, time.perf_counter()
        # An extended run may start inside a round, and first completes it.
        stop = state.epoch + (-state.epoch % self._stride or self._window)
        epochs = range(state.epoch, int(min(stop, pause)))
        tallies = self._trainer.train(epochs)
        seconds, state.epoch = time.perf_counter() - started, epochs.stop
        if not math.isfinite(sum(tally.loss for tally in tallies)):
            raise NotFiniteError
        last = [tally for tally in tallies if tally.epoch == epochs[-1]]
        state.loss = sum(each.loss for each in last) / max(sum(each.triples for each in last), 1)
        self._show(tallies, epochs, seconds, state.loss)
        longest = min(_WINDOW_SECONDS, self._training.checkpoint_seconds)
        fits = len(epochs) * min(longest / seconds, _WINDOW_TASKS / self._trainer.tasks)
        self._window = max(int(fits) // self._stride, 1) * self._stride

    def _show(self, tallies: list[Tally], epochs: range, seconds: float, loss: float) -> None:
        now, (first, began) = time.perf_counter(), self._since
        self._history.add(tallies, epochs, seconds)
        pace = (now - began) / (epochs.stop - first)  # with validations and checkpoints
        left = (self._end - epochs.stop) * pace if self._end else None
        speed = sum(tally.triples for tally in tallies) / seconds
        self._monitor.show(Status(epochs.stop, self._end, loss, speed, left))

    def _checkpoint(self, started: float | None, validate: bool) -> None:
        state, path = self.state, self._run.fresh("checkpoints", self.state.epoch)
        write = self._trainer.save(self._run.folder / path)
        state.seconds += time.perf_counter() - started if started else 0
        checkpoint, best = write(asdict(state)), self.manifest.best
        if validate:
            self._monitor.stage(VALIDATING)
            embedding = Embedding(self._job.recipe, checkpoint)
            ranks = rank_triples(self._crew, embedding, self._graph, self._valid, "validate")
            mrr = figures(ranks[..., FILTERED])["mrr"] or 0.0
            state.validations.append((state.epoch, mrr))
            best = path if state.is_best else best
            write(asdict(state))  # not yet published, so it may still change
            self._monitor.say(f"epoch {state.epoch}: validation MRR {mrr:.4f}")
            self._history.validated(mrr)
        self._history.save()
        manifest = replace(self.manifest, last=path, best=best)
        self._run.publish(manifest)
        self.manifest = manifest
        self._run.sweep("graph", "checkpoints")
