"""One turn of one side: its graph, its cores and its environment."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from comparison.graphs import Graph, public_graph

Found = dict[str, Any]  # what a side measured; "value" is the figure that is compared
_UNSET = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


class Ran(NamedTuple):
    seconds: float
    lines: list[str]
    arrivals: list[float]  # of each line

    @property
    def answer(self) -> Any:
        return json.loads(self.lines[-1])


@dataclass(frozen=True)
class Case:
    runs: Path
    peers: Mapping[str, Path]  # each one's Python, or its folder of binaries
    overrides: Sequence[str]  # of dtransx's settings
    name: str = ""  # of the graph
    threads: int = 1
    repeat: int = 0

    @property
    def graph(self) -> Graph:
        return public_graph(self.name, self.runs)

    @property
    def is_first(self) -> bool:
        """Quality is scored, and caches are warmed, in the first repeat only."""
        return self.repeat == 0

    def empty_folder(self, name: str) -> Path:
        folder = self.runs / self.name / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def run(self, *command: object, **variables: str) -> Ran:
        """To its end, on as many cores as the case has threads."""
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: self.threads]))
        words, log = ["taskset", "-c", cores, *map(str, command)], self.runs / "last.log"
        kept = {key: value for key, value in os.environ.items() if key not in _UNSET}
        lines, arrivals, start = [], [], time.perf_counter()
        with (
            log.open("w") as errors,
            subprocess.Popen(
                words, stdout=subprocess.PIPE, stderr=errors, text=True, env=kept | variables
            ) as process,
        ):
            for line in process.stdout or ():
                arrivals.append(time.perf_counter())
                lines.append(line)
        if process.returncode:
            sys.exit(f"{' '.join(words)}\nended with {process.returncode}:\n{log.read_text()}")
        return Ran(time.perf_counter() - start, lines, arrivals)

    def ask(self, peer: str, script: str, task: str, **arguments: Any) -> Ran:
        """Run a task of one of the scripts beside this file, with a PyTorch peer's Python."""
        own = {"OMP_NUM_THREADS": str(self.threads), "PYSTOW_HOME": str(self.runs / "pystow")}
        command = self.peers[peer], Path(__file__).with_name(script), task, json.dumps(arguments)
        return self.run(*command, **own, **_KEEP_FREED_MEMORY)
