"""A smooth ranking loss.  sum_k w_k log(1 + exp(margin - positive + s_k))"""

import numpy as np

from dtransx.custom import ZERO, Loss, lane_sum, lanes, sigmoid, softplus


def evaluate(
    positive: np.float32,
    scores: np.ndarray,
    weights: np.ndarray,
    slopes: np.ndarray,
    count: int,
    entities: np.float32,
    constants: tuple[np.float32],
) -> tuple[np.float32, np.float32]:
    value, slope = ZERO, ZERO
    for k in lanes(count):
        gap = constants[0] - positive + scores[k]
        value += weights[k] * softplus(gap)
        slopes[k] = weights[k] * sigmoid(gap)
        slope -= slopes[k]
    return lane_sum(value), lane_sum(slope)


def loss(margin: float = 1.0) -> Loss:
    return Loss(evaluate, constants=(margin,))
