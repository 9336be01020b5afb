"""The loop over rounds: a window of steps at a time, with checkpoints and validation between."""

import math
import time
from dataclasses import asdict, replace
from fractions import Fraction
from functools import partial

from dtransx.cluster.crew import Crew
from dtransx.cluster.gpu import workers_for
from dtransx.config.settings import Settings
from dtransx.configurator.seating import Seating
from dtransx.errors import RunError
from dtransx.evaluation.embedding import Embedding
from dtransx.evaluation.metrics import figures
from dtransx.evaluation.ranks import FILTERED
from dtransx.evaluation.tasks import rank_triples, split_triples
from dtransx.merger.replica import Tally
from dtransx.monitor.history import History
from dtransx.monitor.progress import TRAINING, VALIDATING, Monitor
from dtransx.monitor.status import Status
from dtransx.pipeline.forecast import sizes_of
from dtransx.pipeline.pace import Pace
from dtransx.pipeline.state import State, last_epoch
from dtransx.store.checkpoint import NotFiniteError
from dtransx.store.run import Manifest, RunFolder
from dtransx.trainer.job import Job
from dtransx.trainer.start import Origin, start_rows
from dtransx.trainer.trainer import Trainer

_VALIDATION_TRIPLES = 3000


def _mean_loss(tallies: list[Tally]) -> float:
    """Of the latest epoch among them. It is summed exactly, so their order does not matter."""
    epoch = max((tally.epoch for tally in tallies), default=0)
    last = [tally for tally in tallies if tally.epoch == epoch]
    return math.fsum(each.loss for each in last) / max(sum(each.triples for each in last), 1)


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
        self._crew, self._job, self._needs_gpu = crew, job, settings.needs_gpu
        self._run, self.manifest, self._monitor = run, manifest, monitor
        self._training, self._graph = settings.training, run.graph(manifest)
        self._sizes = sizes_of(job.recipe, self._graph)
        self._valid = split_triples(self._graph, "valid", _VALIDATION_TRIPLES)
        self._end = last_epoch(self._training, len(self._valid) > 0)
        self._validate_every = self._training.validate_every if len(self._valid) else None
        # Groups can stop only after a merge.
        self._is_lone = len(job.weights.groups) == 1
        self._stride = 1 if self._is_lone else self._training.epochs_per_round
        self._pace = Pace(self._stride, self._sizes.triples, self._training.checkpoint_seconds)
        self._history = monitor.history = History(run, job.layout, self._stride, monitor.warn)
        self.state, self._attempts = State(), 0
        self._since = (Fraction(0), 0.0)  # the epoch and the time from which time left is judged
        if self._training.epochs is None and self._end is not None:
            monitor.warn(
                f"there are no validation triples to tell when to stop, so training takes "
                f"{self._end} epochs; training.epochs chooses another number"
            )
        elif self._training.keep == "best" and not self._validate_every:
            monitor.warn(
                "there are no validation triples to tell which model is best, so the last is kept"
            )

    def train(self, origin: Origin | None) -> None:
        """If work is lost, call this again: it goes on from the last checkpoint."""
        self._monitor.stage("compiling and loading")
        self._attempts += 1
        job = self._job
        self._run.sweep("checkpoints")
        self._trainer = Trainer(self._crew, job, self._training.epochs_per_round)
        try:
            if self.manifest.last is None:
                start = partial(start_rows, job.recipe, self._graph, job.seed, origin)
                self._trainer.load(start, self._seat())
                self._checkpoint(None, validate=False)
                self._monitor.keep_log(self._run)
            self._continue()
        except NotFiniteError:
            raise RunError(self._diverged()) from None

    def _seat(self) -> Seating:
        """On the workers that are there now."""
        job, workers = self._job, workers_for(self._crew, self._needs_gpu)
        seating = Seating.fitting(job.layout, self._sizes, job.warmup_epochs > 0, workers)
        if shortfall := seating.shortfall():
            raise RunError(
                f"the workers that are left cannot hold the run: {shortfall}. Add workers, "
                "and the same command resumes"
            )
        self._rests = seating.rests
        return seating

    def _diverged(self) -> str:
        if self.manifest.last is None:
            return "the model's start values are not finite"
        kept = self._run.checkpoint(self.manifest.last).state["epoch"]
        return (
            f"training diverged by epoch {math.ceil(self.state.now)}: the loss or the vectors are "
            f"not finite. The checkpoint of epoch {kept} is kept. Try a lower optimizer.lr, "
            "with --overwrite or another output"
        )

    def _is_over(self) -> bool:
        if self._end is None:
            return self.state.has_stalled(self._training.patience)
        return self.state.epoch >= self._end

    def _next_validation(self) -> float:
        if not self._validate_every:
            return math.inf
        every = -(-self._validate_every // self._stride) * self._stride
        return min((self.state.epoch // every + 1) * every, self._end or math.inf)

    def _can_checkpoint(self) -> bool:
        """Within a round, only one replica is a model; and the round must be a single epoch."""
        is_pooled = self.state.epoch < self._job.warmup_epochs and self._stride == 1
        return self._is_lone or is_pooled or self.state.now == self.state.epoch

    def _continue(self) -> None:
        state = self.state = State.of(self._run.checkpoint(self.manifest.last).state)
        self._history.rewind(state.epoch)
        first = state.now
        while not self._is_over():
            self._trainer.resume(self._run.checkpoint(self.manifest.last), self._seat())
            self._monitor.stage(TRAINING)
            started, validation = time.perf_counter(), self._next_validation()
            interval = self._pace.interval
            if state.now == first:
                self._since = first, started
                if self._attempts > 1:  # workers may fail more often than checkpoints fall
                    interval = 0
            pause = min(validation, self._end or math.inf)
            self._train_until(pause, started + interval)
            self._checkpoint(started, validate=state.epoch == validation)

    def _train_until(self, pause: float, due: float) -> None:
        """To that epoch, or to the last place for a checkpoint before that time."""
        while self.state.epoch < pause:
            self._train_window(pause, due)
            if self._can_checkpoint():
                shortest, _ = self._trainer.window_limits(self.state.now)
                if self._pace.is_due(due - time.perf_counter(), shortest):
                    break

    def _train_window(self, pause: float, due: float) -> None:
        state, start, started = self.state, self.state.now, time.perf_counter()
        stop = self._pace.stop(start, due - started, *self._trainer.window_limits(start), pause)
        tallies = self._trainer.train(start, stop, self._end or math.inf)
        seconds = time.perf_counter() - started
        busy = sum(tally.seconds for tally in tallies)
        self._pace.trained(stop - start, seconds, self._trainer.tasks, self._rests, busy)
        state.advance(stop, tallies, seconds)
        if not math.isfinite(sum(tally.loss for tally in tallies)):
            raise NotFiniteError
        loss = _mean_loss(state.tallies)
        if stop % self._stride == 0 or stop == pause:
            self._history.add(state.tallies, range(state.epoch, int(stop)), state.round_seconds)
            state.end_round(loss)
        first, began = self._since
        pace = (time.perf_counter() - began) / (stop - first)  # with validations and checkpoints
        left = (self._end - stop) * pace if self._end else None
        speed = sum(tally.triples for tally in tallies) / seconds
        self._monitor.show(Status.at(stop, self._end, loss, speed, left))

    def _checkpoint(self, started: float | None, validate: bool) -> None:
        state, path = self.state, self._run.fresh("checkpoints", self.state.epoch)
        saving = time.perf_counter()
        write = self._trainer.save(self._run.folder / path)
        state.seconds += time.perf_counter() - started if started else 0
        checkpoint, best = write(asdict(state)), self.manifest.best
        self._pace.checkpointed(time.perf_counter() - saving)
        if validate:
            self._monitor.stage(VALIDATING)
            embedding = Embedding(self._job.recipe, checkpoint, self._needs_gpu)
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
