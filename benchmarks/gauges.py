"""The peak memory of a process with all that it starts, and the peak size of a folder."""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil

_TURNS_PER_SEARCH = 10  # looking for processes and files costs more than reading their memory


def _tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _resident(processes: list[psutil.Process]) -> dict[int, int]:
    """Bytes by process. Shared libraries count once for each, so the sum errs high."""
    found = {}
    for process in processes:
        with suppress(psutil.Error):
            found[process.pid] = process.memory_info().rss
    return found


def tree_memory(pid: int) -> dict[int, int]:
    return _resident(_tree(pid))


def folder_bytes(folder: Path) -> int:
    """On disk, with a file that has several names counted once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).lstat()
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


class Gauge:
    """Samples while its ``with`` block runs. By default it watches this process."""

    def __init__(
        self, pid: int | None = None, folder: Path | None = None, every: float = 0.05
    ) -> None:
        self._pid, self._folder, self._every = pid or os.getpid(), folder, every
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._watch)
        self.samples: list[tuple[float, int]] = []  # seconds since the start, and all memory
        self.by_process: dict[int, int] = {}  # each one's own peak
        self.disk = 0
        self.seconds = 0.0

    @property
    def memory(self) -> int:
        """The most that all the processes held at one time."""
        return max(held for _, held in self.samples)

    def _watch(self) -> None:
        start = time.perf_counter()
        for turn in count():
            is_last = self._stop.is_set()
            if is_last or turn % _TURNS_PER_SEARCH == 0:
                processes = _tree(self._pid)
                self.disk = max(self.disk, folder_bytes(self._folder) if self._folder else 0)
            held = _resident(processes)
            self.seconds = time.perf_counter() - start
            self.samples.append((self.seconds, sum(held.values())))
            for pid, size in held.items():
                self.by_process[pid] = max(size, self.by_process.get(pid, 0))
            if is_last:
                return
            self._stop.wait(self._every)

    def __enter__(self) -> "Gauge":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._thread.join()


def measure(
    command: Sequence[Any], folder: Path | None = None, **options: Any
) -> tuple[Gauge, str]:
    """Run a command to its end. Returns its gauge and its standard output."""
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process,
        Gauge(process.pid, folder) as gauge,
    ):
        output, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command, output)
    return gauge, output
