import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtransx.kernels.rejection import contains, known_triples
from dtransx.sampling import Graph, RandomNegativeSampler
from tests.sampling.reference import edge_indices

HALF = Graph(np.indices((5, 10)).reshape(2, -1), 10)  # half of all pairs are edges


def as_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


@given(edge_indices(4, 6), st.integers(0, 60), st.integers(0, 6), st.booleans())
def test_unpadded_negatives_are_never_edges(edge_index, count, trials, padding):
    pairs = RandomNegativeSampler(Graph(edge_index, (4, 6)), seed=0).sample(count, trials, padding)
    assert (pairs.dtype, len(pairs)) == (np.int64, 2)
    assert ((pairs >= 0) & (pairs < [[4], [6]])).all()
    if padding:
        assert pairs.shape[1] == count
    else:
        assert pairs.shape[1] <= count
        assert not as_set(pairs) & as_set(edge_index)


@pytest.mark.parametrize("trials", [0, 1, 3])
def test_each_trial_halves_the_failures_and_padding_draws_once_more(trials):
    sampler = RandomNegativeSampler(HALF, seed=0)
    assert sampler.sample(20_000, trials).shape[1] / 20_000 == pytest.approx(
        1 - 0.5**trials, abs=0.015
    )
    edges = sampler.sample(20_000, trials, padding=True)[0] < 5
    assert edges.mean() == pytest.approx(0.5 ** (trials + 1), abs=0.015)


def test_a_complete_graph_has_no_negatives_however_many_trials():
    sampler = RandomNegativeSampler(Graph(np.indices((3, 3)).reshape(2, -1)), seed=0)
    assert sampler.sample(100, trials_num=10**15).shape == (2, 0)
    assert len(as_set(sampler.sample(200, trials_num=10**15, padding=True))) == 9


def test_parallel_edges_do_not_make_a_graph_complete():
    graph = Graph([[0, 0, 0, 1], [0, 0, 1, 0]])
    assert as_set(RandomNegativeSampler(graph, seed=0).sample(50)) == {(1, 1)}


def test_a_graph_without_nodes_has_no_negatives():
    assert RandomNegativeSampler(Graph([[], []])).sample(4).shape == (2, 0)


def test_the_largest_ids_are_drawn():
    pairs = RandomNegativeSampler(Graph([[0], [1]], 2**31 - 1), seed=0).sample(1000)
    assert (pairs.max(axis=1) > 0.99 * 2**31).all()
    assert pairs.min() >= 0


def test_the_seed_decides_the_pairs():
    first, second = (RandomNegativeSampler(HALF, seed=3) for _ in range(2))
    pairs = first.sample(50).tolist()
    assert pairs == second.sample(50).tolist()
    assert pairs != first.sample(50).tolist()


@pytest.mark.parametrize("count", [1, 2, 7, 3000])
@pytest.mark.filterwarnings("ignore:overflow")  # uncompiled, the hash wraps around aloud
def test_the_search_behind_the_filter_finds_exactly_the_known_triples(count):
    triples = np.random.default_rng(count).integers(0, 12, (count, 3))  # the last with repeats
    known, wanted = known_triples(*triples.T, (12, 12)), set(map(tuple, triples.tolist()))
    assert len(known.keys) == len(wanted)
    for bloom in (known.bloom, ~np.zeros_like(known.bloom)):
        asked = known._replace(bloom=bloom)
        assert {each for each in np.ndindex(12, 12, 12) if contains(asked, *each)} == wanted
