"""The report's share of a run under default settings. Run it again to resume.

    python benchmarks/report.py

Graphs are read from $DTRANSX_DATA. The target is a tenth, with a warm compile cache.
"""

import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
from common import command_line, hardware, header, once, row, split_files

from dtransx.pipeline import stages

GRAPHS = ["umls", "fb15k237"]
TARGET = 0.1


def clocks() -> np.ndarray:
    """Wall-clock seconds, and the CPU seconds of this process and its workers."""
    own = psutil.Process()
    cpu = sum(sum(each.cpu_times()[:4]) for each in [own, *own.children(recursive=True)])
    return np.array([time.perf_counter(), cpu])


def measure(graph: str, output: Path, overrides: list[str]) -> dict[str, Any]:
    report, seconds = stages.report, []

    def timed(*arguments: Any) -> None:
        started = clocks()
        report(*arguments)
        seconds.extend([clocks() - started, clocks()])

    config = {"data": split_files(graph), "cluster": {"dashboard": "127.0.0.1:0"}, "output": output}
    started = clocks()
    with patch.object(stages, "report", timed):
        model = stages.run(config, overrides, overwrite=True)
    (spent, ended), page = seconds, (output / "report.html").read_text("utf-8")
    return {
        "run": (ended - started).tolist(),
        "report": spent.tolist(),
        "relations": len(model.relations),
        "covered": page.count('<details id="relation-'),
        "bytes": len(page.encode()),
    }


def main() -> None:
    args = command_line(__doc__, GRAPHS).parse_args()
    (runs := args.runs.resolve()).mkdir(parents=True, exist_ok=True)

    def measured(graph: str, name: str) -> dict[str, Any]:
        return once(runs / f"{name}.json", lambda: measure(graph, runs / name, args.set))

    measured("nations", "report-compiling")
    found = {graph: measured(graph, f"report-{graph}") for graph in args.only}
    print(hardware())
    header("Graph", "Run, s", "Report, s", "Share", "Of CPU time", "Relations covered", "MB")
    for graph, each in found.items():
        share, of_cpu = np.divide(each["report"], each["run"]).tolist()
        row(
            graph,
            f"{each['run'][0]:.1f}",
            f"{each['report'][0]:.2f}",
            f"{share:.3f}" + " (missed)" * (share > TARGET),
            f"{of_cpu:.3f}",
            f"{each['covered']:,} of {each['relations']:,}",
            f"{each['bytes'] / 1e6:.2f}",
        )


if __name__ == "__main__":
    main()
