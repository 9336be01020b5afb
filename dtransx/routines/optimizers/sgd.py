"""Plain stochastic gradient descent."""

from dtransx.lanes.arithmetic import add_scaled
from dtransx.lanes.form import Real, Vector
from dtransx.routines.pieces import Constants, Optimizer

DEFAULTS = {"optimizer": {"lr": 0.001}}


def step(
    row: Vector, gradient: Vector, moments: Vector, rate: Real, size: int, constants: Constants
) -> None:
    add_scaled(row, -rate, gradient, size)


def optimizer() -> Optimizer:
    return Optimizer(step, compensation=1.0)
