"""The training routines give a GPU the steps that they give a CPU, from the same samples."""

import re
from unittest.mock import patch

import numpy as np
import pytest

from dtransx.cuda.arrays import download, upload
from dtransx.errors import InputError
from dtransx.kernels.corruption import FAILED
from dtransx.kernels.lanes import portable
from dtransx.kernels.per_sample import Scratch
from dtransx.kernels.threads import ThreadPool
from dtransx.kernels.training import Hyperparameters, Rates, Rows
from dtransx.models.recipes.recipe import Recipe
from dtransx.trainer.lane_check import check_lanes, disagreement
from tests import naive
from tests.cuda import simulator
from tests.cuda.harness import (
    assemble,
    assert_match,
    dry_launch,
    launches,
    needs_numba_cuda,
    on_hardware,
    simulated,
)
from tests.support import DIM, ROOT

pytestmark = needs_numba_cuda

ENTITIES, RELATIONS, NEGATIVES = 9, 2, 3
RATES = Rates(*np.float32([0.05, 0.02, 1, 0.5]))
# given, relation, side, answer, negatives: with a failed draw, and no row twice in a sample
SAMPLES = np.int32(
    [
        [0, 0, 0, 1, 2, 3, 4],
        [5, 1, 1, 6, 0, 7, 2],
        [2, 0, 1, 7, 8, FAILED, 0],
        [3, 1, 0, 4, 1, 6, 8],
    ]
)
BATCHES = [
    (np.int32([[0, 0, 0, 1], [5, 1, 1, 6], [2, 0, 1, 2], [3, 1, 0, 4]]), np.int32([4, 7, 7])),
    (np.int32([[0, 0, 0, 8], [7, 0, 0, 1], [7, 0, 1, 3]]), np.int32([0, 8, 5])),
]


def recipe(model, loss, optimizer, penalty="none", temperature=0, shared=False, **options):
    bounded = {"bounded": True} if model.startswith("trans") else {}
    return naive.recipe(
        model={"name": model, "dim": DIM, "inverse": False} | options | bounded,
        loss={"name": loss} | ({} if loss == "softmax" else {"margin": 2.0}),
        optimizer={"name": optimizer},
        regularizer={"name": penalty} | ({} if penalty == "none" else {"weight": 0.1}),
        negatives={"count": NEGATIVES, "temperature": temperature, "shared": shared, "kept": 0},
    )


def own_pieces(change=str):
    files = {"model": "mure", "loss": "soft_margin", "optimizer": "signum"}
    paths = {kind: ROOT / "examples" / "pieces" / f"{name}.py" for kind, name in files.items()}
    sections = {kind: {"name": str(path)} for kind, path in paths.items()}
    sections["model"] |= {"dim": DIM, "inverse": True}
    sections["optimizer"] |= {"lr": 0.1}
    sections["regularizer"] = {"name": "none"}
    sections["negatives"] = {"count": NEGATIVES, "temperature": 0, "shared": False}
    return Recipe.of(sections, {str(path): change(path.read_text()) for path in paths.values()})


# Every model, loss, optimizer and regularizer; the CPU's own tests compile the same combinations.
RECIPES = {
    "transe": lambda: recipe("transe", "margin", "sgd"),
    "transh": lambda: recipe("transh", "nll", "momentum", temperature=0.5, norm=2),
    "transr": lambda: recipe("transr", "margin", "adagrad", "l2", inverse=True),
    "rotate": lambda: recipe("rotate", "nll", "adam", "n3", temperature=2),
    "simple": lambda: recipe("simple", "mse", "rmsprop"),
    "quate": lambda: recipe("quate", "softmax", "sgd", "n3"),
    "own": own_pieces,
    "shared-complex": lambda: recipe("complex", "softmax", "adagrad", "n3", 0, True, inverse=True),
    "shared-transe": lambda: recipe("transe", "nll", "adam", "l2", 1, True, norm=2),
    "shared-distmult": lambda: recipe("distmult", "margin", "momentum", shared=True),
}
WEIGHTED = ("transr", "rotate", "shared-complex", "shared-transe")


def start(compiled, counts=(ENTITIES, RELATIONS)):
    rng, tables = np.random.default_rng(3), []
    for row, count in zip(compiled.rows.values(), counts, strict=True):
        values = rng.normal(0, 0.3, (count * row.directions, row.span)).astype(np.float32)
        values[:, row.width :] = 0.01 + np.abs(values[:, row.width :])  # some earlier steps
        tables.append(Rows(values.reshape(count, -1), rng.uniform(1, 2, count).astype(np.float32)))
    tables[0].boosts[6] = 0  # frozen
    return tables


def padded(batches, count):
    samples = np.full(
        (count, max(len(own) for own, _ in batches), batches[0][0].shape[1]), FAILED, np.int32
    )
    others = np.full((count, NEGATIVES), FAILED, np.int32)
    for at, (own, others[at]) in enumerate(batches):
        samples[at, : len(own)] = own
    return samples, others


