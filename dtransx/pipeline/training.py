"""The main training, and the final pass that adds the triples held out for early stopping."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dtransx.cluster.executor import Executor
from dtransx.configurator.share_out import share_out
from dtransx.monitor.history import History, OnEpoch
from dtransx.monitor.progress import VALIDATING
from dtransx.pipeline.configure import RunPlan
from dtransx.pipeline.rounds import Rounds, State
from dtransx.pipeline.session import Session
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.known import known_triples, split_triples
from dtransx.scoring.metrics import figures
from dtransx.scoring.ranks import FILTERED
from dtransx.scoring.tasks import rank_triples
from dtransx.store.checkpoint import Checkpoint
from dtransx.store.manifest import Manifest
from dtransx.trainer.load_save import start_rows
from dtransx.trainer.plan import TrainingPlan

_VALIDATION_TRIPLES = 3000
_FIXED_LENGTH = 10  # intervals between validations, where there is nothing to validate on
_DECAY_SHARE = 0.5  # of the epochs before validation levelled off
_FINAL_SHARE = 0.25  # of the kept model's epochs


def validation_mrr(
    executor: Executor, plan: RunPlan, checkpoint: Checkpoint, triples: np.ndarray
) -> float:
    """The test triples do not filter the ranks, or they would have a say in the model."""
    embedding = Embedding(plan.recipe, checkpoint, plan.settings.needs_gpu)
    known = partial(known_triples, plan.graph, *{"valid", *plan.graph.learned})
    ranks = rank_triples(executor, embedding, known, triples, "validate")
    return figures(ranks[..., FILTERED])["mrr"] or 0.0


class _MainTraining(Rounds):
    """From the start values to the stated epoch, or until validation levels off.

    A linear schedule decays up to a stated epoch. Without one, the rate is constant until
    validation levels off, and then decays.
    """

    def __init__(
        self,
        session: Session,
        plan: RunPlan,
        training_plan: TrainingPlan,
        manifest: Manifest,
        on_epoch: OnEpoch | None,
    ) -> None:
        super().__init__(session, plan, training_plan, manifest)
        training, warn = self._settings, self._monitor.warn
        self._valid = split_triples(self._graph, "valid", _VALIDATION_TRIPLES)
        self._end = training.epochs
        if training.epochs is None and not len(self._valid):
            self._end = _FIXED_LENGTH * (training.validate_every or 1)
        if self._end is None:
            self._end = manifest.decay[1] if manifest.decay else None
        elif self._decays and self._end not in (manifest.decay or [])[1:]:
            reached = self._epoch_of(manifest.last) if manifest.last else 0
            self.manifest = replace(manifest, decay=[reached, self._end])
        self._validate_every = training.validate_every if len(self._valid) else None
        self._history = History(self._run, training_plan.layout, self._round_epochs, warn, on_epoch)
        self._monitor.history = self._history
        if training.epochs is None and not len(self._valid):
            lack = "there are no validation triples"
            if training.start_run and "valid" not in self._graph.splits:
                lack = "too few triples are new to training.start_from for validation"
            warn(
                f"{lack} to tell when to stop, so training takes {self._end} epochs; "
                "training.epochs chooses another number"
            )
        elif training.keep == "best" and not self._validate_every:
            warn("there are no validation triples to tell which model is best, so the last is kept")

    def _latest(self) -> str | None:
        return self.manifest.last

    def _restore(self) -> None:
        if self.manifest.last is None:
            start = partial(
                start_rows,
                self._training_plan.recipe,
                self._graph,
                self._training_plan.seed,
                self._plan.origin,
            )
            self._trainer.load(start, self._place())
            self._checkpoint(None)
            self._monitor.keep_log(self._run)
        self.state = State.of(self._run.checkpoint(self.manifest.last).state)
        self._history.rewind(self.state.epoch)

    def _is_over(self) -> bool:
        if self._end is None:
            return not self._decays and self._has_levelled_off()
        return self.state.epoch >= self._end

    def _has_levelled_off(self) -> bool:
        return self.state.has_stalled(self._settings.patience, self._settings.min_gain)

    def _decay(self) -> Sequence[int] | None:
        return self.manifest.decay

    def _publish(self, manifest: Manifest) -> None:
        super()._publish(manifest)
        if self._end is None and manifest.decay:
            self._end = manifest.decay[1]
            self._monitor.say(
                f"validation has levelled off; the rate falls until epoch {self._end}"
            )
        self._history.tell()

    def _next_pause(self) -> float:
        if not self._validate_every:
            return super()._next_pause()
        every = self._whole_rounds(self._validate_every)
        return min((self.state.epoch // every + 1) * every, super()._next_pause())

    def _end_round(self, epochs: range, loss: float) -> None:
        self._history.add(self.state.tallies, epochs, self.state.round_seconds)
        super()._end_round(epochs, loss)
        if self.state.epoch < self._pause:  # that row waits for its validation and its checkpoint
            self._history.tell()

    def _validate(self, checkpoint: Checkpoint) -> None:
        self._monitor.stage(VALIDATING)
        mrr = validation_mrr(self._executor, self._plan, checkpoint, self._valid)
        self.state.validations.append((self.state.epoch, mrr))
        self._monitor.say(f"epoch {self.state.epoch}: validation MRR {mrr:.4f}")
        self._history.validated(mrr)

    def _needs_final_pass(self) -> bool:
        """By the settings, since a graph in format 1 does not say why it has validation triples."""
        asked = self._plan.settings.data.split and self._plan.settings.data.split.valid
        return len(self._valid) > 0 and self._graph.is_held_out("valid") and not asked

    def _manifest_with(self, path: str, checkpoint: Checkpoint) -> Manifest:
        best, decay, epoch = self.manifest.best, self.manifest.decay, self.state.epoch
        if self._validate_every and epoch == self._pause:
            self._validate(checkpoint)
            best = path if self.state.is_best else best
            if self._decays and self._end is None and self._has_levelled_off():
                decay = [epoch, epoch + self._whole_rounds(_DECAY_SHARE * epoch)]
        self._history.save()
        return replace(
            self.manifest, last=path, best=best, decay=decay, needs_final=self._needs_final_pass()
        )


class _FinalPass(Rounds):
    """Some more epochs from the kept checkpoint, on shares that have the validation triples too."""

    def __init__(
        self, session: Session, plan: RunPlan, training_plan: TrainingPlan, manifest: Manifest
    ) -> None:
        super().__init__(session, plan, training_plan, manifest)
        kept = self._epoch_of(self.manifest.kept)
        self._span = [kept, kept + self._whole_rounds(_FINAL_SHARE * kept)]
        self._monitor.final_pass_from, self._end = self._span
        self._monitor.say(
            f"learning the {self._graph.count('valid'):,} triples that were held out for early "
            f"stopping: from epoch {kept} to {self._end}, on all triples"
        )

    def _latest(self) -> str | None:
        return self.manifest.finishing or self.manifest.kept

    def _decay(self) -> Sequence[int] | None:
        return self._span if self._decays else None

    def _restore(self) -> None:
        self.state = State.of(self._run.checkpoint(self._latest()).state)

    def _manifest_with(self, path: str, checkpoint: Checkpoint) -> Manifest:
        if self._is_over():
            return replace(self.manifest, finishing=None, final=path)
        return replace(self.manifest, finishing=path)


def _training_plan(session: Session, plan: RunPlan, *splits: str) -> TrainingPlan:
    """Share the triples of some splits among the groups."""
    session.monitor.stage("sharing out the triples")

    def share() -> TrainingPlan:
        folder = session.run.folder / session.run.fresh("scratch")
        seed = plan.settings.training.seed
        shares = share_out(session.executor, plan.graph, splits, plan.layout, seed, folder)
        return TrainingPlan.of(plan.settings, plan.recipe, plan.graph, plan.layout, shares)

    return session.retrying(share, "scratch")


def train(
    session: Session, plan: RunPlan, manifest: Manifest, on_epoch: OnEpoch | None = None
) -> Manifest:
    training_plan = _training_plan(session, plan, "train")
    return session.retrying(_MainTraining(session, plan, training_plan, manifest, on_epoch).train)


def train_final_pass(session: Session, plan: RunPlan, manifest: Manifest) -> Manifest:
    session.run.sweep("scratch")  # the earlier shares
    training_plan = _training_plan(session, plan, "train", "valid")
    return session.retrying(_FinalPass(session, plan, training_plan, manifest).train)
