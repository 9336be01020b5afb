"""The samplers of neighbours, and of pairs that are not edges."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dtransx.errors import InputError
from dtransx.kernels.lanes import portable
from dtransx.kernels.numbering import number
from dtransx.kernels.rejection import DRAW, Known, Pool, draw_unknown, first_rows, known_triples
from dtransx.kernels.streams import Bits, bits
from dtransx.sampling.checks import as_array, as_count, as_ids, generator, next_stream, one_of
from dtransx.sampling.devices import Array, open_device
from dtransx.sampling.formats import (
    EdgeSamplerInput,
    EdgeType,
    HeteroSamplerOutput,
    NodeSamplerInput,
    SamplerOutput,
)
from dtransx.sampling.graph import Graph
from dtransx.sampling.hiding import Hiding
from dtransx.sampling.hops import EVERY, Hop, Walk, Walker
from dtransx.sampling.picking import Hidden
from dtransx.sampling.schemas import Heterogeneous, Homogeneous, schema_of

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
        self._neighborhoods = Neighborhoods(
            self._schema, num_neighbors, device, with_edge, strategy
        )

    def sample_from_nodes(self, inputs: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around seed nodes. A repeated seed counts once."""
        return self._neighborhoods.output(self._walk(inputs))

    def subgraph(self, inputs: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample nodes as ``sample_from_nodes`` does, and return every edge between them."""
        out = self._neighborhoods.output(self._neighborhoods.induce(self._walk(inputs)))
        out.num_sampled_edges = None
        return out

    def sample_from_edges(self, inputs: EdgeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around both ends of seed pairs.

        ``metadata["edge_label_index"]`` has the pairs as positions in ``node``, and
        ``metadata["edge_label"]`` their labels.
        """
        _expect(inputs, EdgeSamplerInput)
        source, target = self._schema.end_types(inputs.input_type)
        row = self._neighborhoods.ids(inputs.row, source, "row")
        col = self._neighborhoods.ids(inputs.col, target, "col")
        label = None if inputs.label is None else as_array(inputs.label, "label")
        if len(row) != len(col) or (label is not None and label.shape[:1] != row.shape):
            raise InputError("row, col and label must have the same length")
        ends = {source: row, target: col} if source != target else {source: np.append(row, col)}
        numbered = {key: number(ids, 0) for key, ids in ends.items()}
        seeds = {key: nodes for key, (nodes, _) in numbered.items()}
        out = self._neighborhoods.output(self._neighborhoods.walk(seeds, next_stream(self._random)))
        pairs = np.concatenate([index for _, index in numbered.values()], dtype=np.int64)
        out.metadata = {"edge_label_index": pairs.reshape(2, -1), "edge_label": label}
        return out

    def _walk(self, inputs: NodeSamplerInput, expand_all: bool = False) -> Walk:
        _expect(inputs, NodeSamplerInput)
        node_type = self._schema.node_type(inputs.input_type)
        seeds, _ = number(self._neighborhoods.ids(inputs.node, node_type, "node"), 0)
        return self._neighborhoods.walk({node_type: seeds}, next_stream(self._random), expand_all)


def _expect(inputs: Any, kind: type) -> None:
    if not isinstance(inputs, kind):
        found = f"{type(inputs).__module__}.{type(inputs).__name__}"
        raise InputError(f"inputs must be a dtransx.sampling.{kind.__name__}, not a {found}")


class Neighborhoods:
    """From seeds to a sample: what this sampler shares with the one for PyTorch Geometric."""

    def __init__(
        self,
        schema: Homogeneous | Heterogeneous,
        num_neighbors: Any,
        device: Any,
        with_edge: bool,
        strategy: str,
    ) -> None:
        self.schema, self._with_edge = schema, bool(with_edge)
        self._weighted = one_of(strategy, ("random", "weighted"), "strategy") == "weighted"
        self._fanouts = schema.fanouts(num_neighbors)
        self._device = open_device(device, "device")
        self._walker = self._new_walker(self._weighted)

    def ids(self, values: Any, node_type: Any, name: str) -> np.ndarray:
        """Check that ``values`` are nodes of a type that the schema has confirmed."""
        return as_ids(values, self.schema.node_counts[node_type], name)

    def walk(
        self,
        seeds: Mapping[Any, np.ndarray],
        source: Bits,
        expand_all: bool = False,
        hidden: Hidden | None = None,
    ) -> Walk:
        """Sample around checked ``ids``, by node type. Repeated seeds stay repeated."""
        nodes = np.concatenate([ids + self.schema.node_offsets[key] for key, ids in seeds.items()])
        return self.walk_from(nodes, source, expand_all, hidden)

    def walk_from(
        self,
        nodes: np.ndarray,
        source: Bits,
        expand_all: bool = False,
        hidden: Hidden | None = None,
    ) -> Walk:
        """As ``walk``, for int32 ids in the schema's one id space."""
        return self._walker.walk(nodes, self._fanouts, source, expand_all, hidden)

    def hiding(self) -> Hiding:
        """A new index, which gives the ``hidden`` of a walk around links."""
        return Hiding(self.schema, self._weighted)

    def induce(self, walk: Walk) -> Walk:
        """Replace the edges of a walk by all those between its nodes."""
        every = np.full((1, self._fanouts.shape[1]), EVERY)
        (hop,) = self._unweighted.walk(walk.nodes.astype(np.int32), every, Bits(0)).hops
        inside = hop.row < len(walk.nodes)
        return walk._replace(hops=[Hop._make(a if a is None else a[inside] for a in hop)])

    def output(self, walk: Walk) -> Any:
        return self.schema.output(walk, self._with_edge)

    @cached_property
    def _unweighted(self) -> Walker:
        """It has the edges of weight zero too."""
        return self._new_walker(weighted=False) if self._weighted else self._walker

    def _new_walker(self, weighted: bool) -> Walker:
        typed = isinstance(self.schema, Heterogeneous)
        return Walker(self.schema.adjacency(weighted), self._device, self._with_edge, typed)


@portable
def _draw(
    i: int, graph: tuple[Known, Pool, Pool], source: Bits, trials: int, pairs: Array, found: Array
) -> None:
    known, heads, tails = graph
    head, tail, unknown = draw_unknown(
        known, (DRAW, 0, DRAW), heads, tails, bits(source, i), trials
    )
    pairs[i], pairs[len(found) + i], found[i] = head, tail, unknown


class RandomNegativeSampler:
    """Draws pairs of nodes uniformly and rejects the edges. ``mode`` is "CPU" or "CUDA"."""

    def __init__(self, graph: Graph, mode: str = "CPU", seed: int | None = None) -> None:
        if not isinstance(graph, Graph):
            raise InputError(
                "graph must be a Graph; of a heterogeneous graph, pass one edge type's"
            )
        self._random, self._device = generator(seed), open_device(mode, "mode")
        (sources, targets), (heads, tails) = graph._shape, graph._ends
        known = known_triples(heads, np.zeros_like(heads), tails, (1, targets))
        self._pairs = sources * targets
        self._complete = self._pairs == len(known.keys)
        self._graph = self._device.upload((known, first_rows(sources), first_rows(targets)))

    def sample(self, req_num: int, trials_num: int = 5, padding: bool = False) -> np.ndarray:
        """Up to ``req_num`` pairs, sources above targets. They may repeat, or be loops.

        Each is the first of ``trials_num`` draws that is not an edge. If all are edges, the pair
        is left out, or with ``padding`` it is one more draw, which may be an edge.
        """
        count, trials = as_count(req_num, "req_num"), as_count(trials_num, "trials_num")
        if not self._pairs:
            if padding and count:
                raise InputError("a graph without nodes has no pairs to pad with")
            return np.empty((2, 0), np.int64)
        trials = (0 if self._complete else trials) + bool(padding)
        device, source = self._device, next_stream(self._random)
        pairs, found = device.empty(2 * count, np.int64), device.empty(count, np.bool_)
        device.each(_draw, count, self._graph, source, trials, pairs, found)
        drawn = device.download(pairs).reshape(2, count)
        return drawn if padding else drawn.compress(device.download(found), axis=1)
