"""The loop that trains from checkpoint to checkpoint.

Steps are submitted to Dask a window at a time: a few seconds' worth, so that progress can be shown
and the scheduler holds few tasks.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from fractions import Fraction
from typing import Any

from dtransx.cluster.gpu import workers_for
from dtransx.configurator.forecast import sizes_of
from dtransx.configurator.placement import Placement
from dtransx.errors import RunError
from dtransx.monitor.progress import TRAINING, Status
from dtransx.pipeline.configure import RunPlan
from dtransx.pipeline.schedule import CheckpointSchedule
from dtransx.pipeline.session import Session
from dtransx.shards.replica import StepStats
from dtransx.store.checkpoint import Checkpoint, NotFiniteError
from dtransx.store.manifest import Manifest
from dtransx.trainer.periods import Periods
from dtransx.trainer.plan import TrainingPlan
from dtransx.trainer.trainer import Trainer


@dataclass
class State:
    """How far training has come. It is stored with each checkpoint, so resuming changes nothing."""

    epoch: int = 0
    seconds: float = 0.0
    loss: float | None = None
    validations: list[tuple[int, float]] = field(default_factory=list)  # epoch, filtered MRR
    # Of the round that is under way: how many epochs are done, as a fraction, and what they took.
    part: tuple[int, int] = (0, 1)
    tallies: list[StepStats] = field(default_factory=list)  # named as stored runs have it
    round_seconds: float = 0.0

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "State":
        lists: dict[str, Any] = {
            "validations": [tuple(each) for each in stored["validations"]],
            "tallies": [StepStats(*each) for each in stored["tallies"]],
        }
        return cls(**(stored | lists))

    @property
    def now(self) -> Fraction:
        return self.epoch + Fraction(*self.part)

    def advance(self, now: Fraction, stats: list[StepStats], seconds: float) -> None:
        self.part = (now - self.epoch).as_integer_ratio()
        self.tallies += stats
        self.round_seconds += seconds

    def end_round(self, loss: float) -> None:
        self.epoch, self.loss = int(self.now), loss
        self.part, self.tallies, self.round_seconds = (0, 1), [], 0.0

    @property
    def is_best(self) -> bool:
        """Whether the last validation beat every one before it."""
        *before, last = (mrr for _, mrr in self.validations)
        return all(last > mrr for mrr in before)

    def has_stalled(self, patience: int, min_gain: float) -> bool:
        scores = [mrr for _, mrr in self.validations]
        before, since = scores[:-patience], scores[-patience:]
        return bool(before) and max(since) <= max(before) * (1 + min_gain)


def _mean_loss(stats: list[StepStats]) -> float:
    """Of the latest epoch among them. It is summed exactly, so their order does not matter."""
    epoch = max((each.epoch for each in stats), default=0)
    last = [each for each in stats if each.epoch == epoch]
    return math.fsum(each.loss for each in last) / max(sum(each.triples for each in last), 1)


class Rounds(ABC):
    """How the epochs are cut into windows, and when checkpoints fall, never affects the result.

    A subclass says where training starts and ends, and what each checkpoint is to the run.
    """

    def __init__(
        self, session: Session, plan: RunPlan, training_plan: TrainingPlan, manifest: Manifest
    ) -> None:
        self._executor, self._run, self._monitor = session.executor, session.run, session.monitor
        self._plan, self._training_plan, self.manifest = plan, training_plan, manifest
        self._settings, self._graph = plan.settings.training, plan.graph
        self._sizes = sizes_of(training_plan.recipe, self._graph)
        # Groups can stop only after a merge.
        self._has_one_group = len(training_plan.weights.groups) == 1
        self._round_epochs = training_plan.round_epochs
        self._schedule = CheckpointSchedule(
            self._round_epochs, self._sizes.triples, self._settings.checkpoint_seconds
        )
        self.state, self._attempts = State(), 0
        self._end: int | None = None  # unless validation decides it
        self._decays = plan.settings.optimizer.schedule == "linear"
        self._pause = math.inf  # the epoch at which a checkpoint must fall
        # The epoch and the time from which the time left is estimated
        self._timed_since = Fraction(0), 0.0

    @abstractmethod
    def _latest(self) -> str | None:
        """The checkpoint to go on from."""

    @abstractmethod
    def _restore(self) -> None:
        """Set ``state`` to that of the latest checkpoint."""

    @abstractmethod
    def _manifest_with(self, path: str, checkpoint: Checkpoint) -> Manifest:
        """The manifest that publishes a new checkpoint. It may still change ``state``."""

    @abstractmethod
    def _decay(self) -> Sequence[int] | None:
        """The epochs between which the learning rate falls to 0, once they are known."""

    def _end_round(self, epochs: range, loss: float) -> None:
        self.state.end_round(loss)

    def _next_pause(self) -> float:
        return math.inf if self._end is None else self._end

    def _is_over(self) -> bool:
        return self.state.epoch >= self._next_pause()

    def train(self) -> Manifest:
        """If work is lost, call this again: it goes on from the last checkpoint."""
        self._monitor.stage("compiling and loading")
        self._attempts += 1
        self._run.sweep("checkpoints")
        self._trainer = Trainer(self._executor, self._training_plan)
        try:
            self._restore()
            self._train_to_end()
        except NotFiniteError:
            raise self._diverged() from None
        return self.manifest

    def _place(self) -> Placement:
        """Place the nodes on the workers that are there now."""
        workers = workers_for(self._executor, self._plan.settings.needs_gpu)
        warms_up = self._training_plan.warmup_epochs > 0
        placement = Placement.fitting(self._plan.layout, self._sizes, warms_up, workers)
        if shortfall := placement.shortfall():
            raise RunError(
                f"the workers that are left cannot hold the run: {shortfall}. Add workers, "
                "and the same command resumes"
            )
        self._spills = placement.spills
        self._slot_count = placement.slot_count
        return placement

    def _diverged(self) -> RunError:
        if self.manifest.last is None:
            return RunError("the model's start values are not finite")
        self._publish(replace(self.manifest, diverged=True))
        if best := self.manifest.best:
            left = f"Its model is the best that was validated, of epoch {self._epoch_of(best)}"
        else:
            left = (
                f"It has no model; the checkpoint of epoch {self._epoch_of(self._latest())} is kept"
            )
        return RunError(
            f"training diverged by epoch {math.ceil(self.state.now)}: the loss or the vectors are "
            f"not finite. {left}. Try a lower optimizer.lr, with --overwrite or another output"
        )

    def _epoch_of(self, path: str | None) -> int:
        return self._run.checkpoint(path).state["epoch"]

    def _whole_rounds(self, epochs: float) -> int:
        return math.ceil(epochs / self._round_epochs) * self._round_epochs

    @property
    def _periods(self) -> Periods:
        taper = self._round_epochs * self._settings.taper
        return Periods(self.state.epoch, self._end or math.inf, taper)

    def _can_checkpoint(self) -> bool:
        """Within a round that takes one replica: one group, or a warm-up of one-epoch rounds."""
        is_pooled = self.state.epoch < self._training_plan.warmup_epochs and self._round_epochs == 1
        return self._has_one_group or is_pooled or self.state.now == self.state.epoch

    def _train_to_end(self) -> None:
        first = self.state.now
        while not self._is_over():
            self._trainer.resume(self._run.checkpoint(self._latest()), self._place())
            self._trainer.set_decay(self._decay())
            self._monitor.stage(TRAINING)
            started, interval = time.perf_counter(), self._schedule.interval
            if self.state.now == first:
                self._timed_since = first, started
                if self._attempts > 1:  # workers may fail more often than checkpoints fall
                    interval = 0
            self._pause = self._next_pause()
            self._train_until(self._pause, started + interval)
            self._checkpoint(started)

    def _train_until(self, pause: float, due: float) -> None:
        """To that epoch, or to the last place for a checkpoint before that time."""
        while self.state.epoch < pause:
            self._train_window(pause, due)
            if self.state.epoch < pause and self._can_checkpoint():
                shortest, _ = self._trainer.window_limits(self.state.now, self._periods)
                if self._schedule.is_due(due - time.perf_counter(), shortest):
                    break

    def _train_window(self, pause: float, due: float) -> None:
        state, start, started = self.state, self.state.now, time.perf_counter()
        limits = self._trainer.window_limits(start, self._periods)
        stop = self._schedule.stop(start, due - started, *limits, pause)
        stats = self._trainer.train(start, stop, self._periods)
        seconds = time.perf_counter() - started
        busy = sum(each.seconds for each in stats) / self._slot_count
        self._schedule.trained(stop - start, seconds, self._trainer.tasks, self._spills, busy)
        state.advance(stop, stats, seconds)
        if not math.isfinite(sum(each.loss for each in stats)):
            raise NotFiniteError
        loss = _mean_loss(state.tallies)
        if stop % self._round_epochs == 0 or stop == pause:
            self._end_round(range(state.epoch, int(stop)), loss)
        first, began = self._timed_since
        pace = (time.perf_counter() - began) / (stop - first)  # with validations and checkpoints
        left = (self._end - stop) * pace if self._end else None
        speed = sum(each.triples for each in stats) / seconds
        self._monitor.show(Status.at(stop, self._end, loss, speed, left))

    def _checkpoint(self, started: float | None) -> None:
        state, path = self.state, self._run.fresh("checkpoints", self.state.epoch)
        saving = time.perf_counter()
        write = self._trainer.save(self._run.folder / path)
        state.seconds += time.perf_counter() - started if started else 0
        checkpoint = write(stored := asdict(state))
        self._schedule.checkpointed(time.perf_counter() - saving)
        manifest = self._manifest_with(path, checkpoint)
        if asdict(state) != stored:
            write(asdict(state))  # not yet published, so it may still change
        self._publish(replace(manifest, diverged=False))

    def _publish(self, manifest: Manifest) -> None:
        self._run.publish(manifest)
        self.manifest = manifest
        self._run.sweep("graph", "checkpoints")
