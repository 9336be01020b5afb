import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtransx import sampling
from dtransx.sampling import EdgeSamplerInput, Graph, NeighborSampler, NodeSamplerInput
from tests.memory import peak_memory
from tests.sampling.reference import (
    by_hop,
    check_sample,
    directions,
    edge_indices,
    fanout_lists,
    ids,
)

COUNTS = {"a": 6, "b": 3}
# Each edge type, and its name once it has been followed outwards.
TURNED = {
    ("a", "r", "b"): ("b", "rev_r", "a"),
    ("b", "rev_r", "a"): ("a", "r", "b"),
    ("a", "s", "a"): ("a", "s", "a"),
}
strategies = st.sampled_from(["random", "weighted"])


def weights_of(edge_index):
    return np.arange(edge_index.shape[1]) % 4


def listed(edge_index, key, edge_dir, strategy):
    step = 1 if edge_dir == "out" else -1
    return [
        (*((key[0], source), (key[2], target))[::step], strategy == "random" or weight > 0)
        for source, target, weight in zip(*edge_index, weights_of(edge_index), strict=True)
    ]


@st.composite
def typed_edges(draw):
    return {key: draw(edge_indices(COUNTS[key[0]], COUNTS[key[2]])) for key in TURNED}


def typed_graph(edges):
    return {
        key: Graph(e, (COUNTS[key[0]], COUNTS[key[2]]), edge_weight=weights_of(e))
        for key, e in edges.items()
    }


def stored_ends(out, key, edge_dir):
    """The sampled edges of a type as they are stored, and their ids."""
    name = TURNED[key] if edge_dir == "out" else key
    ends = np.stack([out.node[name[0]][out.row[name]], out.node[name[2]][out.col[name]]])
    return ends[::-1] if edge_dir == "out" else ends, out.edge[name]


def test_graphlearns_example():
    out = NeighborSampler(Graph([[0, 0], [1, 2]]), [-1]).sample_from_nodes(NodeSamplerInput([0, 0]))
    found = [array.tolist() for array in (out.node, out.row, out.col, out.batch)]
    assert found == [[0, 1, 2], [1, 2], [0, 0], [0]]
    assert (out.edge, out.num_sampled_nodes, out.num_sampled_edges) == (None, [1, 2], [2])


@given(edge_indices(9, 9), fanout_lists, ids(9), directions, strategies)
def test_a_sample_keeps_every_rule(edge_index, fanouts, seeds, edge_dir, strategy):
    graph = Graph(edge_index, 9, edge_weight=weights_of(edge_index))
    sampler = NeighborSampler(graph, fanouts, "cpu", True, strategy, edge_dir, seed=0)
    out = sampler.sample_from_nodes(NodeSamplerInput(seeds))
    ends = out.node[np.stack([out.row, out.col])]
    np.testing.assert_array_equal(ends[:: -1 if edge_dir == "out" else 1], edge_index[:, out.edge])
    assert out.node.tolist() == list(dict.fromkeys([*seeds, *ends[0]]))
    assert out.batch.tolist() == list(dict.fromkeys(seeds))
    check_sample(
        {"r": listed(edge_index, "ara", edge_dir, strategy)},
        {"r": fanouts},
        [("a", seed) for seed in seeds],
        {"a": by_hop(out.node, out.num_sampled_nodes)},
        {"r": by_hop(out.edge, out.num_sampled_edges)},
    )


@given(typed_edges(), st.data(), st.sampled_from("ab"), directions, strategies)
def test_a_typed_sample_keeps_every_rule(edges, data, kind, edge_dir, strategy):
    hops, seeds = data.draw(st.integers(0, 3)), data.draw(ids(COUNTS[kind]))
    fanouts = {key: [data.draw(st.integers(-1, 3)) for _ in range(hops)] for key in edges}
    sampler = NeighborSampler(typed_graph(edges), fanouts, "cpu", True, strategy, edge_dir, seed=0)
    out = sampler.sample_from_nodes(NodeSamplerInput(seeds, kind))
    names = TURNED if edge_dir == "out" else {key: key for key in edges}
    assert out.edge_types == list(names.values())
    assert out.batch[kind].tolist() == list(dict.fromkeys(seeds))
    for key, edge_index in edges.items():
        ends, edge = stored_ends(out, key, edge_dir)
        np.testing.assert_array_equal(ends, edge_index[:, edge])
    check_sample(
        {key: listed(e, key, edge_dir, strategy) for key, e in edges.items()},
        fanouts,
        [(kind, seed) for seed in seeds],
        {name: by_hop(out.node[name], out.num_sampled_nodes[name]) for name in COUNTS},
        {key: by_hop(out.edge[name], out.num_sampled_edges[name]) for key, name in names.items()},
    )


@given(typed_edges(), fanout_lists, ids(6), directions, strategies)
def test_a_subgraph_has_every_edge_between_its_nodes(edges, fanouts, seeds, edge_dir, strategy):
    arguments = typed_graph(edges), fanouts, "cpu", True, strategy, edge_dir, 0
    out = NeighborSampler(*arguments).subgraph(NodeSamplerInput(seeds, "a"))
    sample = NeighborSampler(*arguments).sample_from_nodes(NodeSamplerInput(seeds, "a"))
    np.testing.assert_equal(out.node, sample.node)
    for key, edge_index in edges.items():
        inside = np.isin(edge_index[0], out.node[key[0]]) & np.isin(edge_index[1], out.node[key[2]])
        ends, edge = stored_ends(out, key, edge_dir)
        assert sorted(edge) == np.flatnonzero(inside).tolist()
        np.testing.assert_array_equal(ends, edge_index[:, edge])


