"""Progress and warnings on standard error: a bar on a terminal, plain lines elsewhere."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_PER_LINE = 10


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
        if self.seconds_left is not None:
            text += f"  {timedelta(seconds=round(self.seconds_left))} left"
        return text


class Monitor:
    def __init__(self) -> None:
        # Labels and paths are text, never markup.
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar: Progress | None = None
        self._last_line = -float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, text: str) -> None:
        stamp = "" if self._console.is_terminal else f"{datetime.now():%Y-%m-%d %H:%M:%S} "
        self._console.print(stamp + text, soft_wrap=True)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def show(self, status: Status) -> None:
        if self._console.is_terminal:
            if self._bar is None:
                columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
                self._bar = Progress(*columns, console=self._console, redirect_stdout=False)
                self._bar.add_task(str(status), total=status.epochs)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], description=str(status), completed=status.epoch)
        elif (
            status.epoch == status.epochs or time.monotonic() - self._last_line > _SECONDS_PER_LINE
        ):
            self._last_line = time.monotonic()
            self.say(str(status))
