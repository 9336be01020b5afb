"""Seeded tests of the distributions. Each would fail by chance once in a thousand seeds."""

from collections import Counter
from itertools import combinations, permutations, product

import numpy as np
import pytest
from scipy.stats import chisquare

from dtransx.sampling import Graph, NeighborSampler, NodeSamplerInput, RandomNegativeSampler

STARS = 30_000


def picks(degree, fanout, weights=None):
    """What each of many like nodes picks, as a sorted tuple of its neighbours' numbers."""
    ends = np.indices((STARS, degree)).reshape(2, -1)
    graph = Graph(ends, edge_weight=None if weights is None else np.tile(weights, STARS))
    strategy = "random" if weights is None else "weighted"
    sampler = NeighborSampler(graph, [fanout], strategy=strategy, seed=0)
    out = sampler.sample_from_nodes(NodeSamplerInput(range(STARS)))
    return list(map(tuple, np.sort(out.node[out.row].reshape(STARS, fanout)).tolist()))


def assert_follows(draws, chances):
    counts = Counter(draws)
    assert counts.keys() <= chances.keys()
    expected = np.array(list(chances.values()), float)
    expected *= len(draws) / expected.sum()
    assert chisquare([counts[key] for key in chances], expected).pvalue > 1e-3


@pytest.mark.parametrize(("degree", "fanout"), [(5, 1), (7, 3), (9, 8), (21, 19)])
def test_every_subset_of_edges_is_as_likely(degree, fanout):
    assert_follows(picks(degree, fanout), dict.fromkeys(combinations(range(degree), fanout), 1))


def test_neighbouring_seeds_draw_independently():
    draws = picks(4, 1)
    pairs = [first + second for first, second in zip(draws[::2], draws[1::2], strict=True)]
    assert_follows(pairs, dict.fromkeys(product(range(4), repeat=2), 1))


def test_edge_types_draw_independently():
    star = Graph(np.indices((STARS, 3)).reshape(2, -1))
    sampler = NeighborSampler({("a", name, "a"): star for name in "rs"}, [1], seed=0)
    out = sampler.sample_from_nodes(NodeSamplerInput(range(STARS)))
    pairs = list(zip(*(rows.tolist() for rows in out.row.values()), strict=True))
    assert_follows(pairs, dict.fromkeys(product(range(3), repeat=2), 1))


@pytest.mark.parametrize(("fanout", "scale"), [(1, 1), (2, 1e-300), (3, 3e307), (4, 1)])
def test_weighted_draws_take_turns_at_the_weight_that_is_left(fanout, scale):
    weights = np.array([1, 0, 5, 2, 0.5, 3])
    chances = Counter()
    for order in permutations(np.flatnonzero(weights).tolist(), fanout):
        taken = weights[list(order)]
        chances[tuple(sorted(order))] += np.prod(taken / (weights.sum() - taken.cumsum() + taken))
    assert_follows(picks(6, fanout, weights * scale), chances)


def test_a_tiny_weight_is_drawn_once_the_large_ones_are_gone():
    assert set(picks(3, 2, [1e-30, 1e30, 1e-30])) == {(0, 1), (1, 2)}


def test_negatives_are_uniform_over_the_pairs_that_are_not_edges():
    edges = [(0, 0), (0, 1), (1, 2), (3, 1)]  # no edge has the last source, or the last targets
    pairs = RandomNegativeSampler(Graph(np.transpose(edges), (5, 7)), seed=0).sample(STARS)
    others = {pair: 1 for pair in product(range(5), range(7)) if pair not in edges}
    assert_follows(list(map(tuple, pairs.T.tolist())), others)
