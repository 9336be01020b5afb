"""dtransx's side of each part: its own command, as a user would run it."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from common import layout
from generate import generate

import dtransx
from comparison import work
from comparison.case import Case, Found
from comparison.graphs import SPLITS
from comparison.scores import mrr

_SCRIPT = Path(__file__).with_name("with_dtransx.py")


def _data(case: Case, splits: int = 3) -> dict[str, str]:
    return dict(zip(SPLITS[:splits], case.graph.files, strict=False))


def _run(case: Case, name: str, config: dict[str, Any], epochs: int) -> tuple[float, Any, Path]:
    """The whole command's seconds, its metrics and its run folder."""
    folder = case.empty_folder(f"dtransx-{name}")
    (folder / "job.yaml").write_text(json.dumps(config | {"output": "run"}))
    own = layout(threads=case.threads), f"training.epochs={epochs}", "cluster.dashboard=127.0.0.1:0"
    command = sys.executable, "-m", "dtransx.pipeline", "run", folder / "job.yaml"
    ran = case.run(*command, *own, *case.overrides)
    return ran.seconds, json.loads("".join(ran.lines)), folder / "run"


def tables(run: Path) -> dict[str, np.ndarray]:
    """With their rows in the order of the labels."""
    model = dtransx.load(run)
    entities, relations = np.argsort(list(model.entities)), np.argsort(list(model.relations))
    return {
        name: np.asarray(table)[entities if name == "entities" else relations]
        for name, table in model.parameters.items()
    }


def trained(case: Case, model: str) -> Path:
    """The run of that model's own part, which is made if the part has not been run."""
    run = case.runs / case.name / f"dtransx-{model}" / "run"
    if not (run / "metrics.json").exists():
        throughput(model, replace(case, repeat=1))
    return run


def throughput(model: str, case: Case) -> Found:
    config = work.recipe(model) | {"data": _data(case)}
    if model == "transr":
        config["training"] = {"start_from": str(trained(case, "transe"))}
    if model not in work.RANKED:  # the other splits would only add evaluations to the wait
        config["data"] = _data(case, splits=1)
    _, metrics, run = _run(case, model, config, work.EPOCHS[model])
    found = {"value": metrics["training"]["triples_per_second"]}
    if case.is_first and model != "rotate":
        found["mrr"] = mrr(case.graph, tables(run))
    return found


def evaluation(case: Case) -> Found:
    arguments = json.dumps({"run": str(trained(case, "transe"))})
    return case.run(sys.executable, _SCRIPT, "evaluation", arguments).answer


def _whole(case: Case, epochs: int) -> Found:
    seconds, metrics, _ = _run(case, "quick", work.QUICK | {"data": _data(case)}, epochs)
    quality, training = metrics["test"]["filtered"]["mrr"], metrics["training"]["seconds"]
    return {"value": seconds, "mrr": quality, "training": training, "curve": [(seconds, quality)]}


def quality(case: Case) -> Found:
    if case.is_first:
        _whole(case, epochs=1)
    return _whole(case, work.QUICK_EPOCHS)


def curve(case: Case) -> Found:
    _whole(case, epochs=1)
    return {"curve": [_whole(case, epochs)["curve"][0] for epochs in work.CURVE_EPOCHS]}


def large(threads: int, case: Case) -> Found:
    folder = case.runs / case.name
    if not (folder / "whole").exists():
        generate(folder, *work.LARGE)
        (folder / "whole").touch()
    config = work.recipe("transe") | {"data": {"train": str(folder / "train.tsv")}}
    _, metrics, _ = _run(replace(case, threads=threads), "large", config, work.LARGE_EPOCHS)
    return {"value": metrics["training"]["triples_per_second"]}


def startup(case: Case) -> Found:
    for _ in range(1 + case.is_first):
        seconds, _, _ = _run(case, "startup", {"data": _data(case)}, epochs=1)
    return {"value": seconds}


def bare_cluster(case: Case) -> Found:
    arguments = json.dumps({"threads": case.threads})
    return {"value": case.run(sys.executable, _SCRIPT, "bare_cluster", arguments).seconds}
