"""The shared routine: a batch of queries meets one set of negatives, as matrix products.

Threads compute the gradients of fixed slices of a batch, and then apply them by row, so no row
has two writers.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dtransx.lanes.arithmetic import F, add_scaled, clear
from dtransx.lanes.cache import routine
from dtransx.lanes.form import ONE, Real
from dtransx.lanes.memory import prefetch_row
from dtransx.routines.batch_parts import batch_parts
from dtransx.routines.parts import Numbers, Rates, Rows
from dtransx.routines.pieces import Pieces
from dtransx.routines.rows import rows_of
from dtransx.routines.team import Team
from dtransx.sampling.corruption import ANSWER, GIVEN, RELATION, SIDE

# Bound for each set of pieces.
COPY_OTHER: Any = None
ASK: Any = None
JUDGE: Any = None
CARRY_BACK: Any = None
DIRECTION: Any = None
UPDATE_ENTITY: Any = None
UPDATE_RELATION: Any = None
DIM = ENTITY_SPAN = NEGATIVES = 0
DISTANCE = False

_AHEAD = 2


class Slice(NamedTuple):
    """One thread's working space, for its queries and all the negatives."""

    queries: np.ndarray
    d_queries: np.ndarray
    others: np.ndarray  # the negatives' vectors
    products: np.ndarray  # of queries by negatives; then the gradient by each product
    slopes: np.ndarray  # by query: the gradient by the true answer's score
    positives: np.ndarray
    query_pulls: np.ndarray  # a distance also depends on each vector's own length
    other_pulls: np.ndarray
    marks: np.ndarray  # by negative: squared length, score, weight


class Gradients(NamedTuple):
    given: np.ndarray
    answers: np.ndarray
    relations: np.ndarray
    negatives: np.ndarray  # by thread


def _ask(
    entities: np.ndarray, relations: np.ndarray, samples: np.ndarray, others: np.ndarray, own: Slice
) -> None:
    for n in range(NEGATIVES):
        if n + _AHEAD < NEGATIVES:
            prefetch_row(entities, others[n + _AHEAD], DIM)
        own.marks[0, n] = COPY_OTHER(entities[others[n]], own.others[n])
    for b in range(len(samples)):
        if b + _AHEAD < len(samples):
            prefetch_row(entities, samples[b + _AHEAD, GIVEN], DIM)
            prefetch_row(entities, samples[b + _AHEAD, ANSWER], DIM)
        own.positives[b] = ASK(entities, relations, samples[b], own.queries[b])


def _judge(samples: np.ndarray, others: np.ndarray, numbers: Numbers, own: Slice) -> float:
    marks, total = (own.marks[0], own.marks[1], own.marks[2]), 0.0
    clear(own.other_pulls, NEGATIVES)
    for b in range(len(samples)):
        row, answer = own.products[b], samples[b, ANSWER]
        value, own.slopes[b], own.query_pulls[b] = JUDGE(
            own.queries[b], own.positives[b], answer, others, row, marks, numbers
        )
        total += value
        if DISTANCE:
            add_scaled(own.other_pulls, ONE, row, NEGATIVES)
    return total


def _carry_back(
    entities: np.ndarray,
    relations: np.ndarray,
    samples: np.ndarray,
    numbers: Numbers,
    own: Slice,
    out: Gradients,
    first: int,
    thread: int,
) -> float:
    total = 0.0
    for b in range(len(samples)):
        query, at = own.queries[b], first + b
        judged = query, own.d_queries[b], own.positives[b], own.slopes[b], own.query_pulls[b]
        gradients = out.given[at], out.answers[at], out.relations[at]
        for penalty in CARRY_BACK(entities, relations, samples[b], judged, gradients, numbers):
            total += penalty
    if DISTANCE:
        for n in range(NEGATIVES):
            add_scaled(out.negatives[thread, n], -own.other_pulls[n], own.others[n], DIM)
    return total