def with_weights(samples):
    return np.column_stack([samples, np.float32([0.25, 1, 2, 0.5])[: len(samples)].view(np.int32)])


def train(name, device):
    """The loss and both tables."""
    compiled, samples, batches = RECIPES[name]().compiled, SAMPLES, BATCHES
    if name in WEIGHTED:
        samples, batches = with_weights(samples), [(with_weights(a), b) for a, b in batches]
    tables, hyper = start(compiled), Hyperparameters.of(compiled.pieces, ENTITIES)
    if device == "cuda":
        tables = upload(tuple(tables))
        work = (upload(padded(batches, 2)), 1) if compiled.shared else (upload(samples),)
        loss = compiled.cuda_routine(*tables, *work, RATES, hyper)
        return np.array(loss), *(download(rows.values) for rows in tables)
    if compiled.shared:
        batches = [(*batch, at / len(batches)) for at, batch in enumerate(batches)]
        with ThreadPool(1) as pool:
            loss = compiled.routine(*tables, batches, 4, RATES, hyper, pool)
    else:
        loss = compiled.routine(*tables, samples, RATES, hyper, Scratch.of(compiled.pieces))
    return np.array(loss), *(rows.values for rows in tables)


def train_in_waves(device):
    """Two batches at once, and one row with more gradients than it may take steps."""
    compiled = recipe("distmult", "margin", "sgd", shared=True).compiled
    start_rows, hyper = start(compiled), Hyperparameters.of(compiled.pieces, ENTITIES)
    batches = [(np.tile(samples, (3, 1)), others) for samples, others in BATCHES]
    if device == "cuda":
        tables = upload(tuple(start_rows))
        compiled.cuda_routine(*tables, upload(padded(batches, 4)), 2, RATES, hyper)
        return [download(rows.values) for rows in tables]
    wanted = [rows.values.copy() for rows in start_rows]
    for batch in batches:  # under SGD, steps from the same rows add up
        tables = start(compiled)
        with ThreadPool(1) as pool:
            compiled.routine(*tables, [(*batch, 0.0)], 12, RATES, hyper, pool)
        for total, after, before in zip(wanted, tables, start_rows, strict=True):
            total += after.values - before.values
    return wanted


def busy_samples(count):
    """Of two relations and a few entities, which share their first slot in a wave of 12."""
    rng, width = np.random.default_rng(0), 4 + NEGATIVES
    samples = (120 * rng.integers(0, 5, (count, width)) + 119).astype(np.int32)
    samples[:, 1:3] = rng.integers(0, 2, (count, 2))
    return samples


def one_wave(compiled, tables, samples, hyper):
    tables = upload(tuple(tables))
    with patch.object(type(compiled.cuda_routine), "samples_per_wave", lambda *_: len(samples)):
        loss = compiled.cuda_routine(*tables, upload(samples), RATES, hyper)
    return [np.array(loss), *(download(rows.values) for rows in tables)]


def train_busy_rows(device, count=12):
    """Under SGD, the steps that each sample would take from the same rows add up."""
    compiled, counts = recipe("distmult", "nll", "sgd", inverse=True).compiled, (600, RELATIONS)
    start_rows, samples = start(compiled, counts), busy_samples(count)
    hyper = Hyperparameters.of(compiled.pieces, counts[0])
    if device == "cuda":
        return one_wave(compiled, start_rows, samples, hyper)
    wanted = [np.zeros(()), *(rows.values.copy() for rows in start_rows)]
    for sample in samples:
        tables = start(compiled, counts)
        wanted[0] += compiled.routine(
            *tables, sample[None], RATES, hyper, Scratch.of(compiled.pieces)
        )
        for total, after, before in zip(wanted[1:], tables, start_rows, strict=True):
            total += after.values - before.values
    return wanted


def adams_steps():
    """That a relation has counted, after a wave with 9 gradients for it."""
    compiled = RECIPES["rotate"]().compiled
    tables, hyper = start(compiled), Hyperparameters.of(compiled.pieces, ENTITIES)
    tables[1].values[:, -1] = 0
    return one_wave(compiled, tables, np.tile(SAMPLES[0], (9, 1)), hyper)[2][:, -1].tolist()


def lane_check(recipe):
    try:
        check_lanes(recipe.compiled)
    except InputError as error:
        return str(error)


def forget_a_sum(source):
    return source.replace("lane_sum(slope)", "slope")


def train_all():
    with patch.object(simulator, "LANES", 32):  # some lanes then have no index
        found = {"whole warp": train("transe", "cuda")}
    found |= {name: train(name, "cuda") for name in RECIPES}
    many = naive.recipe(
        model={"name": "distmult", "dim": 4}, loss=None, optimizer=None, negatives={"count": 64}
    )
    found |= {"waves": train_in_waves("cuda"), "busy": train_busy_rows("cuda")}
    found["adam"] = adams_steps()
    return found | {
        "sound": [lane_check(own_pieces()), lane_check(many)],
        "unsound": lane_check(own_pieces(forget_a_sum)),
    }


