"""Against the real PyTorch Geometric, in its own loaders."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtransx import sampling
from dtransx.errors import InputError
from tests.sampling.reference import directions, edge_indices, ids

pytest.importorskip("torch_geometric", reason="torch-geometric is not installed (the pyg extra)")

import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, NodeLoader
from torch_geometric.sampler import BaseSampler, EdgeSamplerInput, NegativeSampling, NumNeighbors
from torch_geometric.utils import k_hop_subgraph, trim_to_layer

from dtransx.sampling.pyg import NeighborSampler

BUYS, KNOWS = ("user", "buys", "item"), ("user", "knows", "user")


def add_edges(store, sources, targets, count):
    """Each edge's attribute is its own two ends, and so is checked by any batch."""
    ends = np.random.default_rng(count).integers([[sources], [targets]], size=(2, count))
    store.edge_index = torch.from_numpy(ends)
    store.edge_attr = store.edge_index.T.clone()


@pytest.fixture
def plain():
    data = Data(x=torch.arange(30))
    add_edges(data, 30, 30, 400)
    return data


@pytest.fixture
def typed():
    data = HeteroData()
    for name, count in {"user": 20, "item": 7, "lone": 3}.items():
        data[name].x = torch.arange(count)
    add_edges(data[BUYS], 20, 7, 90)
    add_edges(data[KNOWS], 20, 20, 150)
    return data


def assert_edges_exist(edges, sources, targets):
    assert edges.num_edges > 0
    ends = torch.stack([sources.x[edges.edge_index[0]], targets.x[edges.edge_index[1]]])
    assert ends.T.tolist() == edges.edge_attr.tolist()


@given(edge_indices(15, 15), ids(15), st.integers(1, 3), directions)
def test_all_neighbours_reach_what_k_hop_subgraph_does(edge_index, seeds, hops, edge_dir):
    flow = "source_to_target" if edge_dir == "in" else "target_to_source"
    start, ends = torch.tensor(seeds, dtype=torch.long), torch.from_numpy(edge_index)
    nodes, _, _, induced = k_hop_subgraph(start, hops, ends, num_nodes=15, flow=flow)
    graph, inputs = sampling.Graph(ends, 15), sampling.NodeSamplerInput(start)
    sampler = sampling.NeighborSampler(graph, [-1] * hops, with_edge=True, edge_dir=edge_dir)
    assert sorted(sampler.sample_from_nodes(inputs).node) == nodes.tolist()
    assert sorted(sampler.subgraph(inputs).edge) == np.flatnonzero(induced).tolist()


def test_node_loader_keeps_the_seeds_in_order_with_their_repeats(plain):
    sampler = NeighborSampler(plain, [3, 2])
    assert isinstance(sampler, BaseSampler)
    (batch,) = NodeLoader(plain, sampler, torch.tensor([7, 2, 7, 5]), batch_size=4)
    assert batch.n_id[: batch.batch_size].tolist() == [7, 2, 7, 5]
    assert batch.edge_index[1].bincount()[:4].tolist() == [3] * 4
    assert batch.batch is None
    assert_edges_exist(batch, batch, batch)
    assert torch.equal(plain.edge_index[:, batch.e_id], batch.n_id[batch.edge_index])
    counts = batch.num_sampled_nodes, batch.num_sampled_edges
    x, edge_index, _ = trim_to_layer(1, *counts, batch.x, batch.edge_index)
    assert (edge_index.shape[1], int(edge_index.max()) + 1) == (12, len(x))


@pytest.mark.parametrize(
    "fanouts", [{BUYS: [2, 0], KNOWS: [1, 1]}, NumNeighbors({BUYS: [2, 0]}, default=[1, 1])]
)
def test_node_loader_on_types(typed, fanouts):
    sampler = NeighborSampler(typed, fanouts)
    (batch,) = NodeLoader(typed, sampler, ("item", torch.tensor([4, 4, 1])), batch_size=3)
    assert batch["item"].n_id.tolist() == [4, 4, 1]
    assert batch[BUYS].num_sampled_edges == [6, 0]
    assert batch[KNOWS].num_sampled_edges == [0, batch["user"].num_sampled_nodes[1]]
    assert_edges_exist(batch[BUYS], batch["user"], batch["item"])
    assert_edges_exist(batch[KNOWS], batch["user"], batch["user"])
    (lone,) = NodeLoader(typed, sampler, "lone", batch_size=3)
    assert (lone.num_nodes, lone.num_edges) == (3, 0)


