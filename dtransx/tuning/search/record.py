"""What a search remembers, so that it resumes: its settings, and each trial's results."""

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from dtransx.tuning.search.space import Values, describe

UNFINISHED, COMPLETE, STOPPED, FAILED = "unfinished", "complete", "stopped", "failed"
_FINALISTS = 3

Curve = list[tuple[int, float]]  # the epoch and the MRR of each validation


@dataclass
class Trial:
    """One combination of values. Its lists are by seed, and all else is of the first seed's run."""

    number: int  # from 1
    values: Values
    state: str = UNFINISHED
    curve: Curve = field(default_factory=list)
    epochs: int = 0
    seconds: float = 0.0
    error: str | None = None
    mrrs: list[float] = field(default_factory=list)  # on the validation triples
    metrics: list[dict[str, Any]] = field(default_factory=list)  # if it has been a winner

    def __str__(self) -> str:
        return f"trial {self.number} ({describe(self.values)})"

    @property
    def mrr(self) -> float | None:
        """Of a trial that was stopped, the best that it had reached."""
        return self.mrrs[0] if self.mrrs else max((mrr for _, mrr in self.curve), default=None)


@dataclass
class Record:
    number: int  # of the search in its output folder; ``--overwrite`` begins the next
    fixed: dict[str, Any]  # by dotted key, all that may not change
    inputs: Any
    origin: dict[str, Any] | None = None
    weight: float | None = None  # the regularizer's, if short trials chose it for the config
    trials: list[Trial] = field(default_factory=list)
    result: dict[str, Any] | None = None  # once a winner has been tested

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Record":
        return replace(cls(**stored), trials=[Trial(**each) for each in stored["trials"]])

    def reopen(self) -> None:
        """A trial whose first run was refused, or ran out of memory, may find more room now."""
        self.result = None
        for trial in self.trials:
            if trial.state == FAILED and not trial.seconds:
                trial.state, trial.error = UNFINISHED, None

    def ranked(self) -> list[Trial]:
        """The complete trials, the best first."""
        complete = [trial for trial in self.trials if trial.state == COMPLETE]
        return sorted(complete, key=lambda trial: -trial.mrrs[0])

    def finalists(self) -> list[Trial]:
        """The best few. The first trial is among them, as the one for a winner to beat."""
        return sorted(self.ranked(), key=lambda trial: trial.number > 1)[:_FINALISTS]

    def winner(self, seeds: int) -> Trial:
        """A search that was extended may have had other finalists before."""
        repeated = [trial for trial in self.ranked() if len(trial.mrrs) >= seeds]
        return max(repeated, key=lambda trial: fmean(trial.mrrs[:seeds]))
