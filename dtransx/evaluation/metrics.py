"""From ranks to the figures in ``metrics.json``."""

from typing import Any

import numpy as np

from dtransx.evaluation.ranks import FILTERED, RAW


def figures(ranks: np.ndarray) -> dict[str, float | None]:
    """With no ranks, every figure is null."""
    values = {"mr": ranks, "mrr": 1 / ranks} | {f"hits@{k}": ranks <= k for k in (1, 3, 10)}
    return {name: float(each.mean()) if ranks.size else None for name, each in values.items()}


def summarize(ranks: np.ndarray, unseen: int, entities: int, tie_unseen: bool) -> dict[str, Any]:
    """``unseen`` more triples have a label that training lacks: they tie all entities, or skip."""
    if tie_unseen:
        ranks = np.concatenate([ranks, np.full((unseen, 2, 2), (entities + 1) / 2)])
    return {
        "evaluated": len(ranks),
        "skipped": 0 if tie_unseen else unseen,
        "unseen": unseen,
        "raw": figures(ranks[..., RAW]),
        "filtered": figures(ranks[..., FILTERED]),
    }
