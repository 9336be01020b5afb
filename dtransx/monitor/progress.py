"""What a run tells its user. ``Monitor`` passes each event to the terminal, log and dashboard."""

import math
import time
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dtransx.errors import InputError, RunError
from dtransx.monitor.log import Log, timestamp
from dtransx.monitor.terminal import Terminal
from dtransx.store.manifest import LOG
from dtransx.store.run import RunFolder
from dtransx.triples.reading.counts import as_typed

if TYPE_CHECKING:
    from distributed import Client

    from dtransx.monitor.dashboard import Dashboard
    from dtransx.monitor.history import History

TRAINING, VALIDATING = "training", "validating"
_SECONDS_PER_LINE, _SECONDS_PER_POST = 10, 1
_LONGEST_LINE, _MOST_WARNINGS = 2000, 50


@dataclass(frozen=True)
class Status:
    """Where training stands."""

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
            text += f"  {timedelta(seconds=round(self.seconds_left))} left"
        return text


def _lines(text: str) -> list[str]:
    """Safe to print, since a message may quote a user's label."""
    return [as_typed(line, _LONGEST_LINE) for line in text.split("\n")]


def _reason(error: Exception) -> str:
    """Why a run failed."""
    if isinstance(error, InputError | RunError | OSError):
        return " ".join(_lines(str(error)))
    return " ".join(_lines(f"{type(error).__name__}: {error} ({LOG} has the traceback)"))


