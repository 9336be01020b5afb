"""The work that both sides do, and each side's settings. All were chosen on validation splits."""

from typing import Any

import yaml
from common import PIPELINES

OURS, FAST_TRANSX, BIGGRAPH, PYKEEN = "dtransx", "Fast-TransX", "PyTorch-BigGraph", "PyKEEN"

PAPER_DIM, PAPER_RATE, PAPER_MARGIN = 100, 0.001, 1.0
DIM, SHARED_NEGATIVES, OWN_NEGATIVES = 200, 100, 64
# An epoch under a margin gets cheaper as fewer samples violate it, so both sides train as many.
EPOCHS = {"transe": 200, "transh": 100, "transr": 3, "complex": 5, "rotate": 2}
RANKED = "transe", "complex"  # the models whose ranks PyKEEN checks
LARGE, LARGE_EPOCHS = (10_000_000, 1_000_000, 600), 10

GOAL = 0.30
NEAR_GOAL = GOAL - 0.005  # a peer whose MRR rounds to the goal has reached it
QUICK = yaml.safe_load((PIPELINES / "quick-fb15k237.yaml").read_text())
QUICK_EPOCHS, CURVE_EPOCHS = QUICK["training"]["epochs"], (1, 2, 6, 12)


def recipe(model: str) -> dict[str, Any]:
    """dtransx's settings for the work of a part that measures triples per second."""
    if model == "complex":
        return {
            "model": {"name": model, "dim": DIM, "inverse": True},
            "loss": {"name": "softmax"},
            "negatives": {"count": SHARED_NEGATIVES, "shared": True},
            "regularizer": {"name": "none"},
            "optimizer": {"name": "adagrad", "lr": 0.1},
            # PyTorch-BigGraph draws a set of negatives for as many queries as the set has members.
            "training": {"batch_size": SHARED_NEGATIVES},
        }
    if model == "rotate":
        return {
            "model": {"name": model, "dim": DIM},
            "loss": {"name": "nll", "margin": 6},
            "negatives": {"count": OWN_NEGATIVES, "temperature": 1},
            "optimizer": {"name": "adagrad", "lr": 0.1},
        }
    return {
        "model": {"name": model, "dim": PAPER_DIM, "norm": 1},
        "loss": {"name": "margin", "margin": PAPER_MARGIN},
        "negatives": {"count": 1, "corrupt": "bernoulli"},
        "optimizer": {"name": "sgd", "lr": PAPER_RATE},
    }
