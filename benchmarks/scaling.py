"""What more nodes and groups gain and cost: measured on two cores, and modelled beyond them.

`speed` times one node, two groups and two nodes, which needs an idle machine. `apart` does so with
a process for each node, so that blocks cross a socket. `quality` compares many groups with one
node. `crowd` runs 8 groups of 8 nodes on 16 worker processes. `model` fits a cost model to `apart`
and `crowd`. Figures are kept, so name other --runs to measure anew.
"""

import math
import os
import resource
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from common import PIPELINES, command_line, hardware, header, once, row, split_files
from distributed import Client, SpecCluster, get_task_stream
from distributed.deploy.subprocess import SubprocessCluster
from generate import generate

import dtransx
from dtransx.cluster.connect import connect
from dtransx.cluster.worker import Worker
from dtransx.config.stated import stated
from dtransx.configurator.capacity import Capacity, local_workers
from dtransx.configurator.memory import Sizes
from dtransx.configurator.resolve import resolve
from dtransx.pipeline.request import Request

Job = Figures = dict[str, Any]

GENERATED = Sizes(200_000, 100, 5_000_000, 1600, 3200)  # the paper's time table has this graph
LARGE = Sizes(1_000_000, 600, 10_000_000, 1600, 3200)  # with the default recipe's rows
MODELLED = (1, 1), (1, 8), (8, 1), (4, 4), (1, 64), (8, 8), (64, 1)
NETWORK = 10e9 / 8  # bytes per second that each machine sends and receives
CORES = 16  # of a modelled machine


class Case(NamedTuple):
    recipe: str
    graph: str
    epochs: int


class Layout(NamedTuple):
    groups: int
    nodes: int
    processes: int | None = None  # unless the run chooses

    def __str__(self) -> str:
        return f"{self.groups} x {self.nodes}" + ", 2 processes" * (self.processes == 2)


CASES = {
    "paper-go": Case("paper", "gene-ontology", 1000),
    "paper-generated": Case("paper", "generated", 100),
    "default-go": Case("default", "gene-ontology", 10),
    "default-generated": Case("default", "generated", 2),
}
ONE_NODE = Layout(1, 1)
TOGETHER, APART = ((Layout(2, 1, count), Layout(1, 2, count)) for count in (None, 2))
LEAST_SPEED_UP = {"paper": 1.6, "default": 1.8}


def data_of(graph: str, runs: Path) -> dict[str, str]:
    """The rule for rounds was chosen on gene-ontology, so its validation triples are ranked."""
    if graph == "generated":
        folder = runs / "scaling-graph"
        if not folder.exists():
            counts = GENERATED.triples, GENERATED.entities, GENERATED.relations
            generate(folder.with_suffix(".partial"), *counts, test=5000)
            folder.with_suffix(".partial").rename(folder)
        return {split: str(folder / f"{split}.tsv") for split in ("train", "test")}
    files = split_files(graph)
    return {"train": files["train"], "test": files["valid"]} if graph == "gene-ontology" else files


def job_of(case: Case, layout: Layout, args: Namespace) -> Job:
    job: Job = {"evidence": False}
    if case.recipe == "paper":
        job = yaml.safe_load((PIPELINES / "transe-wn18.yaml").read_text())
    elif case.epochs <= 4:  # or all would be warm-up
        job["merge"] = {"warmup_epochs": 1}
    job |= {
        "data": data_of(case.graph, args.runs),
        "groups": [{"nodes": layout.nodes, "threads": 1}] * layout.groups,
        "training": {"epochs": case.epochs},
        "cluster": {"workers": layout.processes, "dashboard": "127.0.0.1:0"},
        "output": str(args.runs / "scaling"),
    }
    return stated(job, args.set)


def figures_of(job: Job, metrics: Figures) -> Figures:
    folder = Path(job["output"])
    history = np.genfromtxt(folder / "history.csv", delimiter=",", names=True, ndmin=1)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    return metrics["test"]["filtered"] | {
        "seconds": metrics["training"]["seconds"],
        "rounds": history["seconds"].tolist(),
        "round": config["training"]["epochs_per_round"],
        "warmup_nodes": config["merge"]["warmup_nodes"],
    }


def computed(tasks: list[dict], name: str) -> float:
    spans = (span for task in tasks if name in str(task["key"]) for span in task["startstops"])
    return sum(span["stop"] - span["start"] for span in spans if span["action"] == "compute")