def test_an_edge_index_object_is_read(plain):
    plain.edge_index = EdgeIndex(plain.edge_index, sparse_size=(30, 30))
    (batch,) = NodeLoader(plain, NeighborSampler(plain, [3]), batch_size=30)
    assert_edges_exist(batch, batch, batch)


def test_link_loader_with_binary_negatives(plain):
    negatives = NegativeSampling("binary", 2)
    loader = LinkLoader(plain, NeighborSampler(plain, [2]), neg_sampling=negatives, batch_size=4)
    batch = next(iter(loader))
    assert batch.edge_label.tolist() == [1] * 4 + [0] * 8
    assert torch.equal(batch.n_id[batch.edge_label_index[:, :4]], plain.edge_index[:, :4])
    assert_edges_exist(batch, batch, batch)


@pytest.mark.parametrize("key", [BUYS, KNOWS])
@pytest.mark.parametrize("negatives", [None, NegativeSampling("triplet", 3)])
def test_link_loader_on_types(typed, key, negatives):
    sampler = NeighborSampler(typed, [2, 2])
    batch = next(iter(LinkLoader(typed, sampler, key, neg_sampling=negatives, batch_size=5)))
    sources, targets = batch[key[0]], batch[key[2]]
    if negatives is None:
        row, col = batch[key].edge_label_index
    else:
        row, col = sources.src_index, targets.dst_pos_index
        assert targets.dst_neg_index.shape == (5, 3)
    pairs = torch.stack([sources.n_id[row], targets.n_id[col]])
    assert torch.equal(pairs, typed[key].edge_index[:, :5])
    assert_edges_exist(batch[key], sources, targets)


@pytest.mark.parametrize(
    "form", [torch.Tensor.requires_grad_, torch.Tensor.bfloat16, torch.Tensor.numpy]
)
def test_weights(plain, form):
    plain.weight = form((torch.arange(400) % 2).float())
    sampler = NeighborSampler(plain, [3], weight_attr="weight")
    (batch,) = NodeLoader(plain, sampler, batch_size=30)
    assert set((batch.e_id % 2).tolist()) == {1}


@pytest.mark.parametrize("workers", [0, 2])
def test_samples_follow_torchs_seed_and_differ_between_workers_and_passes(plain, workers):
    sampler, seeds = NeighborSampler(plain, [3, 3]), torch.zeros(4, dtype=torch.long)
    loader = NodeLoader(plain, sampler, seeds, num_workers=workers)
    loader([0])  # compile once, before the workers start

    def two_passes():
        torch.manual_seed(0)
        return [tuple(batch.e_id.tolist()) for _ in range(2) for batch in loader]

    samples = two_passes()
    assert len(set(samples)) == 8
    assert two_passes() == samples


def test_bad_input(plain, typed):
    sampler, one = NeighborSampler(plain, [1]), torch.tensor([1])
    with pytest.raises(InputError, match="Data or HeteroData"):
        NeighborSampler(plain.edge_index, [1])
    with pytest.raises(InputError, match="no attribute 'edge_index'"):
        NeighborSampler(Data(x=one), [1])
    with pytest.raises(InputError, match="no attribute 'weight'"):
        NeighborSampler(typed, [1], weight_attr="weight")
    with pytest.raises(InputError, match="holds the id 30"):
        NodeLoader(plain, sampler, one * 30)([0])
    with pytest.raises(InputError, match="holds the id -1"):
        LinkLoader(plain, sampler, torch.tensor([[0], [-1]]))([0])
    with pytest.raises(InputError, match="does not sample by time"):
        NodeLoader(plain, sampler, one, input_time=one)([0])
    with pytest.raises(InputError, match=r"must be a torch_geometric\.sampler\.NodeSamplerInput"):
        sampler.sample_from_nodes(sampling.NodeSamplerInput(one))
    with pytest.raises(InputError, match="need an input_type"):
        NeighborSampler(typed, [1]).sample_from_edges(EdgeSamplerInput(None, one, one))
    typed["user", "likes", "film"].edge_index = torch.tensor([[0], [0]])
    with pytest.raises(InputError, match="no node type 'film'"):
        NeighborSampler(typed, [1])


