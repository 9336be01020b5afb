"""What the training routines share: their arguments, and the steps that each piece contributes.

Every ``make_`` function returns portable functions that are specialised for its arguments.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dtransx.kernels.arithmetic import TINY, F, clear, exp, largest, scale
from dtransx.kernels.lanes import (
    ONE,
    ZERO,
    Real,
    Vector,
    lane_sum,
    lane_sync,
    lanes,
    length,
    portable,
    unaliased,
)
from dtransx.kernels.model import Model
from dtransx.kernels.pieces import Constants, Optimizer, Pieces
from dtransx.kernels.rows import Row

Update = Callable[[Vector, Vector, Real, Constants], None]


class Rows(NamedTuple):
    """Rows to train in place, and for each a factor on its learning rate."""

    values: np.ndarray
    boosts: np.ndarray


class Rates(NamedTuple):
    """Learning rates. Over one call they are multiplied by a factor that goes first to last."""

    entity: Real
    relation: Real
    first: Real
    last: Real

    def between(self, start: float, stop: float) -> "Rates":
        """The rates for a part of the call, given as fractions of it."""
        first, last = (F(self.first + (self.last - self.first) * at) for at in (start, stop))
        return self._replace(first=first, last=last)


class Hyperparameters(NamedTuple):
    """The settings that a routine reads as it runs, so changing them compiles nothing."""

    loss: Constants
    optimizer: Constants
    penalty: Real
    sharpness: Real  # 1 / temperature
    entities: Real

    @classmethod
    def of(cls, pieces: Pieces, entities: int) -> "Hyperparameters":
        return cls(
            tuple(map(F, pieces.loss.constants)),
            tuple(map(F, pieces.optimizer.constants)),
            F(pieces.regularizer.weight),
            F(1 / pieces.temperature if pieces.temperature else 0),
            F(entities),
        )


@portable
def rate_factor(rates: Rates, done: int, count: int) -> Real:
    return rates.first + (rates.last - rates.first) * (F(done) / F(count))


def make_update(layout: Row, optimizer: Optimizer) -> Update:
    """``update(row, gradient, rate, constants)``: one step of the optimizer, then constraints."""
    step, constrain = unaliased(optimizer.step), layout.constrain()
    known_width, counts_steps = layout.compiled_width, optimizer.counts_steps
    vectors = 1 + len(optimizer.moments)  # after which a row has its count of steps

    @portable
    def update(row: Vector, gradient: Vector, rate: Real, constants: Constants) -> None:
        if rate == ZERO:  # a frozen row keeps its bits
            return
        width = known_width or length(gradient)
        if counts_steps:
            for _ in lanes(1):
                row[vectors * width] += ONE
        lane_sync()
        step(row, gradient, row[width:], rate, width, constants)
        lane_sync()
        constrain(row)
        lane_sync()

    return update


def make_weigh(pieces: Pieces) -> Callable[[Vector, Vector, Real], None]:
    negatives, is_adversarial = pieces.negatives, pieces.temperature > 0

    @portable
    def weigh(scores: Vector, weights: Vector, sharpness: Real) -> None:
        """Turn weights of 1 (a negative) and 0 (a failed draw) into weights that sum to 1."""
        if is_adversarial:
            top = largest(scores, weights, negatives, F(-1e38))
            for k in lanes(negatives):
                weights[k] = weights[k] * exp(-abs(scores[k] - top) * sharpness)
        if negatives > 1:
            total = ZERO
            for k in lanes(negatives):
                total += weights[k]
            scale(weights, ONE / (lane_sum(total) + TINY), negatives)

    return weigh


def make_weighted_loss(pieces: Pieces) -> Callable[..., tuple[Real, Real]]:
    negatives, evaluate = pieces.negatives, unaliased(pieces.loss.evaluate)

    @portable
    def loss(
        weight: Real,
        positive: Real,
        scores: Vector,
        weights: Vector,
        slopes: Vector,
        hyper: Hyperparameters,
    ) -> tuple[Real, Real]:
        """``Loss.evaluate``, for a triple of this ``weight``."""
        value, slope = evaluate(
            positive, scores, weights, slopes, negatives, hyper.entities, hyper.loss
        )
        if weight == ONE:
            return F(value), F(slope)
        lane_sync()
        scale(slopes, weight, negatives)
        return weight * F(value), weight * F(slope)

    return loss


class Projection(NamedTuple):
    """A model's projection of an entity to a *point*. Without one, a point is the entity itself."""

    forward: Callable[[Vector, Vector, Vector], Vector]  # (entity, relation, buffer): the point
    point: Callable[[Vector, Vector], Vector]  # (entity, buffer): what ``forward`` returned
    gradient: Callable[[Vector, Vector], Vector]  # (d_entity, buffer): where d_point is added up
    backward: Callable[[Vector, Vector, Vector, Vector, Vector], None]


def make_projection(model: Model) -> Projection:
    if not (model.project and model.project_backward):
        return Projection(_identity, _first, _first, _identity_backward)
    project, project_backward = unaliased(model.project), unaliased(model.project_backward)
    dim = model.dim

    @portable
    def forward(entity: Vector, relation: Vector, buffer: Vector) -> Vector:
        project(entity, relation, buffer, dim)
        lane_sync()
        return buffer

    @portable
    def gradient(d_entity: Vector, buffer: Vector) -> Vector:
        clear(buffer, dim)
        lane_sync()
        return buffer

    @portable
    def backward(entity: Vector, relation: Vector, d_point: Vector, de: Vector, dr: Vector) -> None:
        lane_sync()
        project_backward(entity, relation, d_point, de, dr, dim)
        lane_sync()

    return Projection(forward, _second, gradient, backward)


@portable
def _identity(entity: Vector, relation: Vector, buffer: Vector) -> Vector:
    return entity


@portable
def _identity_backward(
    entity: Vector, relation: Vector, d_point: Vector, de: Vector, dr: Vector
) -> None:
    lane_sync()


@portable
def _first(vector: Vector, buffer: Vector) -> Vector:
    return vector


@portable
def _second(vector: Vector, buffer: Vector) -> Vector:
    return buffer
