"""The per-sample routine: each triple has a few negatives of its own, and steps at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dtransx.kernels.arithmetic import clear
from dtransx.kernels.compiling import routine
from dtransx.kernels.corruption import ANSWER, FAILED, GIVEN, RELATION, SIDE, weight_of
from dtransx.kernels.lanes import (
    ONE,
    ZERO,
    Real,
    Vector,
    lane_sum,
    lane_sync,
    lanes,
    portable,
    unaliased,
)
from dtransx.kernels.memory import aligned, prefetch_part, scratch_space
from dtransx.kernels.pieces import Optimizer, Pieces
from dtransx.kernels.rows import Row, rows_of
from dtransx.kernels.training import (
    Hyperparameters,
    Rates,
    Rows,
    make_projection,
    make_update,
    make_weigh,
    make_weighted_loss,
    rate_factor,
)

# What a CPU and a GPU do differently: stepping a row, and prefetching ``(table, row)``.
Step = Callable[[Vector, int, Vector, Real, Hyperparameters, Any], None]
Fetch = Callable[[np.ndarray, int], None]

# The rows of Scratch.vectors and of Scratch.scalars.
_VECTORS, _SCALARS = 5, 3
_QUERY, _D_QUERY, _GIVEN, _D_GIVEN, _D_POINT = range(_VECTORS)
_SCORES, _WEIGHTS, _SLOPES = range(_SCALARS)

_NUMBERS_AHEAD = 4800  # that are being fetched: under half of the L1 cache
_SAMPLES_AHEAD = 6  # more would evict each other from its few ways


class Scratch(NamedTuple):
    """One sample's working space. Candidate 0 is the true answer, and the negatives follow."""

    vectors: np.ndarray
    points: np.ndarray  # by candidate
    gradients: np.ndarray  # by candidate
    scalars: np.ndarray  # by candidate: scores, weights and slopes
    d_relation: np.ndarray

    @staticmethod
    def shapes(pieces: Pieces) -> tuple[tuple[int, ...], ...]:
        dim, candidates = pieces.model.dim, pieces.negatives + 1
        width = rows_of(pieces.model, pieces.inverse)[1].width
        return (
            (_VECTORS, dim),
            (candidates, dim),
            (candidates, dim),
            (_SCALARS, candidates),
            (width,),
        )

    @classmethod
    def of(cls, pieces: Pieces) -> "Scratch":
        return cls(*map(aligned, cls.shapes(pieces)))


def make_train_sample(
    pieces: Pieces, step_entity: Step, step_relation: Step, fetch_vector: Fetch, fetch_state: Fetch
) -> Callable[..., Real]:
    """The portable function that trains on one sample and returns its loss.

    The two fetches are for an entity's vector and for its optimizer's state.
    """
    model, penalty = pieces.model, pieces.regularizer.penalize
    entity_row, relation_row = rows_of(model, pieces.inverse, pieces.optimizer)
    dim, relation_width, negatives = model.dim, relation_row.width, pieces.negatives
    direction = relation_row.direction()
    project, point_of, point_gradient, project_backward = make_projection(model)
    form_query, query_backward = unaliased(model.query), unaliased(model.query_backward)
    score_of, score_backward = unaliased(model.metric.score), unaliased(model.metric.backward)
    weigh, loss = make_weigh(pieces), make_weighted_loss(pieces)
    is_penalized = penalty is not None
    penalize_entity, penalize_relation = (
        entity_row.penalize(penalty),
        relation_row.penalize(penalty),
    )

    @portable
    def train_sample(
        entities: Rows,
        relations: Rows,
        sample: np.ndarray,
        upcoming: np.ndarray,
        entity_rate: Real,
        relation_rate: Real,
        hyper: Hyperparameters,
        scratch: Scratch,
    ) -> Real:
        """The ``upcoming`` sample's rows are fetched one by one, between pieces of arithmetic."""
        table, vectors, scalars = entities.values, scratch.vectors, scratch.scalars
        scores, weights, slopes = scalars[_SCORES], scalars[_WEIGHTS], scalars[_SLOPES]
        relation, side = direction(relations.values, sample[RELATION], sample[SIDE])
        given, query = table[sample[GIVEN]], vectors[_QUERY]

        fetch_vector(table, upcoming[GIVEN])
        origin = project(given, relation, vectors[_GIVEN])
        form_query(origin, relation, side, query, dim)
        lane_sync()
        for k in range(negatives + 1):
            fetch_vector(table, upcoming[ANSWER + k])
            # A failed draw scores row 0 for nothing: a branch would push vectors out of registers.
            row = sample[ANSWER + k]
            point = project(table[np.uint32(max(row, 0))], relation, scratch.points[k])
            score, weight = score_of(query, point, dim), ONE
            if k > 0 and row == FAILED:
                score = weight = ZERO
            scores[k], weights[k] = score, weight  # the same in every lane
        lane_sync()
        weigh(scores[1:], weights[1:], hyper.sharpness)
        lane_sync()
        own_weight = weight_of(sample, negatives)
        value, slope = loss(own_weight, scores[0], scores[1:], weights[1:], slopes[1:], hyper)
        slopes[0] = slope
        lane_sync()
        if not is_penalized:
            steepness = ZERO
            for k in lanes(negatives + 1):
                steepness += abs(slopes[k])
            if lane_sum(steepness) == ZERO:
                return value

        # Every gradient comes before any step, because a sample can name one entity twice.
        d_query, d_given, d_relation = vectors[_D_QUERY], vectors[_D_GIVEN], scratch.d_relation
        clear(d_query, dim)
        clear(d_given, dim)
        clear(d_relation, relation_width)
        for k in range(negatives + 1):
            if k == 0 or slopes[k] != ZERO:
                entity, gradient = table[sample[ANSWER + k]], scratch.gradients[k]
                clear(gradient, dim)
                lane_sync()
                point, d_point = (
                    point_of(entity, scratch.points[k]),
                    point_gradient(gradient, vectors[_D_POINT]),
                )
                score_backward(query, point, scores[k], slopes[k], d_query, d_point, dim)
                project_backward(entity, relation, d_point, gradient, d_relation)
        d_origin = point_gradient(d_given, vectors[_D_POINT])
        query_backward(origin, relation, side, d_query, d_origin, d_relation, dim)
        project_backward(given, relation, d_origin, d_given, d_relation)
        strength = own_weight * hyper.penalty
        value += penalize_entity(given, d_given, strength)
        value += penalize_entity(table[sample[ANSWER]], scratch.gradients[0], strength)
        value += penalize_relation(relation, d_relation, strength)

        fetch_state(table, upcoming[GIVEN])
        for k in range(negatives + 1):
            fetch_state(table, upcoming[ANSWER + k])
            if k == 0 or slopes[k] != ZERO:
                row = sample[ANSWER + k]
                rate = entity_rate * entities.boosts[row]
                step_entity(table[row], row, scratch.gradients[k], rate, hyper, scratch)
        rate = entity_rate * entities.boosts[sample[GIVEN]]
        step_entity(given, sample[GIVEN], d_given, rate, hyper, scratch)
        rate = relation_rate * relations.boosts[sample[RELATION]]
        step_relation(relation, sample[RELATION], d_relation, rate, hyper, scratch)
        return value

    return train_sample