@pytest.mark.parametrize("weight_attr", [None, "weight"])
@pytest.mark.parametrize("fanouts", [[2, 2], {}, NumNeighbors([2, 2])])
def test_data_without_edge_types_gives_the_seeds(typed, fanouts, weight_attr):
    del typed[BUYS], typed[KNOWS]
    sampler = NeighborSampler(typed, fanouts, weight_attr=weight_attr)
    (batch,) = NodeLoader(typed, sampler, ("item", torch.tensor([4, 1])), batch_size=2)
    assert (batch["item"].x.tolist(), batch.num_nodes, batch.num_edges) == ([4, 1], 2, 0)


@pytest.mark.parametrize("weight_attr", [None, "weight"])
def test_edge_types_without_edges_give_the_seeds(plain, typed, weight_attr):
    for store in (plain, typed[BUYS], typed[KNOWS]):
        add_edges(store, 1, 1, 0)
        store.weight = torch.empty(0)
    seeds = torch.tensor([4, 1])
    for data, nodes in ((plain, seeds), (typed, ("item", seeds))):
        sampler = NeighborSampler(data, [2, 2], weight_attr=weight_attr)
        (batch,) = NodeLoader(data, sampler, nodes, batch_size=2)
        assert (batch.num_nodes, batch.num_edges) == (2, 0)


def test_data_that_lacks_a_part_is_named(typed):
    with pytest.raises(InputError, match="data has no node types"):
        NeighborSampler(HeteroData(), [1])
    del typed[BUYS].edge_index
    with pytest.raises(InputError, match=r"'buys', 'item'\) has no attribute 'edge_index'"):
        NeighborSampler(typed, [1])
    del typed[BUYS], typed[KNOWS]
    with pytest.raises(InputError, match="has no edge types"):
        NeighborSampler(typed, {BUYS: [1]})


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_targets_can_be_hidden_and_negatives_filtered(typed, mode):
    torch.manual_seed(0)
    typed["item", "rev_buys", "user"].edge_index = typed[BUYS].edge_index.flip(0)
    edges = set(map(tuple, typed[BUYS].edge_index.T.tolist()))
    sampler = NeighborSampler(typed, [-1], hide_targets=True, filter_negatives=True)
    for batch in LinkLoader(typed, sampler, BUYS, neg_sampling=(mode, 2), batch_size=8):
        user, item = batch["user"], batch["item"]

        def pairs(sources, targets, users=user.n_id, items=item.n_id):
            return set(zip(users[sources].tolist(), items[targets].tolist(), strict=True))

        if mode == "binary":
            negatives = pairs(*batch[BUYS].edge_label_index[:, batch[BUYS].edge_label == 0])
        else:
            negatives = pairs(user.src_index.repeat_interleave(2), item.dst_neg_index.flatten())
        assert negatives
        assert not negatives & edges
        targets = set(map(tuple, typed[BUYS].edge_index[:, batch[BUYS].input_id].T.tolist()))
        seeds = item.n_id[: item.num_sampled_nodes[0]].tolist()
        assert pairs(*batch[BUYS].edge_index) == {e for e in edges - targets if e[1] in seeds}
        assert not pairs(*batch["rev_buys"].edge_index.flip(0)) & targets


def test_a_plain_graphs_targets_are_hidden_in_both_directions(plain):
    for batch in LinkLoader(
        plain, NeighborSampler(plain, [9, 9], hide_targets=True), batch_size=50
    ):
        targets = set(map(frozenset, batch.edge_label_index.T.tolist()))
        assert batch.num_edges
        assert not targets & set(map(frozenset, batch.edge_index.T.tolist()))
