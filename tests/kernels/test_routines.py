"""Compiled training steps against plain formulas, differentiated numerically."""

from functools import partial

import numpy as np
import pytest

from dtransx.custom import TAIL, F
from dtransx.kernels.corruption import FAILED
from dtransx.kernels.per_sample import Scratch
from dtransx.kernels.threads import ThreadPool
from dtransx.kernels.training import Hyperparameters, Rates, Rows
from tests import naive
from tests.support import DIM

ENTITIES, RELATIONS, NEGATIVES, WEIGHT = 9, 2, 3, 0.1
RATES = Rates(F(0.05), F(0.02), F(1), F(1))


def case(model, loss, optimizer, penalty="none", temperature=0, inverse=False, **options):
    described = [model, loss, optimizer, penalty, temperature, inverse, options]
    return pytest.param(described, id="-".join(map(str, described)))


def as_samples(rows, weights):
    """With the bits of their triples' weights, if there are any."""
    ends = [np.array(weights[: len(rows)], F).view(np.int32)] if weights else []
    return np.column_stack([np.array(rows, np.int32), *ends])


with_weights = pytest.mark.parametrize("weights", [None, [0.25, 1, 2, 0.5, 1.5]])


class Reference:
    def __init__(self, described, shared):
        self.model, self.loss, self.optimizer, self.penalty, self.temperature = described[:5]
        self.inverse, self.options = described[5:]
        bounded = {"bounded": True} if self.model.startswith("trans") else {}
        self.compiled = naive.recipe(
            model={"name": self.model, "dim": DIM, "inverse": self.inverse}
            | self.options
            | bounded,
            loss={"name": self.loss} | ({} if self.loss == "softmax" else {"margin": 2.0}),
            optimizer={"name": self.optimizer},
            regularizer={"name": self.penalty}
            | ({} if self.penalty == "none" else {"weight": WEIGHT}),
            negatives={
                "count": NEGATIVES,
                "temperature": self.temperature,
                "shared": shared,
                "kept": 0,
            },
        ).compiled
        self.rng, self.start = np.random.default_rng(3), []
        for row, count in zip(self.compiled.rows.values(), (ENTITIES, RELATIONS), strict=True):
            values = self.rng.normal(0, 0.3, (count * row.directions, row.span)).astype(F)
            values[:, row.width :] = 0.01 + np.abs(values[:, row.width :])  # some earlier steps
            if self.optimizer == "adam":
                values[:, -1] = 3
            boosts = self.rng.uniform(1, 2, count).astype(F)
            self.start.append(Rows(values.reshape(count, -1), boosts))
        self.width, self.span = row.width, row.span
        self.entities, self.relations = (rows.values.astype(float) for rows in self.start)

    def direction(self, relation, side):
        return self.relations[relation, side * self.span * self.inverse :][: self.span]

    def gradients(self, given, relation, side, candidates, own_weight):
        """The loss, and its gradients for the given entity, the relation and each candidate."""
        used = np.array([row != FAILED and row != candidates[0] for row in candidates[1:]])
        e, r = (
            self.entities[given, :DIM].copy(),
            self.direction(relation, side)[: self.width].copy(),
        )
        others = self.entities[candidates, :DIM].copy()
        formula = partial(naive.SCORES[self.model], **self.options)

        def scores():
            as_tail = self.inverse or side == TAIL
            return np.array([formula(e, r, c) if as_tail else formula(c, r, e) for c in others])

        weights = used * (np.exp(scores()[1:] / self.temperature) if self.temperature else 1.0)
        weights = weights / (weights.sum() or 1)
        parts = {"complex": 2, "rotate": 2, "quate": 4}.get(self.model, 1)
        penalized = [e, others[0]] + ([] if self.model in ("rotate", "quate") else [r[:DIM]])

        def value():
            (positive, *rest), margin = scores(), () if self.loss == "softmax" else (2.0,)
            loss = naive.LOSSES[self.loss](positive, np.array(rest), weights, ENTITIES, *margin)
            penalty = WEIGHT * sum(naive.PENALTIES[self.penalty](x, parts) for x in penalized)
            return own_weight * (loss + penalty)

        return value(), *(naive.gradient(value, x) for x in (e, r, *others))

    def step(self, row, gradient, rate):
        values, state = np.split(row, [len(gradient)])
        values -= rate * naive.STEPS[self.optimizer](gradient, state)
        naive.constrain(self.model, values, DIM)

    def step_entity(self, row, gradient):
        self.step(self.entities[row], gradient, RATES.entity * self.start[0].boosts[row])

    def step_relation(self, row, side, gradient):
        self.step(self.direction(row, side), gradient, RATES.relation * self.start[1].boosts[row])

    def compare(self, loss, wanted):
        assert loss == pytest.approx(wanted, rel=1e-4)
        for rows, values in zip(self.start, (self.entities, self.relations), strict=True):
            np.testing.assert_allclose(rows.values, values, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "described",
    [
        case("transe", "margin", "sgd"),
        case("transh", "nll", "momentum", temperature=0.5, norm=2),
        case("transr", "margin", "adagrad", "l2", inverse=True),
        case("rotate", "nll", "adam", "n3", temperature=2),
        case("simple", "mse", "rmsprop"),
        case("quate", "softmax", "sgd", "n3"),
    ],
)
@with_weights
def test_per_sample_routine(described, weights):
    naive_run = Reference(described, shared=False)
    # given, relation, side, answer, negatives: with a loop, a repeat and a failed draw
    rows = [
        [0, 0, 0, 1, 2, 3, 4],
        [5, 1, 1, 6, 5, 7, 7],
        [2, 0, 1, 2, 8, FAILED, 0],
        [3, 1, 0, 4, 1, 6, 8],
    ]
    wanted = 0
    for (given, relation, side, *candidates), weight in zip(rows, weights or [1] * 4, strict=False):
        value, d_given, d_relation, *others = naive_run.gradients(
            given, relation, side, candidates, weight
        )
        wanted += value
        if not d_given.any():
            continue
        for at, (row, gradient) in enumerate(zip(candidates, others, strict=True)):
            if at == 0 or gradient.any():
                naive_run.step_entity(row, gradient)
        naive_run.step_entity(given, d_given)
        naive_run.step_relation(relation, side, d_relation)
    pieces, samples = naive_run.compiled.pieces, as_samples(rows, weights)
    hyper, scratch = Hyperparameters.of(pieces, ENTITIES), Scratch.of(pieces)
    loss = naive_run.compiled.routine(*naive_run.start, samples, RATES, hyper, scratch)
    naive_run.compare(loss, wanted)


