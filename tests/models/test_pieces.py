"""Every model, loss, optimizer and regularizer passes the same tests."""

from dataclasses import replace

import numpy as np
import pytest

from dtransx.custom import HEAD, TAIL, GradientError, check_gradients
from dtransx.kernels import arithmetic
from dtransx.kernels.compiling import routine
from dtransx.models.recipes import catalog
from tests import naive
from tests.support import DIM

FORMULAS = {
    "model": naive.SCORES | naive.NETWORKS,
    "loss": naive.LOSSES,
    "optimizer": naive.STEPS,
    "regularizer": naive.PENALTIES,
}
MODELS = [{"name": name} for name in naive.SCORES] + [{"name": "transe", "norm": 2}]


def make(kind, name, **options):
    return getattr(catalog.find(kind, name, {}), kind)(**options)


@pytest.mark.parametrize("kind", FORMULAS)
def test_every_piece_has_a_formula(kind):
    assert catalog.names(kind) == sorted(FORMULAS[kind])


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("dim", [4, 20])
def test_model_gradients(model, dim):
    assert check_gradients(make("model", **model, dim=dim)) is None


def test_transr_with_rows_left_over():
    assert check_gradients(make("model", "transr", dim=7)) is None


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in list(FORMULAS)[1:] for name in FORMULAS[kind]]
)
def test_other_gradients(kind, name):
    assert check_gradients(make(kind, name)) is None


def test_the_check_finds_a_wrong_or_overwritten_gradient():
    good, other = make("model", "distmult", dim=4), make("model", "complex", dim=4)

    def overwrites(entity, relation, side, slope, de, dr, dim):
        de[:], dr[:] = slope * relation, slope * entity

    for backward in (other.query_backward, overwrites):
        with pytest.raises(GradientError, match="query_backward gives a wrong gradient"):
            check_gradients(replace(good, query_backward=backward))
    wrong = replace(make("loss", "nll"), evaluate=lambda p, s, w, out, *_: (p * p, p))
    with pytest.raises(GradientError, match="for positive"):
        check_gradients(wrong)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_compiled_scores_follow_the_formula_from_both_sides(model):
    scorer = naive.recipe(model=model | {"dim": DIM}).compiled.scorer
    rng = np.random.default_rng(1)
    heads, tails = rng.standard_normal((2, 5, DIM), np.float32)
    relations = rng.standard_normal((5, scorer.relation_row.size), np.float32)
    options = {key: value for key, value in model.items() if key != "name"}
    rows = zip(heads, relations, tails, strict=True)
    wanted = [naive.SCORES[model["name"]](*row, **options) for row in rows]
    for side, given, answers in ((TAIL, heads, tails), (HEAD, tails, heads)):
        asked = np.column_stack([np.arange(5), np.full(5, side)])
        queries = scorer.queries(given, relations, asked)
        points = scorer.points(answers, relations, asked)
        exact = scorer.exact(queries, points)
        np.testing.assert_allclose(exact, wanted, rtol=1e-4, atol=1e-4)
        values, errors = scorer.estimate(queries, points)
        assert (abs(np.diag(values) - scorer.comparable(exact)) <= errors).all()


def _functions(xs, out):
    for i in range(len(xs)):
        out[0, i], out[1, i] = arithmetic.exp(xs[i]), arithmetic.sigmoid(xs[i])
        out[2, i] = arithmetic.softplus(xs[i])
        out[3, i], out[4, i] = arithmetic.cos_sin(xs[i])


def test_vector_functions_are_as_exact_as_float32():
    xs = np.linspace(-55, 55, 20001, dtype=np.float32)
    out, x = np.empty((5, len(xs)), np.float32), xs.astype(float)
    routine(_functions)(xs, out)
    np.testing.assert_allclose(out[:3], [np.exp(x), 1 / (1 + np.exp(-x)), np.logaddexp(0, x)], 1e-6)
    np.testing.assert_allclose(out[3:], [np.cos(x), np.sin(x)], atol=1e-5)
