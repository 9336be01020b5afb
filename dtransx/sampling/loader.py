"""Mini-batches of neighbourhoods, with their features."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dtransx.errors import InputError
from dtransx.sampling.checks import as_array, as_count, as_ids, one_of
from dtransx.sampling.formats import Batch, Layer, NodeSamplerInput
from dtransx.sampling.hops import Walk
from dtransx.sampling.samplers import AnyGraph, Fanouts, NeighborSampler
from dtransx.sampling.schemas import Heterogeneous, Homogeneous


class Loader:
    """What the loaders share: cutting ``_seeds`` into batches, and adding features to a sample."""

    _seeds: np.ndarray

    def __init__(
        self,
        sampler: NeighborSampler,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        node_features: Any,
        edge_features: Any,
    ) -> None:
        self._batch_size = as_count(batch_size, "batch_size", least=1)
        self._sampler, self._shuffle, self._drop_last = sampler, shuffle, drop_last
        self._schema = schema = sampler._schema
        self._node_features = _tables(node_features, schema.node_counts, "node_features")
        self._edge_features = _tables(edge_features, schema.edge_counts, "edge_features")

    def __len__(self) -> int:
        full, rest = divmod(len(self._seeds), self._batch_size)
        return full + (rest > 0 and not self._drop_last)

    def _seed_batches(self) -> Iterator[np.ndarray]:
        seeds = self._sampler._random.permutation(self._seeds) if self._shuffle else self._seeds
        for start in range(0, len(self) * self._batch_size, self._batch_size):
            yield seeds[start : start + self._batch_size]

    def _batch(self, out: Any, size: int) -> Batch:
        if isinstance(self._schema, Heterogeneous):
            return self._heterogeneous_batch(out, size, self._schema)
        return self._homogeneous_batch(out, size)

    def _homogeneous_batch(self, out: Any, size: int) -> Batch:
        x = self._node_features[None][out.node] if self._node_features else None
        edge_attr = self._edge_features[None][out.edge] if self._edge_features else None
        return _batch(out, np.stack([out.row, out.col]), size, x, edge_attr)

    def _heterogeneous_batch(self, out: Any, size: int, schema: Heterogeneous) -> Batch:
        tables = {schema.renamed[key]: table for key, table in self._edge_features.items()}
        # A model built for the graph's own edge types finds them all, even when they were turned.
        for key in [key for key in schema.renamed if key not in out.row]:
            out.row[key] = out.col[key] = np.empty(0, np.int64)
            out.num_sampled_edges[key] = [0] * len(out.num_sampled_edges[schema.renamed[key]])
            if out.edge is not None:
                out.edge[key] = np.empty(0, np.int64)
            if key in self._edge_features:
                tables[key] = self._edge_features[key]
        edge_index = {key: np.stack([row, out.col[key]]) for key, row in out.row.items()}
        x = {key: table[out.node[key]] for key, table in self._node_features.items()}
        edge_attr = {key: table[out.edge[key]] for key, table in tables.items()}
        return _batch(out, edge_index, size, x or None, edge_attr or None)


class NeighborLoader(Loader):
    """Goes through ``input_nodes`` in batches, and yields a ``Batch`` sampled around each.

    ``input_nodes`` is ids or a mask, a node type, or (node type, ids or mask); by default, every
    node. Features are tables with a row per node or edge that an array of ids can index, such as
    a model's ``entity_vectors``; where there are several types, mappings from type to table.
    ``as_pyg_v1`` yields ``(batch_size, n_id, adjs)`` instead.
    The other arguments are those of ``NeighborSampler``.
    """

    def __init__(
        self,
        graph: AnyGraph,
        num_neighbors: Fanouts,
        input_nodes: Any = None,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        node_features: Any = None,
        edge_features: Any = None,
        as_pyg_v1: bool = False,
        device: str = "cpu",
        with_edge: bool = False,
        strategy: str = "random",
        edge_dir: str = "out",
        seed: int | None = None,
    ) -> None:
        with_edge = with_edge or edge_features is not None
        sampler = NeighborSampler(graph, num_neighbors, device, with_edge, strategy, edge_dir, seed)
        super().__init__(sampler, batch_size, shuffle, drop_last, node_features, edge_features)
        self._input_type, self._seeds = _seeds(input_nodes, self._schema)
        self._as_pyg_v1 = as_pyg_v1
        if as_pyg_v1 and isinstance(self._schema, Heterogeneous):
            raise InputError("as_pyg_v1 needs a homogeneous graph")
        if as_pyg_v1 and (self._node_features or self._edge_features):
            raise InputError("as_pyg_v1 has no place for features: index them by n_id and e_id")

    def __iter__(self) -> Iterator[Any]:
        for seeds in self._seed_batches():
            inputs = NodeSamplerInput(seeds, self._input_type)
            walk = self._sampler._walk(inputs, expand_all=self._as_pyg_v1)
            if self._as_pyg_v1:
                yield _layers(walk)
            else:
                yield self._batch(self._sampler._neighborhoods.output(walk), walk.reached[0])


def _batch(out: Any, edge_index: Any, size: int, x: Any, edge_attr: Any) -> Batch:
    counts = out.num_sampled_nodes, out.num_sampled_edges
    return Batch(out.node, edge_index, out.edge, out.batch, size, x, edge_attr, *counts)


def _layers(walk: Walk) -> tuple[int, np.ndarray, list[Layer]]:
    layers = [
        Layer(np.stack([hop.row, hop.col], dtype=np.int64), hop.edge, (after, before))
        for hop, before, after in zip(walk.hops, walk.reached, walk.reached[1:], strict=False)
    ]
    return walk.reached[0], walk.nodes, layers[::-1]


def _seeds(nodes: Any, schema: Homogeneous | Heterogeneous) -> tuple[Any, np.ndarray]:
    node_type = None
    if isinstance(nodes, str):
        node_type, nodes = nodes, None
    elif isinstance(nodes, tuple) and len(nodes) == 2 and isinstance(nodes[0], str):
        node_type, nodes = nodes
    node_type = schema.node_type(node_type)
    count = schema.node_counts[node_type]
    ids = np.arange(count) if nodes is None else as_array(nodes, "input_nodes")
    if ids.dtype == bool:
        if ids.shape != (count,):
            raise InputError(f"as a mask, input_nodes needs the shape ({count},), not {ids.shape}")
        ids = np.flatnonzero(ids)
    return node_type, as_ids(ids, count, "input_nodes")


def _tables(features: Any, counts: Mapping[Any, int], name: str) -> dict[Any, Any]:
    """Tables by type. Those that index by row are neither copied nor read: they may be lazy."""
    if features is None:
        return {}
    if not isinstance(features, Mapping):
        if len(counts) > 1:
            raise InputError(f"the graph has several types, so {name} must map types to tables")
        features = dict.fromkeys(counts, features)
    elif None in counts:
        raise InputError(f"the graph has no types, so {name} must be one table, not a mapping")
    tables = {}
    for key, table in features.items():
        rows = counts[one_of(key, counts, f"a key of {name}")]
        if hasattr(table, "tocsr"):  # SciPy's other formats are slow to index, or cannot be
            table = table.tocsr()
        elif hasattr(table, "iloc") or hasattr(table, "to_pandas") or not hasattr(table, "shape"):
            table = as_array(table, name)  # these do not index by row
        if tuple(table.shape[:1]) != (rows,):
            where = name if key is None else f"{name}[{key!r}]"
            raise InputError(f"{where} must have {rows} rows, not the shape {tuple(table.shape)}")
        tables[key] = table
    return tables
