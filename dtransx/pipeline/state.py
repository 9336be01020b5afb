"""How far training has come. It is stored with each checkpoint, so resuming changes nothing."""

from dataclasses import dataclass, field

from dtransx.config.settings import Training

_SMALLEST_GAIN = 1e-3  # of the best MRR so far
_BLIND_VALIDATIONS = 10


@dataclass
class State:
    epoch: int = 0
    seconds: float = 0.0
    loss: float | None = None
    validations: list[tuple[int, float]] = field(default_factory=list)  # epoch, filtered MRR

    @property
    def is_best(self) -> bool:
        """Whether the last validation beat every one before it."""
        *before, last = (mrr for _, mrr in self.validations)
        return all(last > mrr for mrr in before)

    def has_stalled(self, patience: int) -> bool:
        scores = [mrr for _, mrr in self.validations]
        before, since = scores[:-patience], scores[-patience:]
        return bool(before) and max(since) <= max(before) * (1 + _SMALLEST_GAIN)


def last_epoch(training: Training, can_validate: bool) -> int | None:
    """Where training ends, unless validation decides that."""
    if training.epochs is None and not can_validate:
        return _BLIND_VALIDATIONS * (training.validate_every or 1)
    return training.epochs
