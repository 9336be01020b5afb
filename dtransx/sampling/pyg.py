"""The neighbour sampler for PyTorch Geometric's ``NodeLoader`` and ``LinkLoader``."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dtransx.errors import InputError
from dtransx.kernels.streams import Bits
from dtransx.sampling.checks import one_of
from dtransx.sampling.graph import Graph
from dtransx.sampling.negatives import TRIALS, KnownLinks
from dtransx.sampling.picking import Hidden
from dtransx.sampling.samplers import Neighborhoods
from dtransx.sampling.schemas import Heterogeneous, Homogeneous, all_links, as_links

try:
    import torch
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.sampler import (
        BaseSampler,
        EdgeSamplerInput,
        HeteroSamplerOutput,
        NegativeSampling,
        NodeSamplerInput,
        NumNeighbors,
        SamplerOutput,
    )
    from torch_geometric.sampler.neighbor_sampler import edge_sample
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"dtransx.sampling.pyg needs {error.name}; install dtransx with its pyg extra: "
        'pip install ".[pyg]" in a clone',
        name=error.name,
    ) from error

__all__ = ["NeighborSampler"]


class NeighborSampler(BaseSampler):
    """Follows incoming edges without replacement, as PyG's own sampler does.

    ``weight_attr`` names an edge attribute to draw by. Samples follow ``torch.manual_seed``, and
    so differ between a loader's workers. For a ``LinkLoader``, ``hide_targets`` samples as if the
    graph lacked the batch's pairs and their inverses, and ``filter_negatives`` draws a negative
    again while it is an edge of the batch's type.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        *,
        weight_attr: str | None = None,
        device: str = "cpu",
        hide_targets: bool = False,
        filter_negatives: bool = False,
    ) -> None:
        edge_types = None
        schema: Homogeneous | Heterogeneous
        if isinstance(data, HeteroData):
            if not data.node_types:
                raise InputError("data has no node types: give each its x or its num_nodes")
            edge_types = data.edge_types
            counts = {key: _count(data[key], key) for key in data.node_types}
            graphs = {
                key: _graph(data[key], _shape(counts, key), weight_attr, key) for key in edge_types
            }
            schema = Heterogeneous(graphs, "in", counts)
        elif isinstance(data, Data):
            schema = Homogeneous(_graph(data, _count(data, "data"), weight_attr, "data"), "in")
        else:
            raise InputError(f"data must be a Data or HeteroData, not a {type(data).__name__}")
        if isinstance(num_neighbors, NumNeighbors):
            num_neighbors = num_neighbors.get_values(edge_types)
        strategy = "random" if weight_attr is None else "weighted"
        self._schema = schema
        self._around = Neighborhoods(schema, num_neighbors, device, True, strategy)
        self._hiding = self._around.hiding() if hide_targets else None
        self._edges = KnownLinks(schema, all_links(schema)) if filter_negatives else None

    def sample_from_nodes(self, index: Any, **kwargs: Any) -> Any:
        _check(index, NodeSamplerInput)
        out = self._sample({self._schema.node_type(index.input_type): index.node})
        out.metadata = (index.input_id, index.time)
        return out

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Any:
        _check(index, EdgeSamplerInput)
        if isinstance(self._schema, Heterogeneous) and index.input_type is None:
            raise InputError("the graph has types, so the seed pairs need an input_type")
        counts = self._schema.node_counts
        # PyG's routine adds the negatives, and lays out the metadata that its loader expects.
        num_nodes = counts if isinstance(self._schema, Heterogeneous) else counts[None]
        for name in (index.input_type or ())[::2]:
            self._schema.node_type(name)
        hidden = None
        if self._hiding or self._edges:
            key = index.input_type and one_of(index.input_type, self._schema.graphs, "input_type")
            links = self._links(key, index.row, index.col)
            if neg_sampling is not None:
                neg_sampling = self._draw(key, index.row.cpu(), neg_sampling)
                links = np.hstack([links, self._links(key, *neg_sampling.pairs)])
            hidden = self._hiding.hidden(*links) if self._hiding else None
        sample = partial(self._sample, hidden=hidden)
        return edge_sample(index, sample, num_nodes, False, None, neg_sampling)

    def _links(self, key: Any, row: Any, col: Any) -> np.ndarray:
        return as_links(self._schema, key, (_on_host(row), _on_host(col)), "edge_label_index")

    def _draw(self, key: Any, sources: Any, negatives: Any) -> "_Drawn":
        """PyG's negatives, with its weights, drawn ahead so that they can be checked and hidden."""
        counts = [self._schema.node_counts[end] for end in self._schema.end_types(key)]
        pairs = torch.empty((2, math.ceil(len(sources) * negatives.amount)), dtype=torch.long)
        if negatives.is_triplet():
            pairs[0] = sources.repeat_interleave(negatives.amount)
        left = torch.arange(pairs.shape[1])
        for _ in range(TRIALS):
            if negatives.is_binary():
                pairs[0, left] = negatives.sample(len(left), "src", counts[0])
            pairs[1, left] = negatives.sample(len(left), "dst", counts[1])
            if self._edges is None:
                break
            left = left[torch.from_numpy(self._edges.holds(self._links(key, *pairs[:, left])))]
            if not len(left):
                break
        return _Drawn(negatives, pairs)

    def _sample(self, seeds: Any, _time: None = None, hidden: Hidden | None = None) -> Any:
        seeds = seeds if isinstance(seeds, Mapping) else {self._schema.node_type(None): seeds}
        ids = {key: self._around.ids(_on_host(n), key, "the seeds") for key, n in seeds.items()}
        source = Bits(torch.randint(2**62, (), device="cpu").item())
        out = self._around.output(self._around.walk(ids, source, hidden=hidden))
        kind = HeteroSamplerOutput if isinstance(self._schema, Heterogeneous) else SamplerOutput
        return kind(
            *map(_tensors, (out.node, out.row, out.col, out.edge)),
            num_sampled_nodes=out.num_sampled_nodes,
            num_sampled_edges=out.num_sampled_edges,
        )