def test_without_hops_a_subgraph_is_induced_by_the_seeds():
    sampler = NeighborSampler(Graph([[0, 1, 2, 2], [1, 2, 0, 3]]), [], edge_dir="in")
    out = sampler.subgraph(NodeSamplerInput([2, 1, 3]))
    assert [a.tolist() for a in (out.node, out.row, out.col)] == [[2, 1, 3], [1, 0], [0, 2]]
    assert out.num_sampled_edges is None


@given(typed_edges(), st.data(), st.sampled_from(list(TURNED)), directions)
def test_seed_pairs_are_found_in_the_sample(edges, data, key, edge_dir):
    pairs = data.draw(edge_indices(COUNTS[key[0]], COUNTS[key[2]]))
    label = np.arange(pairs.shape[1])
    sampler = NeighborSampler(typed_graph(edges), [2, 1], edge_dir=edge_dir, seed=0)
    out = sampler.sample_from_edges(EdgeSamplerInput(*pairs, label, key))
    for kind, ends, index in zip(key[::2], pairs, out.metadata["edge_label_index"], strict=True):
        np.testing.assert_array_equal(out.batch[kind][index], ends)
    np.testing.assert_array_equal(out.metadata["edge_label"], label)


def test_both_ends_of_a_pair_are_expanded():
    sampler = NeighborSampler(Graph([[0, 1, 4], [2, 3, 0]]), [-1])
    out = sampler.sample_from_edges(EdgeSamplerInput([1, 1], [0, 1]))
    assert out.node.tolist() == [1, 0, 3, 2]
    assert out.metadata["edge_label_index"].tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize("nodes", [0, 3])
def test_a_graph_without_edges_gives_empty_hops(nodes):
    sampler = NeighborSampler(Graph([[], []], nodes), [2, -1], with_edge=True)
    out = sampler.sample_from_nodes(NodeSamplerInput(range(nodes)))
    assert (out.num_sampled_nodes, out.num_sampled_edges) == ([nodes, 0, 0], [0, 0])
    assert [(a.shape, a.dtype) for a in (out.row, out.col, out.edge)] == [((0,), np.int64)] * 3


def test_a_complete_graph_is_exhausted():
    graph = Graph(np.indices((200, 200)).reshape(2, -1))
    out = NeighborSampler(graph, [10**30, 199, -1]).sample_from_nodes(NodeSamplerInput([5]))
    assert (out.num_sampled_nodes, out.num_sampled_edges) == ([1, 199, 0, 0], [200, 199**2, 0])


def test_a_batch_allocates_nothing_by_the_number_of_nodes():
    sampler = NeighborSampler(Graph([[0, 1], [1, 4_999_999]]), [2, 2], with_edge=True)
    out, peak = peak_memory(sampler.sample_from_nodes, NodeSamplerInput([0]))
    assert out.node.tolist() == [0, 1, 4_999_999]
    assert peak < 100_000


def test_the_seed_decides_the_samples_in_copies_and_threads_too():
    graph = Graph(np.random.default_rng(0).integers(500, size=(2, 20_000)))

    def draw(sampler):
        return tuple(sampler.sample_from_nodes(NodeSamplerInput(range(50))).node)

    sampler = NeighborSampler(graph, [3, 3], seed=1)
    copy = pickle.loads(pickle.dumps(sampler))
    samples = [draw(sampler) for _ in range(20)]
    assert len(set(samples)) == 20
    assert draw(NeighborSampler(graph, [3, 3], seed=1)) == samples[0]
    assert draw(NeighborSampler(graph, [3, 3], seed=2)) != samples[0]
    assert draw(NeighborSampler(graph, [3, 3])) != draw(NeighborSampler(graph, [3, 3]))
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(draw, [copy] * 20)) == set(samples)


def test_the_callers_arrays_are_neither_kept_nor_changed():
    edge_index, seeds = np.array([[0], [1]], np.int32), np.array([1, 1, 0], np.int32)
    graph = Graph(edge_index)
    edge_index[:] = graph.edge_index[:] = 10**9
    out = NeighborSampler(graph, [1]).sample_from_nodes(NodeSamplerInput(seeds))
    assert (out.node.tolist(), out.row.tolist(), seeds.tolist()) == ([1, 0], [0], [1, 1, 0])


def test_the_public_names():
    assert sampling.__all__ == [
        *("Batch", "EdgeSamplerInput", "Graph", "HeteroSamplerOutput", "KnowledgeGraph"),
        *(
            "LinkBatch",
            "LinkLoader",
            "NeighborLoader",
            "NeighborSampler",
            "NodeSamplerInput",
            "RandomNegativeSampler",
        ),
        "SamplerOutput",
    ]


def test_importing_loads_nothing_heavy_and_a_missing_extra_is_named():
    script = (
        "import sys, dtransx.sampling\n"
        "print(sorted({'torch', 'pandas', 'dask', 'numba.cuda'} & set(sys.modules)))\n"
        "sys.modules['torch'] = None\n"
        "import dtransx.sampling.pyg"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[]"
    assert "needs torch; install dtransx with its pyg extra" in done.stderr
