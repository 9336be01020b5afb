"""Signum (Bernstein et al. 2018): equal steps, along the sign of a moving average of gradients."""

import math

import numpy as np

from dtransx.custom import ONE, Moment, Optimizer, lanes

DEFAULTS = {"optimizer": {"lr": 0.002}}


def step(
    row: np.ndarray,
    gradient: np.ndarray,
    moments: np.ndarray,
    rate: np.float32,
    size: int,
    constants: tuple[np.float32],
) -> None:
    for i in lanes(size):
        moments[i] = constants[0] * moments[i] + (ONE - constants[0]) * gradient[i]
        row[i] -= math.copysign(rate, moments[i])


def optimizer(momentum: float = 0.9) -> Optimizer:
    return Optimizer(step, moments=(Moment("means", "average"),), constants=(momentum,))