class Monitor:
    """As a context manager, it also logs the error that ends a run."""

    def __init__(self, terminal: Terminal | None = None) -> None:
        self._terminal = terminal or Terminal()
        self._log = Log()
        self._dashboard: Dashboard | None = None
        self._status: Status | None = None
        self._unprinted: Status | None = None  # to be said when training ends
        self._last_line = self._last_post = -float("inf")
        self._stage, self._stage_began = "", 0.0
        self.history: History | None = None
        self.warnings: list[str] = []
        self.timings: dict[str, float] = defaultdict(float)  # seconds, by stage
        self.steps: dict[str, list[str]] = {}  # by stage, in the order in which those began
        self.trials: dict[str, dict[float, float | None]] = {}  # a setting's values and their MRR
        self.final_pass_from: int | None = None  # an epoch, after which the history has no rows
        self.results: dict[str, Any] = {}  # for the live page to end with

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._terminal.close()
        if isinstance(error, InputError | RunError):
            self.log(f"error: {error}")
        elif isinstance(error, Exception):
            self.log_traceback(error)
        elif error:
            self.log("stopped")

    def keep_log(self, run: RunFolder) -> None:
        """Write the log, with its lines so far. Call this once the folder is this run's."""
        self._log.open(run, self.warn)

    def log(self, text: str) -> None:
        """To the log alone."""
        self._log.write(_lines(text))

    def log_traceback(self, error: BaseException) -> None:
        self.log("".join(traceback.format_exception(error)).rstrip())

    def say(self, text: str) -> None:
        """To the terminal and the log."""
        for line in _lines(text):
            self._terminal.line(timestamp(), line)
        self.log(text)

    def warn(self, text: str) -> None:
        """Like ``say``, and the live page and the report repeat it."""
        if len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(" ".join(_lines(text)))
        self.say(f"warning: {text}")

    def conclude(self, text: str) -> None:
        """Like ``say``, and the live page ends with it."""
        self.results["summary"] = text
        self.say(text)

    def fail(self, reason: str) -> None:
        """The live page ends with this, also where the caller goes on."""
        self.results |= {"ending": "failed", "reason": reason}

    def _say_or_log(self, text: str) -> None:
        """What a bar shows needs no line of its own."""
        (self.log if self._terminal.has_bar else self.say)(text)

    def _time_stage(self) -> None:
        began, self._stage_began = self._stage_began, time.perf_counter()
        if self._stage:
            self.timings[self._stage] += self._stage_began - began

    def stage(self, name: str) -> None:
        """End the current stage, and begin this one."""
        if name == self._stage:
            return
        is_training = name in (TRAINING, VALIDATING)
        self._time_stage()
        if self._unprinted and not is_training:
            self.say(str(self._unprinted))
            self._unprinted = None
        if name not in self.timings and name != VALIDATING:
            self._say_or_log(name)
        self._stage = name
        self.steps.setdefault(name, [])
        if is_training and self._status:
            self._draw(self._status, "" if name == TRAINING else name)
        else:
            self._terminal.stage(name)
        self._post()

    def step(self, text: str) -> None:
        """Tell the live page how far the current stage has come."""
        steps, text = self.steps.setdefault(self._stage, []), as_typed(text, _LONGEST_LINE)
        if text in steps:  # lost work is repeated from there
            del steps[steps.index(text) :]
        steps.append(text)
        self._post()

    def follow_trials(
        self, setting: str, values: Sequence[float], results: Iterable[np.ndarray]
    ) -> list[np.ndarray]:
        """The reciprocal ranks that each value gets. The live page shows them as they come."""
        tried, found = self.trials.setdefault(setting, {}), []
        tried |= dict.fromkeys(values)
        self._post()
        for value, ranks in zip(values, results, strict=True):
            found.append(ranks)
            tried[value] = float(ranks.mean())
            self._post()
        return found

    def stages(self) -> dict[str, Any]:
        """What the pages show of the stages so far, as JSON."""
        return {
            "all": [(name, self.timings.get(name), steps) for name, steps in self.steps.items()],
            "trials": [(name, sorted(tried.items())) for name, tried in self.trials.items()],
        }

    def show(self, status: Status) -> None:
        """The bar follows every status; lines and the live page only one now and then."""
        self._status = self._unprinted = status
        self._draw(status)
        if time.monotonic() - self._last_line > _SECONDS_PER_LINE and status.epoch != status.epochs:
            self._last_line = time.monotonic()
            self._say_or_log(str(status))
            self._unprinted = status if self._terminal.has_bar else None
        if time.monotonic() - self._last_post > _SECONDS_PER_POST:
            self._post()

    def show_count(self, text: str, done: int, total: int) -> None:
        """Likewise, for a stage that consists of so many runs."""
        self._terminal.training(text, done, total)
        if time.monotonic() - self._last_line > _SECONDS_PER_LINE:
            self._last_line = time.monotonic()
            self._say_or_log(text)

    def _draw(self, status: Status, note: str = "") -> None:
        self._terminal.training(f"{status}  {note}".rstrip(), status.epoch, status.epochs)

    def _post(self, outcome: dict[str, Any] | None = None) -> None:
        if self._dashboard:
            view: dict[str, Any] = {
                "stage": self._stage,
                "stages": self.stages(),
                "is_training": self._stage in (TRAINING, VALIDATING),
                "ending": None,
                "status": asdict(self._status) if self._status else None,
                "final_pass_from": self.final_pass_from,
                "history": self.history.overview() if self.history else None,
                "warnings": self.warnings,
            }
            self._dashboard.post(view | (outcome or {}))
            self._last_post = time.monotonic()

    @contextmanager
    def dashboard(self, client: "Client", run: RunFolder) -> Iterator[None]:
        """Show the run on a page of this client's dashboard."""
        from dtransx.monitor.dashboard import Dashboard

        try:
            self._dashboard = Dashboard(client, run.folder, self.warn)
            self.say(f"dashboard: {self._dashboard.link}")
        except Exception as error:  # it depends on parts of Dask that are not public
            self.warn(f"the dashboard has no dtransx page, and the run goes on: {error!r}")
        try:
            yield
            self._time_stage()
            self.results.setdefault("ending", "finished")
        except Exception as error:
            self.fail(_reason(error))
            raise
        except BaseException:
            self.results["ending"] = "stopped"
            raise
        finally:
            self._post({"is_saved": run.has_published} | self.results)
            self._dashboard = None
