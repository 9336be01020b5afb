"""Drawing samples, merging and ranking on a GPU, each against the CPU."""

import pickle
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from dtransx.cuda.arrays import download, upload
from dtransx.cuda.device_rows import DeviceRows
from dtransx.errors import RunError
from dtransx.kernels.corruption import ANSWER, FAILED, FIRST_NEGATIVE, GIVEN, RELATION, SIDE
from dtransx.kernels.model import HEAD
from dtransx.kernels.rejection import Pool, first_rows
from dtransx.kernels.streams import stream
from dtransx.merger.rule import merge_copies, merge_replicas
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.ranks import rank
from dtransx.shards.replica import LocalCopy
from tests import naive
from tests.cuda.harness import (
    assemble,
    assert_match,
    dry_launch,
    launches,
    needs_numba_cuda,
    on_hardware,
    simulated,
)
from tests.support import DIM

pytestmark = needs_numba_cuda

ROWS, SOURCES = 10, (stream("order"), stream("negatives"))
# Entity 0 has every tail under relation 0, so no negative exists for those.
TRIPLES = np.unique(
    np.vstack(
        [
            np.random.default_rng(0).integers(0, (ROWS, 2, ROWS), (60, 3)),
            [(0, 0, tail) for tail in range(ROWS)],
        ]
    ),
    axis=0,
).astype(np.int32)
MODELS = [{"name": "transe"}, {"name": "transh", "norm": 2}, {"name": "complex"}]


def draws():
    from dtransx.cuda import corruption as cuda

    weighted = np.column_stack([TRIPLES, TRIPLES[:, 0] + TRIPLES[:, 2]])
    triples, shares, pool = upload((weighted, np.float32([0, 1]), first_rows(ROWS)))
    own = cuda.SampleInputs(triples, shares, cuda.known_on_device(triples, (2, ROWS)), pool)
    spans = range(20), range(20, len(TRIPLES))
    samples = [download(cuda.draw_samples(own, span, 2, SOURCES)) for span in spans]
    pools = [Pool(np.array([start]), 5, 5) for start in (0, 5)]
    inputs = cuda.BatchInputs.of(weighted, pools, np.repeat(np.uint8([0, 1]), 5), 16)
    batches = cuda.draw_batches(inputs, range(len(inputs.plan) + 1), (16, 3), SOURCES)
    return np.vstack(samples), *map(download, batches)


def as_triples(samples, answers):
    ends = np.column_stack([samples[:, GIVEN], samples[:, RELATION], answers])
    return list(map(tuple, np.where(samples[:, [SIDE]] == HEAD, ends[:, ::-1], ends).tolist()))


