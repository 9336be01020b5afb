"""Where training stands."""

import math
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@dataclass(frozen=True)
class Status:
    epoch: float  # a long one shows how far it has come
    epochs: int | None  # None where validation decides
    loss: float  # for each triple, in the last epoch
    triples_per_second: float
    seconds_left: float | None

    @classmethod
    def at(
        cls, now: Fraction, epochs: int | None, loss: float, speed: float, left: float | None
    ) -> "Status":
        epoch = int(now) if now.denominator == 1 else math.floor(now * 100) / 100
        return cls(epoch, epochs, loss, speed, left)

    def __str__(self) -> str:
        text = f"epoch {self.epoch}" + (f"/{self.epochs}" if self.epochs else "")
        text += f"  loss {self.loss:.4g}  {self.triples_per_second:,.0f} triples/s"
        if self.seconds_left:
            text += f"  {clock(self.seconds_left)} left"
        return text
