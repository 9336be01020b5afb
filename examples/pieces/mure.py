"""A model after MuRE (Balazevic et al. 2019), without its biases.  score = -|s * h + r - t|"""

import numpy as np

from dtransx.custom import L2, TAIL, Model, Table, lanes, normal

# Optional: the loss that suits this model, and settings to go with it.
RECIPES = {"softmax": {"model": {"inverse": True}, "regularizer": {"name": "none"}}}


def query(entity: np.ndarray, relation: np.ndarray, side: int, out: np.ndarray, dim: int) -> None:
    shift, stretch = relation, relation[dim:]  # the relation's tables, end to end
    for i in lanes(dim):
        if side == TAIL:
            out[i] = stretch[i] * entity[i] + shift[i]
        else:
            out[i] = (entity[i] - shift[i]) / stretch[i]


def query_backward(
    entity: np.ndarray,
    relation: np.ndarray,
    side: int,
    slope: np.ndarray,
    d_entity: np.ndarray,
    d_relation: np.ndarray,
    dim: int,
) -> None:
    shift, stretch = relation, relation[dim:]
    for i in lanes(dim):
        if side == TAIL:
            d_entity[i] += slope[i] * stretch[i]
            d_relation[i] += slope[i]
            d_relation[dim + i] += slope[i] * entity[i]
        else:
            pull = slope[i] / stretch[i]
            d_entity[i] += pull
            d_relation[i] -= pull
            d_relation[dim + i] -= pull * (entity[i] - shift[i]) / stretch[i]


def model(dim: int, spread: float = 0.01) -> Model:
    return Model(
        entities=Table("entities", (dim,), normal(spread)),
        relations=(
            Table("relations", (dim,), normal(spread)),
            Table("stretches", (dim,), lambda rng, shape: np.ones(shape)),
        ),
        metric=L2,
        query=query,
        query_backward=query_backward,
    )