def _apply(
    entities: Rows,
    relations: Rows,
    samples: np.ndarray,
    others: np.ndarray,
    entity_rate: Real,
    relation_rate: Real,
    numbers: Numbers,
    found: Gradients,
    thread: int,
) -> None:
    threads, table, count = len(found.negatives), entities.values, len(samples)
    for n in range(NEGATIVES):
        if n + _AHEAD < NEGATIVES and others[n + _AHEAD] % threads == thread:
            prefetch_row(table, others[n + _AHEAD], ENTITY_SPAN)
        row = others[n]
        if row % threads == thread:
            for other in range(1, threads):
                add_scaled(found.negatives[0, n], ONE, found.negatives[other, n], DIM)
            rate = entity_rate * entities.boosts[row]
            UPDATE_ENTITY(table[row], found.negatives[0, n], rate, numbers.optimizer)
    for end in range(2):
        column, gradients = GIVEN if end else ANSWER, found.given if end else found.answers
        for b in range(count):
            if b + _AHEAD < count and samples[b + _AHEAD, column] % threads == thread:
                prefetch_row(table, samples[b + _AHEAD, column], ENTITY_SPAN)
            row = samples[b, column]
            if row % threads == thread:
                rate = entity_rate * entities.boosts[row]
                UPDATE_ENTITY(table[row], gradients[b], rate, numbers.optimizer)
    for b in range(count):
        row = samples[b, RELATION]
        if row % threads == thread:
            relation, _ = DIRECTION(relations.values, row, samples[b, SIDE])
            rate = relation_rate * relations.boosts[row]
            UPDATE_RELATION(relation, found.relations[b], rate, numbers.optimizer)


class SharedRoutine:
    def __init__(self, pieces: Pieces) -> None:
        entity, relation = rows_of(pieces.model, pieces.inverse, pieces.optimizer)
        self._dim, self._width, self._negatives = entity.width, relation.width, pieces.negatives
        names = batch_parts(pieces) | {"ENTITY_SPAN": entity.span}
        self._ask, self._judge, self._carry_back, self._apply = (
            routine(function, pieces.key, **names)
            for function in (_ask, _judge, _carry_back, _apply)
        )

    def _room(self, batch: int, threads: int) -> tuple[list[Slice], Gradients]:
        b, n, dim = -(-batch // threads), self._negatives, self._dim
        own = ((b, dim), (b, dim), (n, dim), (b, n), (b,), (b,), (b,), (n,), (3, n))
        common = ((batch, dim), (batch, dim), (batch, self._width), (threads, n, dim))
        slices = [Slice(*(np.zeros(shape, F) for shape in own)) for _ in range(threads)]
        return slices, Gradients(*(np.zeros(shape, F) for shape in common))

    def __call__(
        self,
        entities: Rows,
        relations: Rows,
        batches: Iterable[tuple[np.ndarray, np.ndarray, float]],
        largest: int,
        rates: Rates,
        numbers: Numbers,
        team: Team,
    ) -> float:
        """Train on (samples, negatives, share of the call done) and return the summed loss."""
        slices, found = self._room(largest, team.size)
        tables = entities.values, relations.values

        def differentiate(thread: int, batch: np.ndarray, others: np.ndarray) -> float:
            first, stop = (len(batch) * at // team.size for at in (thread, thread + 1))
            samples, own = batch[first:stop], slices[thread]
            queries, products = own.queries[: len(samples)], own.products[: len(samples)]
            self._ask(*tables, samples, others, own)
            with np.errstate(all="ignore"):  # divergence shows in the loss
                np.matmul(queries, own.others.T, out=products)
                loss = self._judge(samples, others, numbers, own)
                np.matmul(products, own.others, out=own.d_queries[: len(samples)])
                np.matmul(products.T, queries, out=found.negatives[thread])
            return loss + self._carry_back(*tables, samples, numbers, own, found, first, thread)

        def apply(thread: int, batch: np.ndarray, others: np.ndarray, factor: Real) -> None:
            now = rates.entity * factor, rates.relation * factor
            self._apply(entities, relations, batch, others, *now, numbers, found, thread)

        total = 0.0
        for batch, others, done in batches:
            total += sum(team.each(differentiate, batch, others))
            team.each(apply, batch, others, rates.between(done, 1).first)
        return total