def measured(case: Case, layout: Layout, args: Namespace, turn: int = 0) -> Figures:
    def measure() -> Figures:
        job = job_of(case, layout, args)
        settings = Request.of(job, ()).settings
        with connect(settings, local_workers(settings)) as client, get_task_stream(client) as tasks:
            metrics = dtransx.run(job, client, overwrite=True).metrics
            logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
        return figures_of(job, metrics) | {
            "training": computed(tasks.data, "train"),
            "merging": computed(tasks.data, "merge ent"),
            "moving": [(each["total"], each["duration"]) for log in logs.values() for each in log],
        }

    name = "-".join(map(str, ["scaling", *case, *layout, turn]))
    return once(args.runs / f"{name}.json", measure)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def speed(args: Namespace, layouts: Sequence[Layout] = TOGETHER) -> None:
    """All of training is timed, with its warm-up and checkpoints.

    A virtual machine's speed drifts, so the layouts take turns, and each one's median counts.
    """
    for name in args.cases:
        case, runs = CASES[name], {layout: [] for layout in (ONE_NODE, *layouts)}
        for turn, layout in product(range(args.turns), runs):
            runs[layout].append(measured(case, layout, args, turn))
        medians = {
            layout: own[0] | {"seconds": np.median([run["seconds"] for run in own])}
            for layout, own in runs.items()
        }
        header(name, "Epochs a round", "Seconds", "Speed-up", "Hits@10", "MRR", "Target")
        alone = medians[ONE_NODE]
        for layout, found in medians.items():
            gain, loss = alone["seconds"] / found["seconds"], alone["hits@10"] - found["hits@10"]
            is_met = gain >= LEAST_SPEED_UP[case.recipe] and loss <= 0.01
            cells = f"{found['seconds']:.1f}", f"{gain:.2f}"
            ranks = (f"{found[key]:.4f}" for key in ("hits@10", "mrr"))
            row(layout, found["round"], *cells, *ranks, verdict(is_met) * (layout != ONE_NODE))


def quality(args: Namespace) -> None:
    header("Recipe, graph, epochs", "Groups x nodes", "One node's MRR", "MRR", "Target")
    for case, layout, allowed in (
        (Case("default", "fb15k237", 10), Layout(4, 2), 0.005),
        (CASES["default-go"], Layout(8, 1), 0.01),
        (CASES["paper-go"], Layout(8, 1), 0.01),
    ):
        alone, found = (measured(case, each, args)["mrr"] for each in (ONE_NODE, layout))
        cells = f"{alone:.4f}", f"{found:.4f}", verdict(alone - found <= allowed)
        row(", ".join(map(str, case)), layout, *cells)


