"""A search's progress: one bar for all its runs, whose own lines go to their logs alone."""

from threading import Lock

from dtransx.monitor.progress import Monitor
from dtransx.monitor.terminal import Terminal


class SearchProgress:
    """The runs call it from their threads."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._lock = monitor, Lock()
        self._things, self._done, self._total = "trials", 0, 1

    def begin(self, things: str, done: int, total: int) -> None:
        self._things, self._done, self._total = things, done, total

    def advance(self, text: str) -> None:
        with self._lock:
            self._done += 1
            self._monitor.say(text)

    def show(self, text: str) -> None:
        with self._lock:
            count = f"{self._done}/{self._total} {self._things} done"
            self._monitor.show_count(f"{count}; {text}", self._done, self._total)

    def warn(self, text: str) -> None:
        """Once, though every run may say the same."""
        with self._lock:
            if text not in self._monitor.warnings:
                self._monitor.warn(text)

    def monitor_of(self, run: str) -> Monitor:
        return Monitor(_RunTerminal(self, run))


class _RunTerminal(Terminal):
    def __init__(self, search: SearchProgress, run: str) -> None:
        super().__init__()
        self._search, self._run = search, run

    def line(self, stamp: str, text: str) -> None:
        if text.startswith("warning: "):
            self._search.warn(text.removeprefix("warning: "))

    def stage(self, name: str) -> None:
        self._search.show(f"{self._run}: {name}")

    def training(self, text: str, epoch: float, epochs: int | None) -> None:
        self.stage(f"epoch {epoch}" + f"/{epochs}" * bool(epochs))
