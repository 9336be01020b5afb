"""What the shared routine does for one query or one negative of a batch, on a core or a warp.

A batch goes through ``forward``, a matrix product of queries and negatives, ``loss_gradient``, two
more products, and ``backward``. Each ``make_`` function returns one of those, for a set of pieces.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from dtransx.kernels.arithmetic import F, add_scaled, clear, dot
from dtransx.kernels.corruption import ANSWER, GIVEN, RELATION, SIDE, weight_of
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
from dtransx.kernels.numba_internals import ALLOCATION
from dtransx.kernels.pieces import Pieces
from dtransx.kernels.rows import training_rows
from dtransx.kernels.training import Hyperparameters, make_weigh, make_weighted_loss

_NEAREST = F(1e-12)  # products cannot resolve a smaller squared distance
AHEAD = 3  # rows that a core prefetches


class Gradients(NamedTuple):
    """A batch's gradients on a CPU, which every thread reads."""

    given: np.ndarray
    answers: np.ndarray
    relations: np.ndarray
    negatives: np.ndarray  # by thread


@register_jitable(**ALLOCATION)
def multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """``np.dot`` compiles only where references are counted, which they are not in a routine."""
    np.dot(a, b, out)


def make_copy_negative(pieces: Pieces) -> Callable[[Vector, Vector], Real]:
    dim, is_distance = pieces.model.dim, pieces.model.metric.is_distance

    @portable
    def copy_negative(source: Vector, copy: Vector) -> Real:
        """Returns the negative's squared length, which only a distance needs."""
        for i in lanes(dim):
            copy[i] = source[i]
        return dot(copy, copy, dim) if is_distance else ZERO

    return copy_negative


def make_forward(pieces: Pieces) -> Callable[[np.ndarray, np.ndarray, Vector, Vector], Real]:
    model = pieces.model
    entity_row, relation_row = training_rows(pieces)
    known_dim, direction = entity_row.compiled_width, relation_row.direction()
    form_query, score = unaliased(model.query), unaliased(model.metric.score)

    @portable
    def forward(entities: np.ndarray, relations: np.ndarray, sample: Vector, query: Vector) -> Real:
        """Write the sample's ``query``, and return the true answer's score."""
        dim = known_dim or length(query)
        relation, side = direction(relations, sample[RELATION], sample[SIDE])
        form_query(entities[sample[GIVEN]], relation, side, query, dim)
        lane_sync()
        return score(query, entities[sample[ANSWER]], dim)

    return forward


def make_loss_gradient(pieces: Pieces) -> Callable[..., tuple[Real, Real, Real]]:
    dim, negatives, is_distance = (
        pieces.model.dim,
        pieces.negatives,
        pieces.model.metric.is_distance,
    )
    weigh, loss = make_weigh(pieces), make_weighted_loss(pieces)

    @portable
    def loss_gradient(
        query: Vector,
        positive: Real,
        sample: Vector,
        negative_rows: Vector,
        row: Vector,
        scratch: tuple[Vector, Vector, Vector],
        hyper: Hyperparameters,
    ) -> tuple[Real, Real, Real]:
        """Turn the query's ``row`` of products into the gradient by each of them.

        Returns the loss, its slope by ``positive``, and the pull on the query's own length.
        ``scratch`` has the negatives' squared lengths, and space for their scores and weights.
        """
        (squares, scores, weights), answer = scratch, sample[ANSWER]
        square, pull = dot(query, query, dim) if is_distance else ZERO, ZERO
        for n in lanes(negatives):
            if is_distance:
                gap = square + squares[n] - F(2) * row[n]
                scores[n] = -math.sqrt(_NEAREST if gap < _NEAREST else gap)
            else:
                scores[n] = row[n]
            weights[n] = ZERO if negative_rows[n] == answer else ONE
        weigh(scores, weights, hyper.sharpness)
        lane_sync()
        value, slope = loss(weight_of(sample, 0), positive, scores, weights, row, hyper)
        if is_distance:
            lane_sync()
            for n in lanes(negatives):
                row[n] = -row[n] / scores[n]
                pull += row[n]
            pull = lane_sum(pull)
        return value, slope, pull

    return loss_gradient


def make_backward(pieces: Pieces) -> Callable[..., tuple[Real, Real, Real]]:
    model, penalty = pieces.model, pieces.regularizer.penalize
    entity_row, relation_row = training_rows(pieces)
    known_dim, known_width = entity_row.compiled_width, relation_row.compiled_width
    direction, is_distance = relation_row.direction(), model.metric.is_distance
    query_backward, score_backward = (
        unaliased(model.query_backward),
        unaliased(model.metric.backward),
    )
    penalize_entity, penalize_relation = (
        entity_row.penalize(penalty),
        relation_row.penalize(penalty),
    )

    @portable
    def backward(
        entities: np.ndarray,
        relations: np.ndarray,
        sample: Vector,
        state: tuple[Vector, Vector, Real, Real, Real],
        out: tuple[Vector, Vector, Vector],
        hyper: Hyperparameters,
    ) -> tuple[Real, Real, Real]:
        """Write the gradients of a sample's three rows, and return their penalties."""
        query, d_query, positive, slope, pull = state
        d_given, d_answer, d_relation = out
        dim = known_dim or length(query)
        relation, side = direction(relations, sample[RELATION], sample[SIDE])
        given, answer = entities[sample[GIVEN]], entities[sample[ANSWER]]
        clear(d_given, dim)
        clear(d_answer, dim)
        clear(d_relation, known_width or length(d_relation))
        if is_distance:
            add_scaled(d_query, -pull, query, dim)
        lane_sync()
        score_backward(query, answer, positive, slope, d_query, d_answer, dim)
        lane_sync()
        query_backward(given, relation, side, d_query, d_given, d_relation, dim)
        lane_sync()
        strength = weight_of(sample, 0) * hyper.penalty
        return (
            penalize_entity(given, d_given, strength),
            penalize_entity(answer, d_answer, strength),
            penalize_relation(relation, d_relation, strength),
        )

    return backward
