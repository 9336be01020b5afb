"""Between a user's graph, with or without types, and the one id space that the kernels walk.

All types share one adjacency, so a hop costs what it samples, not relations times nodes.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dtransx.errors import InputError
from dtransx.sampling.checks import MOST_NODES, as_ids, is_integer, one_of
from dtransx.sampling.formats import EdgeType, HeteroSamplerOutput, SamplerOutput
from dtransx.sampling.graph import Adjacency, Graph, compress, group
from dtransx.sampling.hops import EVERY, Walk


class Homogeneous:
    """A homogeneous graph. Its one node type and its one edge type are both ``None``."""

    def __init__(self, graph: Graph, edge_dir: str) -> None:
        if isinstance(graph.num_nodes, tuple):
            raise InputError(
                "a graph between two sets of nodes needs types: "
                "pass {(source type, relation, target type): graph}"
            )
        self._graph, self._edge_dir = graph, edge_dir
        self.node_counts: dict[Any, int] = {None: graph.num_nodes}
        self.edge_counts: dict[Any, int] = {None: graph.num_edges}
        self.node_offsets: dict[Any, int] = {None: 0}
        self.edge_numbers: dict[Any, int] = {None: 0}
        self.graphs: dict[Any, Graph] = {None: graph}

    def adjacency(self, weighted: bool) -> Adjacency:
        return self._graph._adjacency(self._edge_dir, weighted)

    def fanouts(self, num_neighbors: Any) -> np.ndarray:
        """A row for each hop, and a column for each edge type."""
        return np.array(_as_fanouts(num_neighbors), np.int64).reshape(-1, 1)

    def node_type(self, input_type: Any) -> Any:
        if input_type is not None:
            raise InputError(f"the graph has no types, but the seeds have the type {input_type!r}")

    def end_types(self, input_type: Any) -> tuple[Any, Any]:
        return self.node_type(input_type), None

    def positions(self, nodes: np.ndarray) -> np.ndarray:
        """Where each of a walk's nodes is among those of its type."""
        return np.arange(len(nodes))

    def output(self, walk: Walk, with_edge: bool) -> SamplerOutput:
        return SamplerOutput(
            node=walk.nodes,
            row=_joined(hop.row for hop in walk.hops),
            col=_joined(hop.col for hop in walk.hops),
            edge=_joined(hop.edge for hop in walk.hops) if with_edge else None,
            batch=walk.nodes[: walk.reached[0]].copy(),
            num_sampled_nodes=np.diff(walk.reached, prepend=0).tolist(),
            num_sampled_edges=[len(hop.row) for hop in walk.hops],
        )


class Heterogeneous:
    """A heterogeneous graph. ``lone`` counts node types that may have no edge type."""

    def __init__(self, graphs: Mapping[Any, Any], edge_dir: str, lone: Mapping[str, int]) -> None:
        for key, graph in graphs.items():
            if not (isinstance(key, tuple) and [isinstance(k, str) for k in key] == [True] * 3):
                raise InputError(f"an edge type is (source type, relation, target type): {key!r}")
            if not isinstance(graph, Graph):
                raise InputError(f"{key} must map to a Graph, not a {type(graph).__name__}")
        self.graphs: dict[Any, Graph] = dict(graphs)
        self._edge_dir = edge_dir
        self.node_counts: dict[Any, int] = {**lone, **_node_counts(self.graphs)}
        self.edge_counts = {key: graph.num_edges for key, graph in self.graphs.items()}
        self.edge_numbers = {key: number for number, key in enumerate(self.graphs)}
        self._node_starts = np.cumsum([0, *self.node_counts.values()])
        self._edge_starts = np.cumsum([0, *self.edge_counts.values()])
        if self._node_starts[-1] > MOST_NODES:
            raise InputError(f"the node types together must have at most {MOST_NODES} nodes")
        self.node_offsets = dict(zip(self.node_counts, self._node_starts.tolist(), strict=False))
        # Rows are neighbours, so following edges outwards turns them round.
        self.renamed = {key: _reverse(key) if edge_dir == "out" else key for key in self.graphs}
        if len(set(self.renamed.values())) < len(self.renamed):
            raise InputError('two edge types have the same reverse: rename one, or follow "in"')

    def adjacency(self, weighted: bool) -> Adjacency:
        ends = np.empty((2, self._edge_starts[-1]), np.int32)
        for start, (key, graph) in zip(self._edge_starts, self.graphs.items(), strict=False):
            offsets = [[self.node_offsets[key[0]]], [self.node_offsets[key[2]]]]
            ends[:, start : start + graph.num_edges] = graph._ends + offsets
        types = np.repeat(np.arange(len(self.graphs), dtype=np.int32), np.diff(self._edge_starts))
        weights = None
        if weighted:
            each = (graph._required_weights(str(key)) for key, graph in self.graphs.items())
            weights = np.concatenate([np.empty(0), *each])
        followed = ends if self._edge_dir == "out" else ends[::-1]
        return compress(followed, int(self._node_starts[-1]), types, weights)

    def fanouts(self, num_neighbors: Any) -> np.ndarray:
        if not isinstance(num_neighbors, Mapping):
            hops = np.array(_as_fanouts(num_neighbors), np.int64)
            return np.repeat(hops[:, None], len(self.graphs), axis=1)
        if num_neighbors and not self.graphs:
            raise InputError("num_neighbors is given by edge type, but the graph has no edge types")
        for key in num_neighbors:
            one_of(key, self.graphs, "a key of num_neighbors")
        if absent := [key for key in self.graphs if key not in num_neighbors]:
            raise InputError(f"num_neighbors has no fan-outs for {absent[0]}; zeros leave it out")
        columns = [_as_fanouts(num_neighbors[key]) for key in self.graphs]
        if len(set(map(len, columns))) > 1:
            raise InputError("num_neighbors must have the same number of hops for each edge type")
        return np.array(columns, np.int64).T.copy() if columns else np.empty((0, 0), np.int64)

    def node_type(self, input_type: Any) -> Any:
        return _named_or_only(input_type, self.node_counts)

    def end_types(self, input_type: Any) -> tuple[Any, Any]:
        source, _, target = _named_or_only(input_type, self.graphs)
        return source, target

    def positions(self, nodes: np.ndarray) -> np.ndarray:
        return self._by_type(nodes).positions()

    def _by_type(self, nodes: np.ndarray) -> "ByType":
        return ByType(np.searchsorted(self._node_starts, nodes, side="right") - 1, self.node_counts)

    def output(self, walk: Walk, with_edge: bool) -> HeteroSamplerOutput:
        nodes = self._by_type(walk.nodes)
        edges = ByType(_joined(hop.types for hop in walk.hops), self.renamed.values())
        node = nodes.split(walk.nodes - self._node_starts[nodes.types])
        node_counts = nodes.count(np.diff(walk.reached, prepend=0))
        edge = None
        if with_edge:
            ids = _joined(hop.edge for hop in walk.hops)
            edge = edges.split(ids - self._edge_starts[edges.types])
        position = nodes.positions()
        return HeteroSamplerOutput(
            node=node,
            row=edges.split(position[_joined(hop.row for hop in walk.hops)]),
            col=edges.split(position[_joined(hop.col for hop in walk.hops)]),
            edge=edge,
            batch={key: node[key][: counts[0]].copy() for key, counts in node_counts.items()},
            num_sampled_nodes=node_counts,
            num_sampled_edges=edges.count([len(hop.row) for hop in walk.hops]),
            edge_types=list(self.renamed.values()),
        )