@pytest.fixture(scope="module")
def in_simulator():
    return simulated(train_all, lanes=4)


@pytest.mark.parametrize("name", RECIPES)
def test_simulated_steps_match_the_cpu(name, in_simulator):
    assert_match(in_simulator[name], train(name, "cpu"), 2e-5)
    assert (
        in_simulator[name][1][6].tobytes() == start(RECIPES[name]().compiled)[0].values[6].tobytes()
    )


def test_a_whole_simulated_warp_matches_the_cpu(in_simulator):
    assert_match(in_simulator["whole warp"], train("transe", "cpu"), 2e-5)


def test_a_wave_of_batches_loses_no_step(in_simulator):
    assert_match(in_simulator["waves"], train_in_waves("cpu"), 2e-5)


def test_a_wave_of_samples_loses_no_step(in_simulator):
    assert_match(in_simulator["busy"], train_busy_rows("cpu"), 2e-5)


def test_an_optimizer_that_averages_takes_several_steps_for_many_gradients(in_simulator):
    assert in_simulator["adam"] == [3, 0]


def test_a_piece_that_breaks_the_lane_form_is_refused(in_simulator):
    assert in_simulator["sound"] == [None, None]
    assert "soft_margin.py" in in_simulator["unsound"]
    assert "lane_sum" in in_simulator["unsound"]


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "transe"])  # as in transr
def test_kernels_assemble(name):
    found = launches(train, name, "cuda")
    assert len(found) == (5 if name.startswith("shared") else 2)
    if name in ("shared-transe", "shared-distmult"):
        found = found[1:-1]  # the others hold nothing of a model's
    first, *_ = (assemble(*launch) for launch in found)
    if name in ("rotate", "shared-complex"):
        for launch in found:
            dry_launch(*launch)
    if not name.startswith("shared"):
        assert "ld.shared.f32" in first
        assert re.search(r"(atom|red)\.global\.add\.f32", first)


def test_own_pieces_may_call_numpys_common_functions_and_hear_of_the_others():
    from dtransx.cuda.launch import Kernel

    def common(i, row):
        x = np.sqrt(np.abs(row[i])) + np.sign(row[i]) * np.exp(np.square(row[i]))
        row[i] = np.copysign(np.power(x, row[i]), np.log1p(x) - np.expm1(x))

    def rare(i, row):
        row[i] = np.logaddexp(row[i], row[i])

    assemble(Kernel(portable(common)), np.ones(1, np.float32))
    with pytest.raises(InputError, match=r"calls np\.logaddexp"):
        dry_launch(Kernel(portable(rare)), np.ones(1, np.float32))


@on_hardware()
def test_a_real_wave_loses_no_step():
    assert_match(train_in_waves("cuda"), train_in_waves("cpu"), 1e-4)
    for count in (12, 2000):
        assert_match(train_busy_rows("cuda", count), train_busy_rows("cpu", count), 1e-3)


@on_hardware()
@pytest.mark.parametrize("name", ["transe", "transh", "rotate"])
def test_thousands_of_warps_keep_the_rows_sound(name):
    compiled, rng, counts = RECIPES[name]().compiled, np.random.default_rng(0), (100_000, 2)
    tables = upload(
        tuple(
            Rows(row.start(rng, count), np.ones(count, np.float32))
            for row, count in zip(compiled.rows.values(), counts, strict=True)
        )
    )
    bounds = counts[0], 2, 2, *[counts[0]] * (NEGATIVES + 1)
    samples = upload(rng.integers(0, bounds, (500_000, len(bounds)), np.int32))
    rates, hyper = (
        Rates(*np.float32([0.01, 0.01, 1, 1])),
        Hyperparameters.of(compiled.pieces, counts[0]),
    )
    losses = [compiled.cuda_routine(*tables, samples, rates, hyper) for _ in range(10)]
    assert losses[-1] < losses[0]
    for rows, row in zip(tables, compiled.rows.values(), strict=True):
        assert np.abs(download(rows.values)[:, : row.width]).max() < 100


@on_hardware()
@pytest.mark.parametrize("name", RECIPES)
def test_real_steps_match_the_cpu(name):
    assert_match(train(name, "cuda"), train(name, "cpu"), 1e-4)


def at_full_size(model):
    """Rows that are longer than a warp, and scratch space beyond the shared memory."""
    sections = {"loss": None, "optimizer": None, "negatives": None}
    return naive.recipe(model={"name": model, "dim": 100}, **sections).compiled


@on_hardware()
@pytest.mark.parametrize("model", ["transr", "rotate", "complex"])
def test_real_steps_match_the_cpu_at_full_size(model):
    assert disagreement(at_full_size(model)) < 0.01
