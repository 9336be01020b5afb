"""The per-sample routine: each triple meets a few negatives of its own, and steps at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dtransx.lanes.arithmetic import clear
from dtransx.lanes.cache import bind, routine
from dtransx.lanes.form import ONE, ZERO, Real, Vector, lane_sum, lane_sync, lanes, portable
from dtransx.lanes.memory import aligned, prefetch_row
from dtransx.routines.parts import Numbers, Rates, Rows, parts, rate_factor
from dtransx.routines.pieces import Pieces
from dtransx.routines.projection import projection
from dtransx.routines.rows import Row, rows_of
from dtransx.sampling.corruption import ANSWER, FAILED, GIVEN, RELATION, SIDE

# Bound for each set of pieces.
DIRECTION: Any = None
PROJECT: Any = None
POINT: Any = None
POINT_SLOPE: Any = None
PROJECT_BACKWARD: Any = None
QUERY: Any = None
QUERY_BACKWARD: Any = None
SCORE: Any = None
SCORE_BACKWARD: Any = None
WEIGH: Any = None
LOSS: Any = None
PENALIZE_ENTITY: Any = None
PENALIZE_RELATION: Any = None
MOVE_ENTITY: Any = None
MOVE_RELATION: Any = None
UPDATE: Any = None
TRAIN_SAMPLE: Any = None
DIM = RELATION_WIDTH = NEGATIVES = AHEAD = 0
PENALIZED = False

# The rows of Scratch.vectors and of Scratch.marks.
_QUERY, _D_QUERY, _GIVEN, _D_GIVEN, _D_POINT = range(5)
_SCORES, _WEIGHTS, _SLOPES = range(3)


class Scratch(NamedTuple):
    """One sample's working space. Candidate 0 is the true answer, and the negatives follow."""

    vectors: np.ndarray
    points: np.ndarray  # by candidate
    gradients: np.ndarray  # by candidate
    marks: np.ndarray
    d_relation: np.ndarray

    @staticmethod
    def shapes(pieces: Pieces) -> tuple[tuple[int, ...], ...]:
        dim, candidates = pieces.model.dim, pieces.negatives + 1
        width = rows_of(pieces.model, pieces.inverse)[1].width
        return (5, dim), (candidates, dim), (candidates, dim), (3, candidates), (width,)

    @classmethod
    def of(cls, pieces: Pieces) -> "Scratch":
        return cls(*map(aligned, cls.shapes(pieces)))


def _move(
    vector: Vector, row: int, gradient: Vector, rate: Real, numbers: Numbers, scratch: Scratch
) -> None:
    """A core has its rows to itself, and steps them in place."""
    UPDATE(vector, gradient, rate, numbers.optimizer)


