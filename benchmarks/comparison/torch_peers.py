"""The sides of PyTorch-BigGraph and PyKEEN, whose own scripts run in their own environments."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from comparison import work
from comparison.case import Case, Found, Ran
from comparison.scores import mrr

_SCRIPTS = {work.BIGGRAPH: "with_biggraph.py", work.PYKEEN: "with_pykeen.py"}
_COMPLEX = {
    "dimension": work.DIM,
    "num_uniform_negs": work.SHARED_NEGATIVES,
    "num_batch_negs": 0,  # its usual 50 and 50 are no faster
    "batch_size": 2000,  # of an optimizer's step
    "lr": 0.1,
    "num_epochs": work.EPOCHS["complex"],
}
_ROTATE = {"dim": work.DIM, "negatives": work.OWN_NEGATIVES, "batch_size": 1024, "seconds": 10}
_QUICK: dict[str, dict[str, Any]] = {
    work.BIGGRAPH: {
        "dimension": 200,
        "num_uniform_negs": 500,
        "num_batch_negs": 0,
        "lr": 0.1,
        "relation_lr": 0.4,
        "max_norm": 1.5,  # its only regularizer
        "num_epochs": 6,
    },
    work.PYKEEN: {"dim": 100, "epochs": 3, "batch_size": 256, "lr": 0.3, "scale": 0.1},
}


def ask(peer: str, case: Case, task: str, **arguments: Any) -> Ran:
    return case.ask(peer, _SCRIPTS[peer], task, **arguments)


def _speed(case: Case, ran: Ran) -> Found:
    return {"value": len(case.graph.triples["train"]) / ran.answer["epoch_seconds"]}


def _mrr(case: Case, folder: Path, epoch: int, **options: Any) -> float:
    return mrr(case.graph, np.load(folder / f"epoch-{epoch}.npz"), **options)


def complex_throughput(case: Case) -> Found:
    folder = case.empty_folder("biggraph")
    own = {"files": case.graph.files, "folder": str(folder), "workers": case.threads}
    found = _speed(case, ask(work.BIGGRAPH, case, "throughput", **own, **_COMPLEX))
    return found | ({"mrr": _mrr(case, folder, work.EPOCHS["complex"])} if case.is_first else {})


def rotate_throughput(case: Case) -> Found:
    return _speed(case, ask(work.PYKEEN, case, "throughput", files=case.graph.files, **_ROTATE))


def quality(peer: str, case: Case) -> Found:
    """The curve has, for each epoch, the time of the command without the later epochs.

    The epochs after the first that reaches the goal are not charged.
    """
    folder = case.empty_folder("snapshots")
    own = {"workers": case.threads} if peer == work.BIGGRAPH else {}
    ran = ask(
        peer, case, "whole", files=case.graph.files, folder=str(folder), **own, **_QUICK[peer]
    )
    told, scored = ran.answer, partial(_mrr, case, folder, split="test", most=None)
    seconds, training = (total - told["saving"] for total in (ran.seconds, told["training"]))
    curve = [(seconds - sooner, scored(epoch)) for epoch, sooner in enumerate(told["sooner"], 1)]
    reached = (point for point in curve if point[1] >= work.NEAR_GOAL)
    value, found = next(reached, (seconds, told["mrr"]))
    return {"value": value, "mrr": found, "training": training - (seconds - value), "curve": curve}


def versions(peer: str, case: Case) -> str:
    """Asking also compiles its modules, so that no measurement waits for that."""
    return ask(peer, case, "versions").answer
