"""The neighbour sampler."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dtransx.errors import InputError
from dtransx.sampling.checks import as_array, generator, next_stream
from dtransx.sampling.formats import (
    EdgeSamplerInput,
    EdgeType,
    HeteroSamplerOutput,
    NodeSamplerInput,
    SamplerOutput,
)
from dtransx.sampling.graph import Graph
from dtransx.sampling.hops import Walk
from dtransx.sampling.neighborhoods import Neighborhoods
from dtransx.sampling.numbering import number
from dtransx.sampling.schemas import schema_of

AnyGraph = Graph | Mapping[EdgeType, Graph]
Fanouts = Sequence[int] | Mapping[EdgeType, Sequence[int]]


class NeighborSampler:
    """Samples the neighbours of seeds, hop by hop, without replacement.

    In hop ``h``, each node that the last hop added gives up to ``num_neighbors[h]`` of its edges
    of each type; -1 takes them all. ``edge_dir`` says whether those are its outgoing or incoming
    edges. ``strategy`` is "random" (uniform) or "weighted". With the same ``seed``, the same calls
    give the same samples, on "cpu" and on "cuda".
    """

    def __init__(
        self,
        graph: AnyGraph,
        num_neighbors: Fanouts,
        device: str = "cpu",
        with_edge: bool = False,
        strategy: str = "random",
        edge_dir: str = "out",
        seed: int | None = None,
    ) -> None:
        self._random = generator(seed)
        self._schema = schema_of(graph, edge_dir)
        self._around = Neighborhoods(self._schema, num_neighbors, device, with_edge, strategy)

    def sample_from_nodes(self, inputs: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around seed nodes. A repeated seed counts once."""
        return self._around.output(self._walk(inputs))

    def subgraph(self, inputs: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample nodes as ``sample_from_nodes`` does, and return every edge between them."""
        out = self._around.output(self._around.induce(self._walk(inputs)))
        out.num_sampled_edges = None
        return out

    def sample_from_edges(self, inputs: EdgeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around both ends of seed pairs.

        ``metadata["edge_label_index"]`` has the pairs as positions in ``node``, and
        ``metadata["edge_label"]`` their labels.
        """
        _expect(inputs, EdgeSamplerInput)
        source, target = self._schema.end_types(inputs.input_type)
        row = self._around.ids(inputs.row, source, "row")
        col = self._around.ids(inputs.col, target, "col")
        label = None if inputs.label is None else as_array(inputs.label, "label")
        if len(row) != len(col) or (label is not None and label.shape[:1] != row.shape):
            raise InputError("row, col and label must have the same length")
        ends = {source: row, target: col} if source != target else {source: np.append(row, col)}
        numbered = {key: number(ids, 0) for key, ids in ends.items()}
        seeds = {key: nodes for key, (nodes, _) in numbered.items()}
        out = self._around.output(self._around.walk(seeds, next_stream(self._random)))
        pairs = np.concatenate([index for _, index in numbered.values()], dtype=np.int64)
        out.metadata = {"edge_label_index": pairs.reshape(2, -1), "edge_label": label}
        return out

    def _walk(self, inputs: NodeSamplerInput, expand_all: bool = False) -> Walk:
        _expect(inputs, NodeSamplerInput)
        node_type = self._schema.node_type(inputs.input_type)
        seeds, _ = number(self._around.ids(inputs.node, node_type, "node"), 0)
        return self._around.walk({node_type: seeds}, next_stream(self._random), expand_all)


def _expect(inputs: Any, kind: type) -> None:
    if not isinstance(inputs, kind):
        found = f"{type(inputs).__module__}.{type(inputs).__name__}"
        raise InputError(f"inputs must be a dtransx.sampling.{kind.__name__}, not a {found}")
