"""The merge itself: p = sum_j w_j p_j.

It is computed as a base plus the weighted changes from it, so a row that nobody changed keeps its
bits, and accumulators add up their increases by taking a weight of 1.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from dtransx.cluster.table_memory import TABLE_MEMORY
from dtransx.cuda.arrays import enough_memory
from dtransx.cuda.device_rows import AnyRows, any_on_device
from dtransx.kernels.arithmetic import add_change
from dtransx.kernels.compiling import kernel
from dtransx.merger.weights import proportions
from dtransx.models.recipes.recipe import CompiledRecipe
from dtransx.shards.replica import LocalCopy

if TYPE_CHECKING:
    from dtransx.cuda.merging import CudaSum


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
        if add_change(out[ids[n]], base[ids[n]], rows[n], weights[n], adding):
            moved[ids[n]] = True


class Sum:
    """A base, and the changes from it that have been added so far."""

    def __init__(
        self, base: AnyRows, adding: np.ndarray, restore: Callable[[np.ndarray, np.ndarray], None]
    ) -> None:
        self._base, self._adding = np.asarray(base), adding
        self._out, self._moved = TABLE_MEMORY.empty(self._base.shape), np.zeros(len(base), bool)
        self._out[:] = self._base
        self._restore = restore

    def add(self, ids: np.ndarray, rows: AnyRows, weights: np.ndarray) -> None:
        change = ids, np.asarray(rows), weights
        _add_changes(self._out, self._base, *change, self._adding, self._moved)

    def replace(self, ids: np.ndarray, rows: AnyRows) -> AnyRows:
        """The result, where one replica alone has changed anything."""
        self._out[ids] = rows
        return self._out

    def result(self) -> AnyRows:
        self._restore(self._out, np.flatnonzero(self._moved))  # averaging breaks constraints
        return self._out


def _begin(compiled: CompiledRecipe, kind: str, base: AnyRows, on_device: bool) -> "Sum | CudaSum":
    if not on_device:
        return Sum(base, compiled.adding[kind], compiled.restore[kind])
    from dtransx.cuda.merging import CudaSum

    return CudaSum(base, compiled.adding[kind], compiled.cuda_restore[kind])


@enough_memory()
def merge_replicas(
    compiled: CompiledRecipe,
    kind: str,
    replicas: Iterable[AnyRows],
    weights: np.ndarray,
    start: AnyRows | None = None,
    *,
    on_device: bool = False,
) -> AnyRows:
    """Merge the same rows of every group. Only accumulators need the rows at the round's start."""
    others = iter(replicas)  # they may be read one at a time
    first = next(others)
    base = first if start is None else start
    total, ids = _begin(compiled, kind, base, on_device), np.arange(len(base))
    for rows, own in zip(chain([first], others), weights, strict=True):
        if rows is not base:
            total.add(ids, rows, own)
    return total.result()


@enough_memory()
def merge_copies(
    compiled: CompiledRecipe, kind: str, start: AnyRows, copies: Sequence[LocalCopy]
) -> AnyRows:
    """Merge the copies that nodes, or threads, each trained from ``start``, by their counts."""
    total = _begin(compiled, kind, start, any_on_device(copy.rows for copy in copies))
    if len(copies) == 1:
        return total.replace(copies[0].ids, copies[0].rows)
    counts = np.zeros((len(copies), len(start)), np.int64)
    for own, copy in zip(counts, copies, strict=True):
        own[copy.ids] = copy.counts
    for weights, copy in zip(proportions(counts), copies, strict=True):
        total.add(copy.ids, copy.rows, weights[copy.ids])
    return total.result()
