"""What the samplers take and return. The fields are named as in GraphLearn-for-PyTorch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

EdgeType = tuple[str, str, str]  # source type, relation, target type


@dataclass
class NodeSamplerInput:
    """Seed nodes. ``input_type`` is their node type, needed where a graph has several."""

    node: Any
    input_type: str | None = None


@dataclass
class EdgeSamplerInput:
    """Seed pairs ``row[i] -> col[i]``, edges or not. ``input_type`` is their edge type."""

    row: Any
    col: Any
    label: Any = None
    input_type: EdgeType | None = None


@dataclass
class SamplerOutput:
    """A sample of a homogeneous graph, in int64 arrays."""

    node: np.ndarray  # ids: the seeds, then each hop's new nodes in order of appearance
    row: np.ndarray  # for each edge, the neighbour's position in ``node``
    col: np.ndarray  # and that of the node which was expanded
    edge: np.ndarray | None  # columns of the graph's ``edge_index``
    batch: np.ndarray  # the seeds' ids
    num_sampled_nodes: list[int]  # seeds, then new nodes per hop
    num_sampled_edges: list[int] | None  # per hop; None for an induced subgraph
    device: str = "cpu"  # where the arrays are, whatever sampled them
    metadata: dict[str, Any] | None = None


@dataclass
class HeteroSamplerOutput:
    """As ``SamplerOutput``, by node type and edge type. Every type is present, if only empty."""

    node: dict[str, np.ndarray]
    row: dict[EdgeType, np.ndarray]
    col: dict[EdgeType, np.ndarray]
    edge: dict[EdgeType, np.ndarray] | None
    batch: dict[str, np.ndarray]
    num_sampled_nodes: dict[str, list[int]]
    num_sampled_edges: dict[EdgeType, list[int]] | None
    edge_types: list[EdgeType]
    device: str = "cpu"
    metadata: dict[str, Any] | None = None


@dataclass
class Batch:
    """A loader's sample. On a heterogeneous graph, all but ``batch_size`` are by type."""

    node: Any
    edge_index: Any  # row above col, so that messages flow towards the seeds
    edge: Any
    batch: Any
    batch_size: int  # distinct seeds
    x: Any  # the features of ``node``
    edge_attr: Any  # the features of ``edge``
    num_sampled_nodes: Any
    num_sampled_edges: Any


@dataclass
class LinkBatch(Batch):
    """A sample around target edges and negatives. ``batch_size`` counts the targets."""

    edge_label_index: Any  # sources above targets, as positions in ``node``; the negatives last
    edge_label: Any  # 1.0 for a target, and 0.0 for a negative
    input_id: Any  # for each pair, its target's column among the loader's of that edge type


class Layer(NamedTuple):
    """One hop, in the form of PyG 1."""

    edge_index: np.ndarray
    e_id: np.ndarray | None
    size: tuple[int, int]  # nodes after the hop, and before it