def check_draws(samples, batches, others):
    for own in (samples, batches[batches[..., GIVEN] != FAILED]):
        assert (own[:, -1] == own[:, GIVEN] + own[:, ANSWER]).all()  # in place of a weight
    samples, batches = samples[:, :-1], batches[..., :-1]
    known, trained = list(map(tuple, TRIPLES.tolist())), as_triples(samples, samples[:, ANSWER])
    assert sorted(trained) == known != trained
    assert (samples[:, SIDE] == samples[:, RELATION]).all()  # by the relations' shares of heads
    for negatives in samples[:, FIRST_NEGATIVE:].T:
        assert not set(as_triples(samples, negatives)) & set(known)
        assert (negatives[(samples[:, [GIVEN, RELATION]] == 0).all(axis=1)] == FAILED).all()
    assert set(samples[:, FIRST_NEGATIVE:].ravel()) == {FAILED, *range(ROWS)}

    assert (batches[-1] == FAILED).all() and (others[-1] == FAILED).all()
    queries = batches[batches[..., GIVEN] != FAILED]
    for side in (0, 1):
        own = queries[queries[:, SIDE] == side]
        assert sorted(as_triples(own, own[:, ANSWER])) == known
    for batch, negatives in zip(batches[:-1], others, strict=False):
        answers = batch[batch[:, GIVEN] != FAILED, ANSWER]
        assert len({row // 5 for row in (*answers, *negatives)}) == 1


def merges(device):
    compiled = naive.recipe(
        model={"name": "transh", "dim": DIM}, optimizer={"name": "adagrad"}
    ).compiled
    rng, on_device = np.random.default_rng(1), device == "cuda"
    start, one, other = rng.uniform(0, 1, (3, 4, compiled.rows["relation"].size)).astype("f4")
    one[0] = other[0] = start[0]  # it breaks the constraints, and must keep its bits
    here = DeviceRows(upload(one)) if on_device else one
    weights = np.float32([[0.2, 0.5, 1, 0.9], [0.8, 0.5, 0, 0.1]])
    ids = np.array([1, 3])
    copies = [LocalCopy(ids, here[ids], np.array([1, 3])), LocalCopy(ids - 1, other[:2], ids)]
    copies.append(LocalCopy(ids, other[ids], np.array([2, 1])))
    merged = [
        merge_replicas(compiled, "relation", [here, other], weights, start, on_device=on_device),
        merge_copies(compiled, "relation", start, copies),
        merge_copies(compiled, "relation", start, copies[:1]),
    ]
    assert all(isinstance(rows, DeviceRows) == on_device for rows in merged)
    return pickle.loads(pickle.dumps([*merged, here]))


def embedding(model, entities, device):
    recipe = naive.recipe(model=model | {"dim": DIM})
    width = recipe.compiled.rows["relation"].width
    found = Embedding(recipe, SimpleNamespace(), on_gpu=device == "cuda")
    relations = np.random.default_rng(5).standard_normal((2, width), "f4")
    vars(found).update(entities=entities, relations=relations)
    return found


def ranks(device):
    entities = np.random.default_rng(2).standard_normal((ROWS, DIM), "f4")
    entities[6:] = entities[:4]  # ties, across tiles
    cases = [*((model, entities) for model in MODELS), (MODELS[2], np.ones_like(entities))]
    with patch.multiple("dtransx.cuda.ranks", TILE=(5, 7), MOST_TIES=16):
        return [rank(embedding(*case, device), TRIPLES[::9], [TRIPLES]) for case in cases]


def rank_nan():
    entities = np.ones((ROWS, DIM), "f4")
    entities[-1] = np.nan
    try:
        rank(embedding(MODELS[0], entities, "cuda"), np.int32([[0, 0, 1]]), [])
    except RunError as error:
        return str(error)


def everything():
    return draws(), merges("cuda"), ranks("cuda"), rank_nan()


def check(found):
    check_draws(*found[0])
    assert_match(found[1], merges("cpu"), 1e-6)
    assert all(type(rows) is np.ndarray for rows in found[1])
    assert_match(found[1][0][0], merges("cpu")[0][0])
    assert_match(found[2], ranks("cpu"))
    assert "not finite" in found[3]


def test_simulated_draws_merges_and_ranks():
    check(simulated(everything, lanes=4))


@on_hardware()
def test_real_draws_merges_and_ranks():
    check(everything())


@on_hardware()
@pytest.mark.parametrize("model", [*MODELS, {"name": "rotate"}], ids=str)
def test_real_ranks_are_the_cpus_over_many_tiles(model):
    rng = np.random.default_rng(0)
    entities = rng.standard_normal((40_000, DIM), "f4")
    entities[30_000:] = entities[:10_000]
    known = rng.integers(0, (40_000, 2, 40_000), (100_000, 3), np.int32)
    found = [rank(embedding(model, entities, on), known[:3000], [known]) for on in ("cuda", "cpu")]
    assert_match(*found)


def launch_all():
    draws(), merges("cuda")
    with patch("dtransx.cuda.ranks.download", lambda a: np.zeros(a.shape, a.dtype)):
        ranks("cuda")


def test_their_kernels_assemble_and_take_their_arguments():
    found = launches(launch_all)
    assert len(found) == 8
    for launch in found:
        assemble(*launch)
        dry_launch(*launch)
