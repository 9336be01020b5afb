import numpy as np
import pandas as pd
import pytest

from dtransx.errors import InputError
from dtransx.sampling import (
    EdgeSamplerInput,
    Graph,
    KnowledgeGraph,
    NeighborLoader,
    NeighborSampler,
    NodeSamplerInput,
    RandomNegativeSampler,
)

EDGES = [[0, 1], [1, 2]]
PLAIN, WIDE = Graph(EDGES), Graph(EDGES, (2, 3))
R, S = ("a", "r", "b"), ("b", "s", "b")
TYPED = {R: WIDE, S: PLAIN}


def nodes(graph, *inputs):
    return NeighborSampler(graph, [1]).sample_from_nodes(NodeSamplerInput(*inputs))


def edges(graph, *inputs):
    return NeighborSampler(graph, [1]).sample_from_edges(EdgeSamplerInput(*inputs))


def with_columns(*names):
    return KnowledgeGraph(pd.DataFrame([names], columns=names))


CASES = [
    (lambda: Graph([0, 1]), r"shape \(2, edges\), not \(2,\)"),
    (lambda: Graph(np.zeros((3, 2), int)), r"shape \(2, edges\)"),
    (lambda: Graph([[0, 1], [1]]), "cannot be read as an array"),
    (lambda: Graph([[0.5], [1]]), "integer ids, not float64"),
    (lambda: Graph([[0], [-1]]), r"edge_index\[1\] holds the id -1"),
    (lambda: Graph([[2**32], [0]]), "holds the id 4294967296"),
    (lambda: Graph(EDGES, 2), r"id 2, outside the range \[0, 2\)"),
    (lambda: Graph(EDGES, 3.0), "num_nodes must be an integer"),
    (lambda: Graph(EDGES, 2**31), "num_nodes must be at most"),
    (lambda: Graph(EDGES, edge_weight=[1]), r"edge_weight must have the shape \(2,\)"),
    (lambda: Graph(EDGES, edge_weight=[1, -1]), "finite and not negative"),
    (lambda: Graph(EDGES, edge_weight=[1, np.nan]), "finite and not negative"),
    (lambda: Graph(EDGES, edge_weight=[1, 10**400]), "edge_weight cannot be read"),
    (lambda: Graph(EDGES, edge_weight=np.array([1, 1j])), "real numbers, not complex128"),
    (lambda: NeighborSampler(EDGES, [1]), "graph must be a Graph"),
    (lambda: NeighborSampler({}, [1]), "one or more edge types"),
    (lambda: NeighborSampler(WIDE, [1]), "needs types"),
    (lambda: NeighborSampler({"r": PLAIN}, [1]), "an edge type is"),
    (lambda: NeighborSampler({R: EDGES}, [1]), "must map to a Graph"),
    (lambda: NeighborSampler({R: WIDE, S: Graph(EDGES, 9)}, [1]), "3 nodes of the type 'b'"),
    (lambda: NeighborSampler({R: WIDE, S: Graph([[7], [0]])}, [1]), "there are 8 elsewhere"),
    (lambda: NeighborSampler({R: WIDE, ("a", "rev_rev_r", "b"): WIDE}, [1]), "same reverse"),
    (lambda: NeighborSampler({R: Graph(EDGES, 2**30)}, [1]), "together must have at most"),
    (lambda: NeighborSampler(PLAIN, 3), "an integer per hop"),
    (lambda: NeighborSampler(PLAIN, [1.5]), "an integer per hop"),
    (lambda: NeighborSampler(PLAIN, {R: [1]}), "an integer per hop"),
    (lambda: NeighborSampler(TYPED, {R: [1]}), "no fan-outs for .*'s'"),
    (lambda: NeighborSampler(TYPED, {R: [1], S: [1], "t": [1]}), "a key of num_neighbors"),
    (lambda: NeighborSampler(TYPED, {R: [1], S: [1, 1]}), "same number of hops"),
    (lambda: NeighborSampler(PLAIN, [1], device="tpu"), "device must be one of 'cpu', 'cuda'"),
    (lambda: NeighborSampler(PLAIN, [1], strategy="best"), "strategy must be one of"),
    (lambda: NeighborSampler(PLAIN, [1], strategy="weighted"), "needs an edge_weight"),
    (lambda: NeighborSampler(TYPED, [1], strategy="weighted"), r"'b'\) has none"),
    (lambda: NeighborSampler(PLAIN, [1], edge_dir="up"), "edge_dir must be one of"),
    (lambda: NeighborSampler(PLAIN, [1], seed=-1), "seed must be an integer"),
    (lambda: NeighborSampler(PLAIN, [1]).sample_from_nodes([0]), "NodeSamplerInput"),
    (lambda: nodes(PLAIN, [3]), "node holds the id 3"),
    (lambda: nodes(PLAIN, [-1]), "node holds the id -1"),
    (lambda: nodes(PLAIN, np.array([2**64 - 1], np.uint64)), "outside the range"),
    (lambda: nodes(PLAIN, [[0]]), "one dimension"),
    (lambda: nodes(PLAIN, [True]), "integer ids, not bool"),
    (lambda: nodes(PLAIN, [0], "a"), "the graph has no types"),
    (lambda: nodes(TYPED, [0]), "input_type must be one of 'a', 'b', not None"),
    (lambda: nodes(TYPED, [0], ["a"]), "input_type must be one of"),
    (lambda: nodes(TYPED, [2], "a"), r"outside the range \[0, 2\)"),
    (lambda: edges(PLAIN, [0], [1, 2]), "same length"),
    (lambda: edges(PLAIN, [0], [1], [1, 0]), "same length"),
    (lambda: edges(TYPED, [0], [3], None, R), "col holds the id 3"),
    (lambda: edges(TYPED, [0], [0], None, "a"), "input_type must be one of"),
    (lambda: NeighborLoader(PLAIN, [1], [5]), "input_nodes holds the id 5"),
    (lambda: NeighborLoader(PLAIN, [1], [True]), r"mask, input_nodes needs the shape \(3,\)"),
    (lambda: NeighborLoader(PLAIN, [1], batch_size=0), "batch_size must be an integer"),
    (lambda: NeighborLoader(PLAIN, [1], node_features=[1, 2]), "must have 3 rows"),
    (lambda: NeighborLoader(PLAIN, [1], edge_features=7), "must have 2 rows"),
    (lambda: NeighborLoader(PLAIN, [1], node_features={0: [1]}), "one table, not a mapping"),
    (lambda: NeighborLoader(TYPED, [1], "a", node_features=[1, 2]), "map types to tables"),
    (lambda: NeighborLoader(TYPED, [1], "a", node_features={"c": []}), "a key of node_features"),
    (lambda: NeighborLoader(TYPED, [1], "a", as_pyg_v1=True), "homogeneous"),
    (lambda: NeighborLoader(PLAIN, [1], edge_features=[1, 2], as_pyg_v1=True), "no place"),
    (lambda: RandomNegativeSampler(TYPED), "pass one edge type's"),
    (lambda: RandomNegativeSampler(PLAIN, "TPU"), "mode must be one of"),
    (lambda: RandomNegativeSampler(PLAIN).sample(-1), "req_num must be an integer"),
    (lambda: RandomNegativeSampler(PLAIN).sample(1, 2.5), "trials_num must be an integer"),
    (lambda: RandomNegativeSampler(Graph([[], []])).sample(1, padding=True), "no pairs"),
    (lambda: KnowledgeGraph("train.tsv"), "not the path"),
    (lambda: KnowledgeGraph(7), "cannot be read as a table"),
    (lambda: KnowledgeGraph([]), "one or more rows of three"),
    (lambda: KnowledgeGraph([("a", "r", "b"), ("a", "r")]), "rows of three"),
    (lambda: KnowledgeGraph([("a", "r", None)]), "none missing"),
    (lambda: KnowledgeGraph(pd.DataFrame([("a", "r", "b"), ("a", None, "b")])), "none missing"),
    (lambda: KnowledgeGraph(pd.DataFrame([(1, "r", "b")])), "all text or all integers"),
    (lambda: KnowledgeGraph([(0, "r", -1)]), "holds the id -1"),
    (lambda: KnowledgeGraph([(0, "r", 2)], ["a", "b"]), "holds the id 2"),
    (lambda: KnowledgeGraph([(0, "r", 1)], ["1", "0"]), "could be ids or labels"),
    (lambda: KnowledgeGraph([(0, "r", 1)], [2, 0, 1]), "could be ids or labels"),
    (lambda: KnowledgeGraph([(1, "r", 2)], range(1, 9)), "could be ids or labels"),
    (lambda: KnowledgeGraph([("a", "r", "b")], {"a": 1, "b": 0}), "node order; got dict"),
    (lambda: KnowledgeGraph([("a", "r", "b")], {"a", "b"}), "node order; got set"),
    (lambda: KnowledgeGraph([("a", "r", "b")], "ab"), "node order; got str"),
    (lambda: KnowledgeGraph([(0, "r", 1)], 2), "node order; got int"),
    (lambda: KnowledgeGraph([("a", "r", "b")], [["a"], ["b"]]), "labels: unhashable"),
    (lambda: with_columns("source", "target", "relation"), "columns .'source', 'target'"),
    (lambda: with_columns("Tail", "Relation", "Head"), "columns .'Tail'"),
    (lambda: with_columns("a", "b", "c", "d"), "name three of them"),
    (lambda: KnowledgeGraph([("a", "r", "z")], ["a"]), "lacks 1 of .* 'z'"),
    (lambda: KnowledgeGraph([("a", "r", "a")], ["a", "a"]), "more than once"),
    (lambda: KnowledgeGraph([("a", "r", "b"), ("b", "rev_r", "a")], inverse=True), "'rev_r'"),
]


@pytest.mark.parametrize(("call", "message"), CASES, ids=[message for _, message in CASES])
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
