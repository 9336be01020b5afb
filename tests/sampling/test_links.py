"""The loader for link prediction: its targets, its negatives and what it hides."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtransx.errors import InputError
from dtransx.sampling import Graph, KnowledgeGraph, LinkLoader
from tests.sampling.reference import (
    by_hop,
    check_sample,
    directions,
    edge_indices,
    fanout_lists,
)

WROTE, CITES = ("author", "wrote", "paper"), ("paper", "cites", "paper")


def pairs_of(batch, key=None):
    """The batch's pairs in ids, with their labels and inputs."""
    if key is None:
        ends, labels, inputs = batch.node[batch.edge_label_index], batch.edge_label, batch.input_id
    else:
        ends = [batch.node[key[2 * i]][batch.edge_label_index[key][i]] for i in (0, 1)]
        labels, inputs = batch.edge_label[key], batch.input_id[key]
    return list(zip(*(part.tolist() for part in (*ends, labels, inputs)), strict=True))


@given(edge_indices(7, 7), fanout_lists, directions, st.booleans())
def test_a_batch_is_a_sample_of_the_graph_without_its_pairs(ends, fanouts, edge_dir, weighted):
    weights = np.arange(ends.shape[1]) % 4
    strategy = "weighted" if weighted else "random"
    options = {"with_edge": True, "edge_dir": edge_dir, "strategy": strategy, "seed": 0}
    for batch in LinkLoader(Graph(ends, 7, edge_weight=weights), fanouts, batch_size=3, **options):
        pairs = pairs_of(batch)
        hidden = {frozenset(pair[:2]) for pair in pairs}
        followed = (ends if edge_dir == "out" else ends[::-1]).T.tolist()
        edges = [
            ((0, a), (0, b), frozenset((a, b)) not in hidden and (weight > 0 or not weighted))
            for (a, b), weight in zip(followed, weights, strict=True)
        ]
        check_sample(
            {0: edges},
            {0: fanouts},
            [(0, pair[end]) for end in (0, 1) for pair in pairs],
            {0: by_hop(batch.node, batch.num_sampled_nodes)},
            {0: by_hop(batch.edge, batch.num_sampled_edges)},
        )


@pytest.mark.parametrize("strategy", ["random", "weighted"])
def test_the_edges_left_keep_their_chances(strategy):
    weights = np.array([5, 1, 9, 2, 3, 4.0]) if strategy == "weighted" else np.ones(6)
    star = Graph([[0] * 6, range(1, 7)], edge_weight=weights)
    targets = np.tile([[0, 0], [1, 3]], 1500)
    options = {"negatives": 0, "batch_size": 2, "with_edge": True, "strategy": strategy, "seed": 0}
    drawn = Counter(frozenset(b.edge.tolist()) for b in LinkLoader(star, [2], targets, **options))
    left = [1, 3, 4, 5]
    share = weights / weights[left].sum()
    assert len(drawn) == 6
    for a, b in combinations(left, 2):
        chance = share[a] * share[b] * (1 / (1 - share[a]) + 1 / (1 - share[b]))
        assert drawn[frozenset((a, b))] / 1500 == pytest.approx(chance, abs=0.035)


@pytest.fixture(scope="module")
def library():
    rng = np.random.default_rng(0)
    wrote = np.unique(rng.integers([[8], [12]], size=(2, 40)), axis=1)
    return {
        CITES: Graph(rng.integers(12, size=(2, 30)), 12),
        WROTE: Graph(wrote, (8, 12)),
        ("paper", "rev_wrote", "author"): Graph(wrote[::-1, :5], (12, 8)),
        ("paper", "written_by", "author"): Graph(wrote[::-1, 2:], (12, 8)),
        ("author", "likes", "paper"): Graph(wrote[:, :6], (8, 12)),
    }


@pytest.mark.parametrize("hide", [True, False])
def test_inverses_are_hidden_whatever_their_name_and_other_relations_stay(library, hide):
    options = {"batch_size": 4, "edge_dir": "in", "with_edge": True, "hide_targets": hide}
    for batch in LinkLoader(library, [-1], WROTE, **options):
        pairs = {pair[:2] for pair in pairs_of(batch, WROTE)}
        for key, graph in library.items():
            copy = hide and key[1] in ("wrote", "rev_wrote", "written_by")
            wanted = [
                i
                for i, (a, b) in enumerate(graph.edge_index.T.tolist())
                if b in batch.batch[key[2]]
                and not (copy and ((a, b) if key == WROTE else (b, a)) in pairs)
            ]
            assert sorted(batch.edge[key]) == wanted