@pytest.mark.parametrize(
    "described",
    [
        case("complex", "softmax", "adagrad", "n3", inverse=True),
        case("transe", "nll", "adam", "l2", temperature=1, norm=2),
        case("distmult", "margin", "momentum"),
    ],
)
@pytest.mark.parametrize("threads", [1, 3, 7])
@with_weights
def test_shared_routine(described, threads, weights):
    naive_run = Reference(described, shared=True)
    rows, others = [[0, 0, 0, 1], [5, 1, 1, 6], [2, 0, 1, 2], [3, 1, 0, 4], [0, 0, 0, 8]], [4, 7, 7]
    found = [
        naive_run.gradients(*row[:3], [row[3], *others], weight)
        for row, weight in zip(rows, weights or [1] * 5, strict=True)
    ]
    values, d_given, d_relations, d_answers, *d_others = zip(*found, strict=True)
    for row, gradients in zip(others, d_others, strict=True):
        naive_run.step_entity(row, sum(gradients))
    for column, gradients in ((3, d_answers), (0, d_given)):
        for row, gradient in zip(rows, gradients, strict=True):
            naive_run.step_entity(row[column], gradient)
    for row, gradient in zip(rows, d_relations, strict=True):
        naive_run.step_relation(row[1], row[2], gradient)
    batches = [(as_samples(rows, weights), np.array(others, np.int32), 0.0)]
    hyper = Hyperparameters.of(naive_run.compiled.pieces, ENTITIES)
    with ThreadPool(threads) as pool:
        loss = naive_run.compiled.routine(*naive_run.start, batches, 5, RATES, hyper, pool)
    naive_run.compare(loss, sum(values))


def test_scratch_too_large_for_the_stack_gives_the_same_step():
    negatives = {"count": 300, "temperature": 0}  # all but one of them failed draws
    found = []
    for compiled in (naive.recipe(negatives=own).compiled for own in ({"count": 1}, negatives)):
        rng, pieces = np.random.default_rng(0), compiled.pieces
        tables = [Rows(row.start(rng, 3), np.ones(3, F)) for row in compiled.rows.values()]
        sample = np.array([[0, 0, TAIL, 1, 2] + [FAILED] * (pieces.negatives - 1)], np.int32)
        fallback = Scratch.of(pieces)
        compiled.routine(*tables, sample, RATES, Hyperparameters.of(pieces, 3), fallback)
        assert fallback.gradients.any() == (pieces.negatives > 1)
        found.append(np.vstack([rows.values for rows in tables]))
    np.testing.assert_allclose(*found, atol=1e-6)