class _Drawn(NegativeSampling):
    """Hands PyG's routine the negatives that were drawn already."""

    def __init__(self, negatives: Any, pairs: Any) -> None:
        super().__init__(negatives.mode, negatives.amount)
        self.pairs = pairs

    def sample(self, num_samples: int, endpoint: str, num_nodes: int | None = None) -> Any:
        return self.pairs[0 if endpoint == "src" else 1]


def _count(store: Any, name: str) -> int:
    if (count := store.num_nodes) is None:
        raise InputError(f"the number of nodes of {name!r} is unknown: set its num_nodes")
    return int(count)


def _shape(counts: Mapping[str, int], edge_type: Any) -> tuple[int, int]:
    for name in edge_type[::2]:
        if name not in counts:
            raise InputError(f"data has no node type {name!r}, which {edge_type} needs")
    return counts[edge_type[0]], counts[edge_type[2]]


def _graph(store: Any, num_nodes: Any, weight_attr: str | None, name: object) -> Graph:
    for key in ("edge_index", weight_attr):
        if key is not None and key not in store:
            raise InputError(f"{name} has no attribute {key!r}")
    weights = None if weight_attr is None else _on_host(store[weight_attr])
    return Graph(_on_host(store.edge_index), num_nodes, edge_weight=weights)


def _on_host(values: Any) -> Any:
    """In a form that NumPy reads: it knows no gradients, other devices or bfloat16."""
    if not isinstance(values, torch.Tensor):
        return values
    values = values.detach().cpu()
    return values.float() if values.dtype == torch.bfloat16 else values


def _check(index: Any, kind: Any) -> None:
    if not isinstance(index, kind):
        found = f"{type(index).__module__}.{type(index).__name__}"
        raise InputError(f"index must be a torch_geometric.sampler.{kind.__name__}, not a {found}")
    if index.time is not None:
        raise InputError("this sampler does not sample by time: leave out the seeds' times")


def _tensors(arrays: np.ndarray | Mapping[Any, np.ndarray]) -> Any:
    if isinstance(arrays, Mapping):
        return {key: torch.from_numpy(array) for key, array in arrays.items()}
    return torch.from_numpy(arrays)
