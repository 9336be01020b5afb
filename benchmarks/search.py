"""A search of 30 trials on CoDEx-S, against runs of the defaults. It fails if a target is missed.

    python benchmarks/search.py

The graph is read from $DTRANSX_DATA/codex-s. Costs are of the whole command and its workers, with a
warm compile cache. The search has the default space, and three seeds.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from common import PIPELINES, arguments, hardware, header, once, row, split_files

TRIALS, SEEDS, MOST_RUNS = 30, 3, 10


def timed(command: str, output: Path, *overrides: str) -> dict[str, Any]:
    """What a command prints, with the seconds that it took from an empty folder."""
    shutil.rmtree(output, ignore_errors=True)
    line = [sys.executable, "-m", "dtransx.pipeline", command, str(PIPELINES / "default.yaml")]
    line += [f"data={json.dumps(split_files('codex-s'))}", "cluster.dashboard=127.0.0.1:0"]
    before, started = os.times(), time.perf_counter()
    done = subprocess.run([*line, f"output={output}", *overrides], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return json.loads(done.stdout) | {"wall": time.perf_counter() - started, "cpu": cpu}


def mrr(runs: list[dict[str, Any]], split: str) -> float:
    return fmean(each[split]["filtered"]["mrr"] for each in runs)


if __name__ == "__main__":
    args = arguments(__doc__, ["codex-s"])
    runs = args.runs.resolve()
    runs.mkdir(parents=True, exist_ok=True)

    def measured(name: str, command: str, *overrides: str) -> dict[str, Any]:
        measure = partial(timed, command, runs / name, *overrides, *args.set)
        return once(runs / f"{name}.json", measure)

    print(hardware())
    measured("search-compiling", "run", "training.epochs=1")
    defaults = [measured(f"search-defaults-{n}", "run", f"training.seed={n}") for n in range(SEEDS)]
    search = measured("search", "search", f"search.trials={TRIALS}", f"search.seeds={SEEDS}")
    winners = [json.loads(Path(run, "metrics.json").read_text()) for run in search["runs"]]
    one = {kind: fmean(each[kind] for each in defaults) for kind in ("wall", "cpu")}

    header("", "Seconds", "CPU seconds", "Validation MRR", "Test MRR")
    for name, cost, own in (("A default run", one, defaults), ("The search", search, winners)):
        figures = (f"{mrr(own, split):.4f}" for split in ("valid", "test"))
        row(name, f"{cost['wall']:.0f}", f"{cost['cpu']:.0f}", *figures)
    with (runs / "search" / "trials.csv").open(encoding="utf-8-sig") as file:
        print(f"\n{Counter(each['state'] for each in csv.DictReader(file))}; {search['values']}")
    ratios = {kind: search[kind] / one[kind] for kind in one}
    print("the search costs {wall:.1f} runs, or {cpu:.1f} in CPU time".format(**ratios))
    if max(ratios.values()) > MOST_RUNS or mrr(winners, "valid") < mrr(defaults, "valid"):
        sys.exit(f"missed: at most {MOST_RUNS} runs, and a winner as good as the defaults")
