"""The merge itself: p = sum_j w_j p_j.

It is computed as a base plus the weighted changes from it, so a row that nobody changed keeps its
bits, and accumulators add up their increases by taking a weight of 1.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from dtransx.lanes.cache import kernel
from dtransx.lanes.form import ZERO
from dtransx.merger.weights import proportions
from dtransx.recipes.recipe import Built

_ROUNDING = np.float32(1e-5)


class Touched(NamedTuple):
    """The relations that a node or a thread trained, and on how many triples each."""

    ids: np.ndarray
    rows: np.ndarray
    counts: np.ndarray


@kernel
def _add_changes(
    out: np.ndarray,
    base: np.ndarray,
    ids: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    adding: np.ndarray,
    moved: np.ndarray,
) -> None:
    for n in range(len(ids)):
        target, before, after, weight = out[ids[n]], base[ids[n]], rows[n], weights[n]
        differs = False
        for i in range(len(adding)):
            differs |= after[i] != before[i]
        if differs:
            moved[ids[n]] = True
            for i in range(len(adding)):
                value = target[i] + max(weight, adding[i]) * (after[i] - before[i])
                # Rounding must not take an average of squares below zero.
                is_rounding = (value < ZERO) & (value > -_ROUNDING * before[i]) & (after[i] >= ZERO)
                target[i] = ZERO if is_rounding else value


def merge_replicas(
    built: Built,
    kind: str,
    replicas: Iterable[np.ndarray],
    weights: np.ndarray,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Merge the same rows of every group. Only accumulators need the rows at the round's start."""
    first = next(others := iter(replicas))  # they may be read one at a time
    base = first if start is None else start
    out, ids, moved = base.copy(), np.arange(len(base)), np.zeros(len(base), bool)
    for rows, own in zip(chain([first], others), weights, strict=True):
        if rows is not base:
            _add_changes(out, base, ids, rows, own, built.adding[kind], moved)
    built.restore[kind](out, np.flatnonzero(moved))  # averaging breaks constraints
    return out


def merge_touched(built: Built, start: np.ndarray, copies: Sequence[Touched]) -> np.ndarray:
    """Merge the relations that some nodes, or threads, each trained from ``start``."""
    out = start.copy()
    if len(copies) == 1:
        out[copies[0].ids] = copies[0].rows
        return out
    counts, moved = np.zeros((len(copies), len(start)), np.int64), np.zeros(len(start), bool)
    for own, copy in zip(counts, copies, strict=True):
        own[copy.ids] = copy.counts
    for weights, copy in zip(proportions(counts), copies, strict=True):
        _add_changes(
            out, start, copy.ids, copy.rows, weights[copy.ids], built.adding["relation"], moved
        )
    built.restore["relation"](out, np.flatnonzero(moved))
    return out
