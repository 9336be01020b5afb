"""All that a model, loss, optimizer or regularizer of your own needs. See docs/custom.md."""

from dtransx.kernels.arithmetic import (
    F,
    add_scaled,
    clear,
    dot,
    exp,
    scale,
    sigmoid,
    softplus,
    unit_ball,
    unit_sphere,
)
from dtransx.kernels.distances import DOT, L1, L2, MODULUS
from dtransx.kernels.lanes import ONE, ZERO, lane_max, lane_sum, lane_sync, lanes, portable
from dtransx.kernels.model import HEAD, TAIL, Model, Table, normal, sign, uniform
from dtransx.kernels.pieces import Loss, Moment, Optimizer, Regularizer
from dtransx.models.recipes.gradient_check import GradientError, check_gradients
from dtransx.neural.model import Encoder, NeuralModel

__all__ = [
    "DOT", "HEAD", "L1", "L2", "MODULUS", "ONE", "TAIL", "ZERO",
    "Encoder", "F", "GradientError", "Loss", "Model", "Moment", "NeuralModel", "Optimizer",
    "Regularizer", "Table",
    "add_scaled", "check_gradients", "clear", "dot", "exp", "lane_max", "lane_sum", "lane_sync",
    "lanes", "normal", "portable", "scale", "sigmoid", "sign", "softplus", "uniform",
    "unit_ball", "unit_sphere",
]  # fmt: skip
