import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dtransx.sampling import KnowledgeGraph, NeighborSampler, NodeSamplerInput
from tests.memory import peak_memory

TRIPLES = [("nan", "r", "007"), ("7", "NA", "北京 市"), ("007", "r", "007"), ("nan", "r", "007")]
FRAME = pd.DataFrame(TRIPLES, columns=["head", "relation", "tail"])


def triples_of(graph):
    return sorted(
        (graph.entities[head], relation, graph.entities[tail])
        for (_, relation, _), edges in graph.items()
        for head, tail in edges.edge_index.T
    )


@pytest.mark.parametrize(
    "triples",
    [
        TRIPLES,
        (triple for triple in TRIPLES),
        np.array(TRIPLES),
        pd.DataFrame(TRIPLES),
        FRAME.assign(score=1.0)[["tail", "score", "relation", "head"]],
        pd.DataFrame(TRIPLES, columns=["Subject", "Predicate", "Object"]),
        pa.Table.from_pandas(FRAME[["head", "tail", "relation"]]),
        FRAME.astype("category"),
        dd.from_pandas(FRAME, npartitions=2),
    ],
    ids=[
        "list",
        "generator",
        "array",
        "unnamed",
        "named",
        "other names",
        "arrow",
        "categories",
        "dask",
    ],
)
def test_every_form_gives_the_same_graph(triples):
    graph = KnowledgeGraph(triples)
    assert list(graph) == [("entity", "NA", "entity"), ("entity", "r", "entity")]
    assert graph.entities == ["007", "7", "nan", "北京 市"]
    assert triples_of(graph) == sorted(TRIPLES)


class Vocabulary(list):
    def find(self, labels):
        return np.array([self.index(label) if label in self else -1 for label in labels])


@pytest.mark.parametrize("sequence", [list, np.array, Vocabulary])
def test_nodes_are_the_rows_of_the_given_entities(sequence):
    graph = KnowledgeGraph(TRIPLES, sequence(["北京 市", "nan", "007", "7", "unused"]))
    edges = graph["entity", "r", "entity"]
    assert (edges.num_nodes, edges.edge_index.tolist()) == (5, [[1, 2, 1], [2, 2, 2]])


@pytest.mark.parametrize("triples", [[(5, "0", 2)], np.array([[5, 0, 2]], np.uint8)])
def test_integers_are_ids(triples):
    edges = KnowledgeGraph(triples)["entity", "0", "entity"]
    assert (edges.num_nodes, edges.edge_index.tolist()) == (6, [[5], [2]])
    for entities in (range(9), np.arange(9), list("abcdefghi"), range(2**31 - 1)):
        edges = KnowledgeGraph(triples, entities)["entity", "0", "entity"]
        assert (edges.num_nodes, edges.edge_index.tolist()) == (len(entities), [[5], [2]])


def test_inverse_relations():
    graph = KnowledgeGraph([("a", "r", "b")], inverse=True)
    assert triples_of(graph) == [("a", "r", "b"), ("b", "rev_r", "a")]


def test_memory_does_not_grow_with_relations_times_entities():
    triples = np.random.default_rng(0).integers((100_000, 500, 100_000), size=(20_000, 3))

    def sample():
        sampler = NeighborSampler(KnowledgeGraph(triples), [-1])
        return sampler.sample_from_nodes(NodeSamplerInput(triples[:, 0]))

    out, peak = peak_memory(sample)
    assert sum(map(len, out.row.values())) == len(triples)
    assert peak < 20e6  # an index for each relation would take 400 MB