def _make_step(layout: Row, optimizer: Optimizer) -> Step:
    update = make_update(layout, optimizer)

    @portable
    def step(
        vector: Vector, row: int, gradient: Vector, rate: Real, hyper: Hyperparameters, _: Scratch
    ) -> None:
        """A core has its rows to itself, and steps them in place."""
        update(vector, gradient, rate, hyper.optimizer)

    return step


def _make_fetch(start: int, stop: int) -> Fetch:
    @portable
    def fetch(table: np.ndarray, row: int) -> None:
        prefetch_part(table, row, start, stop)

    return fetch


def per_sample_routine(pieces: Pieces) -> Callable[..., float]:
    """``train(entities, relations, samples, rates, hyper, scratch)``, giving the summed loss."""
    entity_row, relation_row = rows_of(pieces.model, pieces.inverse, pieces.optimizer)
    dim, relation_width, candidates = entity_row.width, relation_row.width, pieces.negatives + 1
    numbers_ahead = max(_NUMBERS_AHEAD - relation_width, 0)  # a large relation needs the cache more
    numbers_per_sample = entity_row.span * (candidates + 1)
    ahead = min(max(numbers_ahead // numbers_per_sample, 1), _SAMPLES_AHEAD)
    train_sample = make_train_sample(
        pieces,
        step_entity=_make_step(entity_row, pieces.optimizer),
        step_relation=_make_step(relation_row, pieces.optimizer),
        fetch_vector=_make_fetch(0, dim),
        fetch_state=_make_fetch(dim, entity_row.span),
    )

    def train(
        entities: Rows,
        relations: Rows,
        samples: np.ndarray,
        rates: Rates,
        hyper: Hyperparameters,
        fallback: Scratch,
    ) -> float:
        scratch = Scratch(
            scratch_space(fallback.vectors, _VECTORS, dim),
            scratch_space(fallback.points, candidates, dim),
            scratch_space(fallback.gradients, candidates, dim),
            scratch_space(fallback.scalars, _SCALARS, candidates),
            scratch_space(fallback.d_relation, 1, relation_width),
        )
        total, count = 0.0, len(samples)
        for s in range(count):
            sample, upcoming = samples[s], samples[np.uint64(min(s + ahead, count - 1))]
            factor = rate_factor(rates, s, count)
            entity_rate, relation_rate = rates.entity * factor, rates.relation * factor
            total += train_sample(
                entities, relations, sample, upcoming, entity_rate, relation_rate, hyper, scratch
            )
        return total

    return routine(train, pieces.key)
