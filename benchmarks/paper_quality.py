"""The translation models at the paper's settings, on one node and distributed.

Prints filtered Mean Rank / Hits@10 over the whole test split. Run it again to resume.
"""

import argparse
from typing import Any

from common import arguments, hardware, header, layout, row, train

GRAPHS = ("wn18", "fb15k")


def _figures(metrics: dict[str, Any]) -> str:
    filtered = metrics["test"]["filtered"]
    return f"{filtered['mr']:.0f} / {filtered['hits@10']:.3f}"


def compensation(args: argparse.Namespace) -> None:
    header("TransE, 100 epochs", "One node", "4 groups, literal", "4 groups, compensated")
    cases = {
        "one": [layout()],
        "literal": [layout(4), "merge.compensate=false"],
        "compensated": [layout(4)],
    }
    for graph in GRAPHS:
        short = ["training.epochs=100", *args.set]
        runs = (
            train(f"transe-{graph}", args.runs / f"{graph}-{name}", *own, *short)
            for name, own in cases.items()
        )
        row(graph, *map(_figures, runs))


def models(args: argparse.Namespace) -> None:
    header("Graph", "Model", "One node", "4 groups of 2 nodes")
    for graph in GRAPHS:
        for model in ("transe", "transh", "transr"):
            cells = []
            for name, groups in (("1x1", layout()), ("4x2", layout(4, 2))):
                own = [groups, *args.set]
                if model == "transr":
                    own.append(f"training.start_from={args.runs / f'transe-{graph}-{name}'}")
                output = args.runs / f"{model}-{graph}-{name}"
                cells.append(_figures(train(f"{model}-{graph}", output, *own)))
            row(graph, model, *cells)


if __name__ == "__main__":
    parts = {"compensation": compensation, "models": models}
    args = arguments(__doc__, list(parts))
    print(hardware())
    for part in args.only:
        parts[part](args)