def _train_sample(
    entities: Rows,
    relations: Rows,
    sample: np.ndarray,
    entity_rate: Real,
    relation_rate: Real,
    numbers: Numbers,
    scratch: Scratch,
) -> Real:
    table, vectors, marks = entities.values, scratch.vectors, scratch.marks
    scores, weights, slopes = marks[_SCORES], marks[_WEIGHTS], marks[_SLOPES]
    relation, side = DIRECTION(relations.values, sample[RELATION], sample[SIDE])
    given, query = table[sample[GIVEN]], vectors[_QUERY]

    origin = PROJECT(given, relation, vectors[_GIVEN])
    QUERY(origin, relation, side, query, DIM)
    lane_sync()
    for k in range(NEGATIVES + 1):
        row, score = sample[ANSWER + k], ZERO
        if row != FAILED:
            score = SCORE(query, PROJECT(table[row], relation, scratch.points[k]), DIM)
        scores[k], weights[k] = score, ZERO if row == FAILED else ONE  # the same in every lane
    lane_sync()
    WEIGH(scores[1:], weights[1:], numbers.sharpness)
    lane_sync()
    value, slope = LOSS(
        scores[0], scores[1:], weights[1:], slopes[1:], NEGATIVES, numbers.entities, numbers.loss
    )
    slopes[0] = slope
    lane_sync()
    if not PENALIZED:
        steepness = ZERO
        for k in lanes(NEGATIVES + 1):
            steepness += abs(slopes[k])
        if lane_sum(steepness) == ZERO:
            return value

    # Every gradient comes before any step, because a sample can name one entity twice.
    d_query, d_given, d_relation = vectors[_D_QUERY], vectors[_D_GIVEN], scratch.d_relation
    clear(d_query, DIM)
    clear(d_given, DIM)
    clear(d_relation, RELATION_WIDTH)
    for k in range(NEGATIVES + 1):
        if k == 0 or slopes[k] != ZERO:
            entity, gradient = table[sample[ANSWER + k]], scratch.gradients[k]
            clear(gradient, DIM)
            lane_sync()
            point, d_point = (
                POINT(entity, scratch.points[k]),
                POINT_SLOPE(gradient, vectors[_D_POINT]),
            )
            SCORE_BACKWARD(query, point, scores[k], slopes[k], d_query, d_point, DIM)
            PROJECT_BACKWARD(entity, relation, d_point, gradient, d_relation)
    d_origin = POINT_SLOPE(d_given, vectors[_D_POINT])
    QUERY_BACKWARD(origin, relation, side, d_query, d_origin, d_relation, DIM)
    PROJECT_BACKWARD(given, relation, d_origin, d_given, d_relation)
    value += PENALIZE_ENTITY(given, d_given, numbers.penalty)
    value += PENALIZE_ENTITY(table[sample[ANSWER]], scratch.gradients[0], numbers.penalty)
    value += PENALIZE_RELATION(relation, d_relation, numbers.penalty)

    for k in range(NEGATIVES + 1):
        if k == 0 or slopes[k] != ZERO:
            row = sample[ANSWER + k]
            rate = entity_rate * entities.boosts[row]
            MOVE_ENTITY(table[row], row, scratch.gradients[k], rate, numbers, scratch)
    rate = entity_rate * entities.boosts[sample[GIVEN]]
    MOVE_ENTITY(given, sample[GIVEN], d_given, rate, numbers, scratch)
    rate = relation_rate * relations.boosts[sample[RELATION]]
    MOVE_RELATION(relation, sample[RELATION], d_relation, rate, numbers, scratch)
    return value


def _on_core(
    entities: Rows,
    relations: Rows,
    samples: np.ndarray,
    rates: Rates,
    numbers: Numbers,
    scratch: Scratch,
) -> float:
    total, count = 0.0, len(samples)
    for s in range(count):
        if AHEAD and s + AHEAD < count:
            prefetch_row(entities.values, samples[s + AHEAD, GIVEN], DIM)
            for k in range(NEGATIVES + 1):
                prefetch_row(entities.values, samples[s + AHEAD, ANSWER + k], DIM)
        factor = rate_factor(rates, s, count)
        entity_rate, relation_rate = rates.entity * factor, rates.relation * factor
        total += TRAIN_SAMPLE(
            entities, relations, samples[s], entity_rate, relation_rate, numbers, scratch
        )
    return total


def sample_step(pieces: Pieces, key: str, move: Callable[[Row, Any], Any]) -> Any:
    """The lane function that trains one sample and returns its loss.

    ``move(row, update)`` binds a function like ``_move`` to a layout and its update in place.
    """
    names = parts(pieces) | projection(pieces.key, pieces.model)
    for row in rows_of(pieces.model, pieces.inverse, pieces.optimizer):
        kind = row.kind.upper()
        names[f"MOVE_{kind}"] = portable(move(row, names[f"UPDATE_{kind}"]))
    return portable(bind(_train_sample, key, **names))


def per_sample_routine(pieces: Pieces) -> Callable[..., float]:
    """``train(entities, relations, samples, rates, numbers, scratch)``, giving the summed loss."""
    dim, negatives = pieces.model.dim, pieces.negatives
    ahead = min(8, 2400 // (dim * (negatives + 2)))  # as many samples as a fifth of the L1 cache
    names = {"DIM": dim, "NEGATIVES": negatives, "AHEAD": ahead}

    def move(row: Row, update: Any) -> Any:
        return bind(_move, f"{pieces.key}/{row.kind}", UPDATE=update)

    step = sample_step(pieces, pieces.key, move)
    return routine(_on_core, pieces.key, TRAIN_SAMPLE=step, **names)
