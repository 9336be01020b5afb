"""ConvE and R-GCN: quality, groups, ways to merge a network, and an epoch beside PyKEEN's.

Graphs are read from $DTRANSX_DATA/NAME/{train,valid,test}.txt[.gz]. The part ``epoch`` needs
``pip install pykeen``. Run it again to resume.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from common import command_line, hardware, header, layout, once, row, split_files, train
from distributed import Client, LocalCluster

import dtransx
from dtransx.grid import DENSE
from dtransx.merger import reduce
from dtransx.neural.network import Network
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.known import known_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.ranks import FILTERED, rank
from dtransx.trainer.neural_trainer import NeuralBucketTrainer

MODELS = ["conve", "rgcn"]
GRAPHS = ["umls", "nations", "codex-s", "fb15k237", "wn18rr"]
MERGE_GRAPH, MERGE_EPOCHS = "codex-s", 8
EPOCHS = {
    "ConvE, 8 channels": {"name": "conve", "dim": 200, "channels": 8},
    "ConvE, 32 channels": {"name": "conve", "dim": 200, "channels": 32},
    "R-GCN, 5 blocks": {"name": "rgcn", "dim": 100, "layers": 1, "blocks": 5, "batches": 16},
}


def _figures(metrics: dict[str, Any]) -> tuple[object, ...]:
    test, training = metrics["test"]["filtered"], metrics["training"]
    shares = (f"{test[key]:.3f}" for key in ("mrr", "hits@10"))
    return *shares, training["epochs"], f"{training['seconds']:.0f}"


def shipped(runs: Path, models: list[str], groups: int, overrides: list[str]) -> None:
    header(f"{groups} group(s)", "MRR", "Hits@10", "Epochs", "Seconds of training")
    for config in (f"{model}-fb15k237" for model in models):
        output = runs / f"{config}-{groups}"
        row(config, *_figures(train(config, output, layout(groups), *overrides)))


def defaults(runs: Path, models: list[str], graphs: list[str], overrides: list[str]) -> None:
    header("Model", "Graph", "Groups", "MRR", "Hits@10", "Epochs", "Seconds of training")
    for graph in graphs:
        data = f"data={json.dumps(split_files(graph))}"
        for model in models:
            for groups in (1, 2):
                own = data, f"model={model}", "evaluation.unseen=tie", layout(groups), *overrides
                metrics = train("default", runs / f"{model}-{graph}-{groups}", *own)
                row(model, graph, groups, *_figures(metrics))


def _run_here(output: Path, graph: str, groups: int = 1, **sections: Any) -> LoadedRun:
    """With its worker in this process, where a patch reaches it."""
    ports = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp://", **ports}
    layout = [{"nodes": 1, "threads": 1}] * groups
    config = {"data": split_files(graph), "groups": layout, "output": output, **sections}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        dtransx.run(config, client, overwrite=True)
    return LoadedRun(output)


def _merged_by(rule: Callable[..., np.ndarray], output: Path, groups: int) -> dict[str, float]:
    """Validation MRRs, where ``rule(mean, start, first group's)`` gives the merged network."""
    merge, seen = reduce._merge, {}

    def by_rule(plan: reduce.MergePlan, kind: str, block: int, versions: Any) -> Any:
        merged = merge(plan, kind, block, versions)
        if kind == DENSE:
            seen["first"] = first = versions[0]
            start = seen.get("start", merged)  # unknown at the first merge
            for column in plan.recipe.compiled.rows[DENSE].parameters():
                if "running" not in column.name and "tracked" not in column.name:
                    own = np.s_[:, column.start : column.stop]
                    merged[own] = rule(merged[own], start[own], first[own])
            seen["start"] = merged
        return merged

    with patch.object(reduce, "_merge", by_rule):
        training = {"epochs": MERGE_EPOCHS, "epochs_per_round": 1}
        run = _run_here(output, MERGE_GRAPH, groups, model="conve", training=training)
    return {each: _with_statistics(run, each, seen) for each in ("mean", "first", "anew")}


def _with_statistics(run: LoadedRun, which: str, seen: dict[str, np.ndarray]) -> float:
    """The batch norms' statistics as merged, the first group's, or measured after the merge."""
    embedding, splits = run.embedding.in_memory(), ("train", "valid")
    compiled, entities, relations = (
        embedding.recipe.compiled,
        embedding.entities,
        embedding.relations,
    )
    columns = compiled.rows[DENSE].parameters()
    train, valid = (np.vstack(list(known_triples(run.graph, split))) for split in splits)
    dense = run.checkpoint.read(columns, 0)
    if which == "first":
        for column in (each for each in columns if "running" in each.name):
            own = np.s_[:, column.start : column.stop]
            dense[own] = seen.get("first", dense)[own]
    if which == "anew":
        module = Network(compiled.model.network, torch.from_numpy(dense[0])).module
        h, r, t = train.T
        given = entities[np.append(h, t)]
        asked = relations.reshape(2 * len(relations), -1)[np.append(2 * r, 2 * r + 1)]
        parts = np.array_split(np.random.default_rng(0).permutation(len(given)), len(given) // 512)
        with torch.no_grad():
            for some in parts:
                module(torch.from_numpy(given[some]), torch.from_numpy(asked[some]))
    changed = Embedding.of_arrays(embedding.recipe, entities, relations)
    vars(changed)["_form_queries"] = compiled.query_former(lambda *_: dense)
    return float(np.mean(1 / rank(changed, valid, [train, valid])[..., FILTERED]))


def merging(runs: Path) -> None:
    rules: dict[str, tuple[int, Callable[..., np.ndarray]]] = {
        "One group": (1, lambda mean, start, first: mean),
        "The mean": (2, lambda mean, start, first: mean),
        "The sum of the changes": (2, lambda mean, start, first: 2 * mean - start),
        "The first group's": (2, lambda mean, start, first: first),
    }
    header("The network's weights", "Statistics: the mean", "The first group's", "Measured anew")
    for number, (name, (groups, rule)) in enumerate(rules.items()):
        output = runs / f"merge-{number}"
        found = once(output.with_suffix(".json"), partial(_merged_by, rule, output, groups))
        row(name, *(f"{mrr:.3f}" for mrr in found.values()))


def _epoch_seconds(output: Path, model: dict[str, Any]) -> list[float]:
    """CPU seconds of one thread: ours, and PyKEEN's."""
    train_bucket, seconds = NeuralBucketTrainer.train, []

    def timed(*arguments: Any) -> float:
        started, loss = time.thread_time(), train_bucket(*arguments)
        seconds.append(time.thread_time() - started)
        return loss

    files = split_files("fb15k237")
    with patch.object(NeuralBucketTrainer, "train", timed):
        data = {"train": files["train"]}
        run = _run_here(output, "fb15k237", data=data, model=model, training={"epochs": 1})
    settings = run.manifest.settings
    theirs = {
        "file": files["train"],
        "model": settings["model"],
        "optimizer": settings["optimizer"]["name"],
        "queries": settings["training"]["batch_size"] * model.get("batches", 1),
    }
    script = Path(__file__).parent / "comparison" / "with_pykeen.py"
    printed = subprocess.check_output([sys.executable, script, "neural_epoch", json.dumps(theirs)])
    return [seconds[-1], json.loads(printed)]  # the first call only compiles


def epoch(runs: Path) -> None:
    header("CPU seconds of an epoch", "dtransx", "PyKEEN", "Times as fast")
    for number, (name, model) in enumerate(EPOCHS.items()):
        output = runs / f"epoch-{number}"
        ours, theirs = once(output.with_suffix(".json"), partial(_epoch_seconds, output, model))
        row(name, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    parser = command_line(__doc__, ["shipped", "groups", "defaults", "merging", "epoch"])
    parser.add_argument("--models", nargs="+", default=MODELS, help="in the first three parts")
    parser.add_argument("--graphs", nargs="+", default=GRAPHS, help="for the defaults")
    args = parser.parse_args()
    runs = args.runs.resolve() / "neural"
    runs.mkdir(parents=True, exist_ok=True)
    parts = {
        "shipped": partial(shipped, runs, args.models, 1, args.set),
        "groups": partial(shipped, runs, args.models, 2, args.set),
        "defaults": partial(defaults, runs, args.models, args.graphs, args.set),
        "merging": partial(merging, runs),
        "epoch": partial(epoch, runs),
    }
    print(f"{hardware()}, torch {torch.__version__}")
    for part in args.only:
        parts[part]()