class ByType:
    """A sample's nodes or edges, sorted by type and otherwise in order."""

    def __init__(self, types: np.ndarray, names: Iterable[Any]) -> None:
        self.types, self._names = types, list(names)
        self._starts, self._order = group(types, len(self._names))

    def split(self, values: np.ndarray) -> dict[Any, np.ndarray]:
        ordered, starts = values[self._order], self._starts.tolist()
        return {name: ordered[starts[i] : starts[i + 1]] for i, name in enumerate(self._names)}

    def positions(self) -> np.ndarray:
        """Each one's position among those of its type."""
        ranks = np.empty_like(self._order)
        ranks[self._order] = np.arange(len(ranks))
        return ranks - self._starts[self.types]

    def count(self, sizes: Any) -> dict[Any, list[int]]:
        """How many of each type there are in consecutive parts of these sizes."""
        counts = np.zeros((len(self._names), len(sizes)), np.int64)
        for i, part in enumerate(np.split(self.types, np.cumsum(sizes, dtype=np.int64))[:-1]):
            counts[:, i] = np.bincount(part, minlength=len(self._names))
        return dict(zip(self._names, counts.tolist(), strict=True))


def schema_of(graph: Any, edge_dir: str) -> Homogeneous | Heterogeneous:
    one_of(edge_dir, ("out", "in"), "edge_dir")
    if isinstance(graph, Graph):
        return Homogeneous(graph, edge_dir)
    if isinstance(graph, Mapping) and graph:
        return Heterogeneous(graph, edge_dir, {})
    raise InputError("graph must be a Graph, or a mapping from one or more edge types to Graphs")


def as_links(schema: Homogeneous | Heterogeneous, key: Any, pairs: Any, name: str) -> np.ndarray:
    """Check pairs of an edge type. Returns rows of sources, that type's number, and targets."""
    sources, targets = (
        as_ids(ids, schema.node_counts[end], f"{name}[{row}]") + schema.node_offsets[end]
        for row, (ids, end) in enumerate(zip(pairs, schema.end_types(key), strict=True))
    )
    types = np.full(len(sources), schema.edge_numbers[key])
    return np.stack([sources, types, targets], dtype=np.int64)


def all_links(schema: Homogeneous | Heterogeneous) -> np.ndarray:
    graphs = schema.graphs.items()
    return np.hstack([as_links(schema, key, graph._ends, "edge_index") for key, graph in graphs])


def _node_counts(graphs: Mapping[EdgeType, Graph]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for key, graph in graphs.items():
        for name, count in zip(key[::2], graph._stated or graph._least, strict=True):
            counts[name] = max(counts.get(name, 0), count)
    for key, graph in graphs.items():
        for name, count in zip(key[::2], graph._stated or (), strict=False):
            if count != counts[name]:
                raise InputError(
                    f"{key} has {count} nodes of the type {name!r}, but there are {counts[name]} "
                    "elsewhere; between two types, num_nodes is (sources, targets)"
                )
    return counts


def inverse_of(edge_type: EdgeType) -> EdgeType:
    source, relation, target = edge_type
    return target, relation[4:] if relation.startswith("rev_") else f"rev_{relation}", source


def _reverse(edge_type: EdgeType) -> EdgeType:
    return edge_type if edge_type[0] == edge_type[2] else inverse_of(edge_type)


def _named_or_only(name: Any, choices: Mapping[Any, Any]) -> Any:
    if name is None and len(choices) == 1:
        return next(iter(choices))
    return one_of(name, choices, "input_type")


def _as_fanouts(values: Any) -> list[int]:
    counts = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(counts, list | tuple) or not all(map(is_integer, counts)):
        raise InputError(f"num_neighbors must be a list with an integer per hop, not {values!r}")
    return [EVERY if count < 0 else min(int(count), EVERY) for count in counts]


def _joined(parts: Iterable[Any]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *parts])
