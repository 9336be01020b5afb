import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from dtransx.sampling import Graph, NeighborLoader

EDGES = np.random.default_rng(0).integers(10, size=(2, 60))
GRAPH = Graph(EDGES, 10)
BUYS = ("user", "buys", "item")


def batches(loader):
    return [batch.batch.tolist() for batch in loader]


@pytest.mark.parametrize(
    ("nodes", "drop_last", "wanted"),
    [
        (None, False, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]),
        (None, True, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (np.arange(10) > 5, True, [[6, 7, 8, 9]]),
        ((3, 3, 1), False, [[3, 1]]),
        ([], False, []),
    ],
)
def test_seeds_come_in_batches(nodes, drop_last, wanted):
    loader = NeighborLoader(GRAPH, [2], nodes, batch_size=4, drop_last=drop_last)
    assert batches(loader) == wanted
    assert len(loader) == len(wanted)
    assert [batch.batch_size for batch in loader] == list(map(len, wanted))


def test_each_pass_is_shuffled_anew_and_follows_the_seed():
    loader, twin = (NeighborLoader(GRAPH, [2], batch_size=10, shuffle=True, seed=0) for _ in "ab")
    passes = [batches(loader) for _ in range(2)]
    assert passes == [batches(twin) for _ in range(2)]
    assert passes[0] != passes[1]
    assert sorted(passes[0][0]) == sorted(passes[1][0]) == list(range(10))


class Lazy:
    """Like a trained model's vectors, too large to read whole."""

    def __init__(self, values):
        self.shape, self._values = values.shape, values

    def __getitem__(self, ids):
        assert ids.ndim == 1
        return self._values[ids]


def arrow(values):
    return pa.Table.from_pandas(pd.DataFrame(values))


@pytest.mark.parametrize("table", [np.array, np.ndarray.tolist, pd.DataFrame, arrow, Lazy])
def test_features_follow_nodes_and_edges(table):
    features = {"node_features": table(np.arange(10)[:, None]), "edge_features": table(EDGES.T)}
    (batch,) = NeighborLoader(GRAPH, [2, 2], [4, 2], batch_size=2, edge_dir="in", **features)
    assert batch.edge_index.shape[1] > 4
    np.testing.assert_array_equal(batch.x[batch.edge_index, 0].T, batch.edge_attr)


@pytest.mark.parametrize("table", [sparse.csr_array, sparse.coo_matrix, sparse.dia_array])
def test_sparse_features_stay_sparse(table):
    (batch,) = NeighborLoader(GRAPH, [2], [4], node_features=table(np.eye(10)))
    np.testing.assert_array_equal(batch.x.toarray(), np.eye(10)[batch.node])


def test_typed_features_follow_edges_that_were_turned():
    (batch,) = NeighborLoader(
        {BUYS: Graph([[0, 1, 1], [2, 3, 0]])},
        [-1],
        ("user", [1]),
        node_features={"user": ["ann", "bob"], "item": [10, 11, 12, 13]},
        edge_features=[0.0, 0.1, 0.2],
    )
    turned = ("item", "rev_buys", "user")
    assert batch.batch_size == 1
    assert (batch.x["user"].tolist(), batch.x["item"].tolist()) == (["bob"], [13, 10])
    assert batch.edge_index[turned].tolist() == [[0, 1], [0, 0]]
    assert batch.edge_attr[turned].tolist() == [0.1, 0.2]
    assert batch.edge_index[BUYS].shape == (2, 0)
    assert batch.edge[BUYS].shape == batch.edge_attr[BUYS].shape == (0,)
    assert batch.num_sampled_edges == {turned: [2], BUYS: [0]}


def test_a_node_type_stands_for_all_its_nodes():
    loader = NeighborLoader({BUYS: Graph([[0], [2]])}, [1], "item", edge_dir="in")
    assert [batch.node["user"].tolist() for batch in loader] == [[], [], [0]]


def test_pyg_v1_expands_every_node_in_every_hop_and_lists_the_outermost_first():
    chain = Graph([[1, 2, 3], [0, 1, 2]])
    options = {"as_pyg_v1": True, "with_edge": True, "edge_dir": "in"}
    ((size, n_id, adjs),) = NeighborLoader(chain, [1, 1], [0], **options)
    assert (size, n_id.tolist()) == (1, [0, 1, 2])
    assert [(index.tolist(), e_id.tolist(), shape) for index, e_id, shape in adjs] == [
        ([[1, 2], [0, 1]], [0, 1], (3, 2)),
        ([[1], [0]], [0], (2, 1)),
    ]
