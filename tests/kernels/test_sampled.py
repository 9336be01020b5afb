"""The sampled routine against the exact one, which test_routines.py checks against formulas."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from dtransx.custom import F
from dtransx.kernels import int8
from dtransx.kernels.shared import SharedRoutine
from dtransx.kernels.threads import ThreadPool
from dtransx.kernels.training import Hyperparameters, Rates, Rows
from tests import naive
from tests.support import DIM

ENTITIES, NEGATIVES, QUERIES = 40, 70, 37


def pieces_of(kept, dim=DIM, count=NEGATIVES):
    return naive.recipe(
        model={"name": "complex", "dim": dim, "inverse": True},
        loss={"name": "softmax"},
        optimizer={"name": "sgd"},
        regularizer={"name": "n3", "weight": 0.05},
        negatives={"count": count, "shared": True, "kept": kept},
    ).compiled.pieces


@pytest.fixture(params=["8 bits", "floats"])
def path(request, monkeypatch):
    if request.param == "floats":
        monkeypatch.setattr(int8, "best_instructions", lambda: None)
    return request.param


@cache
def routine(kept, path=None):
    return SharedRoutine(pieces_of(kept))


def step(routine, order=0, threads=1, spoil=False, weighted=False):
    """One batch's loss and change of the rows. ``order`` shuffles its queries and negatives."""
    rng, shuffle = np.random.default_rng(0), np.random.default_rng(order).permutation
    start = [rng.normal(0, 0.7, shape).astype(F) for shape in ((ENTITIES, DIM), (3, 2 * DIM))]
    samples = rng.integers(0, [ENTITIES, 3, 2, ENTITIES], (QUERIES, 4)).astype(np.int32)
    negatives = rng.integers(0, ENTITIES, NEGATIVES).astype(np.int32)
    if weighted:
        samples = np.column_stack([samples, rng.uniform(0, 3, QUERIES).astype(F).view(np.int32)])
    start[0][samples[0, 3], 0] *= np.nan if spoil else 1
    tables = [Rows(each.copy(), np.ones(len(each), F)) for each in start]
    hyper, rates = Hyperparameters.of(pieces_of(0), ENTITIES), Rates(*map(F, (1, 1, 1, 1)))
    batches = [(shuffle(samples), shuffle(negatives), 0.0)]
    with ThreadPool(threads) as pool:
        loss = routine(*tables, batches, QUERIES, rates, hyper, pool)
    return loss, np.concatenate(
        [(t.values - s).ravel() for t, s in zip(tables, start, strict=True)]
    )


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("threads", [1, 3, 50])
@pytest.mark.parametrize("weighted", [False, True])
def test_keeping_every_negative_gives_nearly_the_exact_step(path, threads, weighted):
    wanted = step(routine(0), weighted=weighted)
    found = step(routine(10**7, path), threads=threads, weighted=weighted)
    assert found[0] == pytest.approx(wanted[0], rel=0.005)
    assert error(found[1], wanted[1]) < 0.02


def test_a_sampled_step_is_right_on_average(path):
    _, wanted = step(routine(10**7, path))
    found = [step(routine(4, path), order)[1] for order in range(400)]
    each = np.mean([error(one, wanted) for one in found])
    assert each > 0.1 and error(np.mean(found, axis=0), wanted) < 1.5 * each / len(found) ** 0.5


def test_a_vector_that_is_not_finite_shows_in_the_loss(path):
    assert np.isnan(step(routine(4, path), spoil=True)[0])


def test_the_same_code_serves_any_dimension_and_number_of_negatives():
    def name(pieces):
        return SharedRoutine(pieces)._advance.__qualname__

    assert name(pieces_of(8)) == name(pieces_of(3, dim=50, count=7))
    assert name(pieces_of(8)) != name(replace(pieces_of(8), any_dim=False))
