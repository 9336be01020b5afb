"""Where training stands."""

from dataclasses import dataclass
from datetime import timedelta


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@dataclass(frozen=True)
class Status:
    epoch: int
    epochs: int | None  # None where validation decides
    loss: float  # for each triple, in the last epoch
    triples_per_second: float
    seconds_left: float | None

    def __str__(self) -> str:
        text = f"epoch {self.epoch}" + (f"/{self.epochs}" if self.epochs else "")
        text += f"  loss {self.loss:.4g}  {self.triples_per_second:,.0f} triples/s"
        if self.seconds_left:
            text += f"  {clock(self.seconds_left)} left"
        return text