@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_every_edge_is_a_target_once_with_negatives_of_its_type(library, edge_dir):
    loader = LinkLoader(library, [2], negatives=3, batch_size=16, shuffle=True, edge_dir=edge_dir)
    batches = list(loader)
    assert len(batches) == len(loader)
    assert [key[1] for key in batches[0].edge_label] == ["cites", "wrote", "written_by", "likes"]
    assert batches[0].batch_size == 16
    for key in batches[0].edge_label:
        edges = [tuple(edge) for edge in library[key].edge_index.T.tolist()]
        pairs = [pair for batch in batches for pair in pairs_of(batch, key)]
        assert sorted((i, (a, b)) for a, b, label, i in pairs if label) == list(enumerate(edges))
        negatives = [(a, b, edges[i]) for a, b, label, i in pairs if not label]
        assert len(negatives) == 3 * len(edges)
        assert not {(a, b) for a, b, _ in negatives} & set(edges)
        kept = {(a == head, b == tail) for a, b, (head, tail) in negatives}
        assert kept == {(True, False), (False, True)}


def test_negatives_avoid_held_out_targets_and_may_keep_to_a_relations_own_entities():
    triples = [("a", "treats", "x"), ("b", "treats", "y"), ("a", "binds", "g"), ("b", "binds", "y")]
    graph = KnowledgeGraph(triples, inverse=True)
    held_out, key = (
        KnowledgeGraph([("a", "treats", "y")], graph.entities),
        ("entity", "treats", "entity"),
    )

    def negatives(targets, candidates):
        options = {"negatives": 200, "batch_size": 9, "candidates": candidates, "seed": 0}
        (batch,) = LinkLoader(graph, [], targets, **options)
        return {
            graph.entities[a] + graph.entities[b] for a, b, y, _ in pairs_of(batch, key) if not y
        }

    assert negatives(key, "seen") == {"ay", "bx"}
    assert negatives(held_out, "all") == {"aa", "ab", "ag", "gy", "xy", "yy"}
    assert negatives(held_out, "seen") == set()  # a treats both, and both treat y


def test_held_out_triples_must_number_their_entities_as_the_graph_does():
    graph, triples = KnowledgeGraph([("a", "r", "b"), ("b", "r", "c")]), [("c", "r", "b")]
    with pytest.raises(InputError, match="numbers its entities differently"):
        LinkLoader(graph, [1], KnowledgeGraph(triples))
    for held_out in (KnowledgeGraph(triples, [*"abc"]), KnowledgeGraph([(2, "r", 1)])):
        (batch,) = LinkLoader(graph, [1], held_out, negatives=0)
        assert pairs_of(batch, ("entity", "r", "entity")) == [(2, 1, 1, 0)]


def test_the_other_end_is_replaced_where_one_has_no_negative():
    (batch,) = LinkLoader(Graph([[0, 0], [0, 1]]), [1], [[0], [1]], negatives=20)
    assert pairs_of(batch) == [(0, 1, 1, 0)] + 20 * [(1, 1, 0, 0)]


def test_features_follow_the_nodes_and_a_seed_repeats_the_batches(library):
    features = {"paper": np.arange(12) * 10}
    one, other = (
        next(iter(LinkLoader(library, [2], CITES, batch_size=5, node_features=features, seed=3)))
        for _ in range(2)
    )
    assert one.x["paper"].tolist() == (one.node["paper"] * 10).tolist()
    assert pairs_of(one, CITES) == pairs_of(other, CITES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_label_index": [[0], [1]]}, "several edge types"),
        ({"edge_label_index": "wrote"}, "an edge type is"),
        ({"edge_label_index": ("a", "b", "c")}, "edge type of edge_label_index must be one of"),
        ({"edge_label_index": (WROTE, [[8], [0]])}, r"edge_label_index\[0\] holds the id 8"),
        ({"edge_label_index": (WROTE, [[0, 1]] * 3)}, r"shape \(2, pairs\)"),
        ({"edge_label_index": {}}, "names no edge type"),
        ({"negatives": 0.5}, "negatives must be an integer"),
        ({"candidates": "typed"}, "candidates must be one of"),
    ],
)
def test_bad_arguments_are_named(library, arguments, message):
    with pytest.raises(InputError, match=message):
        LinkLoader(library, [1], **arguments)
