"""Word frequency weights, and the compensation for them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from dtransx.configurator.shares import Shares


def proportions(counts: np.ndarray) -> np.ndarray:
    """Counts by replica and row, as weights that sum to 1: equal where no replica saw the row."""
    seen = np.where(counts.sum(axis=0) > 0, counts, 1).astype(np.float64)
    return (seen / seen.sum(axis=0)).astype(np.float32)


@dataclass(frozen=True)
class Weights:
    """The weights of the groups that have triples."""

    shares: Shares
    uniform: bool
    compensation: float  # the optimizer's exponent, or 0 for the paper's rule
    draws: float  # negatives drawn for each triple; they count only under compensation

    @cached_property
    def groups(self) -> list[int]:
        return np.flatnonzero(self.shares.sizes).tolist()

    def of(self, block: int | None) -> np.ndarray:
        """By group and row: of the entities in a block, or with ``None`` of the relations."""
        return _weights(self, block)

    def boosts(self, group: int, block: int) -> np.ndarray:
        """The factor on each entity's rate that gives back what the merge will take."""
        if len(self.groups) == 1 or not self.compensation:
            return np.ones(self.shares.grid.size(block), np.float32)
        return self.of(block)[self.groups.index(group)] ** np.float32(-self.compensation)


@lru_cache(maxsize=64)
def _weights(weights: Weights, block: int | None) -> np.ndarray:
    shares = weights.shares
    counts = shares.frequencies(block)[weights.groups]
    if weights.uniform:
        return proportions(np.ones_like(counts))
    if block is not None and weights.compensation:
        counts = counts + weights.draws * shares.sizes[weights.groups, None] / shares.grid.rows
    return proportions(counts)
