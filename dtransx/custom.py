"""All that a model, loss, optimizer or regularizer of your own needs. See docs/custom.md."""

from dtransx.lanes.arithmetic import F, add_scaled, clear, dot, exp, scale, sigmoid, softplus
from dtransx.lanes.form import ONE, ZERO, lane_max, lane_sum, lane_sync, lanes, portable
from dtransx.models.base import HEAD, TAIL, Model, Table, normal, sign, uniform
from dtransx.models.constraints import unit_ball, unit_sphere
from dtransx.models.metrics import DOT, L1, L2, MODULUS
from dtransx.routines.gradient_check import GradientError, check_gradients
from dtransx.routines.pieces import Loss, Moment, Optimizer, Regularizer

__all__ = [
    "DOT", "HEAD", "L1", "L2", "MODULUS", "ONE", "TAIL", "ZERO",
    "F", "GradientError", "Loss", "Model", "Moment", "Optimizer", "Regularizer", "Table",
    "add_scaled", "check_gradients", "clear", "dot", "exp", "lane_max", "lane_sum", "lane_sync",
    "lanes", "normal", "portable", "scale", "sigmoid", "sign", "softplus", "uniform",
    "unit_ball", "unit_sphere",
]  # fmt: skip
