"""The merge's arithmetic for one row, on a core or on a warp."""

import numpy as np

from dtransx.lanes.form import ONE, ZERO, Real, Vector, lane_max, lanes, portable

_ROUNDING = np.float32(1e-5)


@portable
def add_change(target: Vector, before: Vector, after: Vector, weight: Real, adding: Vector) -> bool:
    """Add a replica's weighted change, and say whether it had any. ``adding`` weighs some by 1."""
    differs = False
    for i in lanes(len(adding)):
        differs |= after[i] != before[i]
    if lane_max(ONE if differs else ZERO) == ZERO:
        return False
    for i in lanes(len(adding)):
        value = target[i] + max(weight, adding[i]) * (after[i] - before[i])
        # Rounding must not take an average of squares below zero.
        is_rounding = (value < ZERO) & (value > -_ROUNDING * before[i]) & (after[i] >= ZERO)
        target[i] = ZERO if is_rounding else value
    return True