def scheduler_load(dask_scheduler) -> tuple[float, int, int]:
    """Its CPU seconds, the tasks that it has been given, and the most memory that it has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return time.process_time(), dask_scheduler.n_tasks, peak


def many_workers() -> SpecCluster:
    """With the scheduler in a process of its own, so that its load can be told apart."""
    os.environ["DASK_LOGGING__DISTRIBUTED"] = "error"  # nobody reads the scheduler's pipe
    return SubprocessCluster(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_class="distributed.Worker",
        n_workers=16,
        threads_per_worker=4,
        worker_kwargs={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    )


def crowded(args: Namespace) -> Figures:
    def measure() -> Figures:
        job = job_of(Case("default", "fb15k237", 2), Layout(8, 8, 1), args)
        job["cluster"]["wait_seconds"] = 300
        job["regularizer"] = {"weight": 0.05}  # trials would add to the scheduler's load
        alone = dtransx.run(job, overwrite=True)
        wanted = {name: np.asarray(table) for name, table in alone.parameters.items()}
        with many_workers() as cluster, Client(cluster) as client:
            client.wait_for_workers(16)
            before = client.run_on_scheduler(scheduler_load)
            model = dtransx.run(job, client, overwrite=True)
            after = client.run_on_scheduler(scheduler_load)
        if not all(np.array_equal(model.parameters[name], wanted[name]) for name in wanted):
            sys.exit("8 x 8 on 16 workers differs from the same run in one process")
        load = {"scheduling": after[0] - before[0], "tasks": after[1] - before[1], "peak": after[2]}
        return figures_of(job, model.metrics) | load

    return once(args.runs / "scaling-crowd.json", measure)


def crowd(args: Namespace) -> None:
    found = crowded(args)
    first, later = found["rounds"]
    header("8 x 8, same bits as one process", "Warm-up's epoch, s", "A later one, s", "Target")
    cells = f"{first:.1f}", f"{later:.1f}", verdict(first <= 1.5 * later)
    row(f"{found['warmup_nodes']} nodes warm up", *cells)
    header("Tasks", "Scheduler CPU, s", "Its peak, MB")
    row(f"{found['tasks']:,}", f"{found['scheduling']:.0f}", f"{found['peak'] / 1e6:.0f}")


class Rates(NamedTuple):
    """Seconds for each."""

    triple: float
    merged_byte: float  # of a replica
    moved_byte: float
    task: float

    @classmethod
    def fitted(cls, args: Namespace) -> "Rates":
        case, load = CASES["default-generated"], crowded(args)
        alone, groups, nodes = (measured(case, each, args) for each in (ONE_NODE, *APART))
        training = np.mean([each["training"] for each in (alone, groups, nodes)])
        moved, seconds = np.array(groups["moving"] + nodes["moving"], float).T
        return cls(
            training / (case.epochs * GENERATED.triples),
            groups["merging"] / (2 * GENERATED.entity_table),
            moved @ seconds / (moved @ moved),
            load["scheduling"] / load["tasks"],
        )

    def epoch(self, sizes: Sizes, groups: int, nodes: int, cores: int = 1) -> float:
        """Each node's work and traffic, unless the scheduler takes longer."""
        shard = sizes.entity_table / nodes
        training = self.triple * sizes.triples / (groups * nodes * cores)
        # A node fetches both hands of a new deal, and then one for each step.
        moved = (groups * nodes > 1) * shard + (nodes > 1) * (2 * nodes - 2) * shard / 2
        merging = shard * (self.merged_byte / cores + (1 - 1 / groups) * self.moved_byte)
        tasks = groups * (nodes > 1) * 4 * math.comb(2 * nodes, 2)
        return max(training + moved * self.moved_byte + merging * (groups > 1), tasks * self.task)


def warmup_nodes(groups: int, nodes: int, cores: int) -> int:
    """Those that a run on the large graph would choose."""
    layout = [{"nodes": nodes, "threads": cores}] * groups
    request = Request.of({"data": {"train": "large.tsv"}, "groups": layout}, ())
    workers = [Worker(str(n), str(n), cores, 0) for n in range(groups * nodes)]
    settings = resolve(request.settings, Capacity.of(workers), LARGE, request.keys)
    return settings.merge.warmup_nodes or nodes


def model(args: Namespace) -> None:
    rates = Rates.fitted(args)
    print(
        f"\nfitted: {1e6 * rates.triple:.1f} us a triple, {1e-9 / rates.moved_byte:.2f} GB/s "
        f"moved, {1e-9 / rates.merged_byte:.2f} GB/s merged, {1e3 * rates.task:.2f} ms a task"
    )
    header("Generated graph", "Last epoch, s", "Model, s")
    for layout in (ONE_NODE, *APART):
        last = measured(CASES["default-generated"], layout, args)["rounds"][-1]
        row(layout, f"{last:.1f}", f"{rates.epoch(GENERATED, *layout[:2]):.1f}")
    rates = rates._replace(moved_byte=max(rates.moved_byte, 1 / NETWORK))
    header("Large graph, s an epoch", *(str(Layout(*each)) for each in MODELLED))
    for cores in (1, CORES):
        pools = [(1, warmup_nodes(*each, cores)) for each in MODELLED]
        for name, layouts in ((f"{cores} cores a node", MODELLED), ("In the warm-up", pools)):
            row(name, *(f"{rates.epoch(LARGE, *each, cores):.1f}" for each in layouts))


def main() -> None:
    parts = {"speed": speed, "apart": partial(speed, layouts=APART)}
    parts |= {"quality": quality, "crowd": crowd, "model": model}
    parser = command_line(__doc__, list(parts))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="to time")
    parser.add_argument("--turns", type=int, default=1, help="runs of each layout that is timed")
    args = parser.parse_args()
    args.runs = args.runs.absolute()
    args.runs.mkdir(parents=True, exist_ok=True)
    print(hardware())
    for part in args.only:
        parts[part](args)


if __name__ == "__main__":
    main()
