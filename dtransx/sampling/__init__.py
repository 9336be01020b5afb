"""Graph, negative and neighbour samplers, and loaders. They take and return NumPy arrays."""

from dtransx.sampling.formats import (
    Batch,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    LinkBatch,
    NodeSamplerInput,
    SamplerOutput,
)
from dtransx.sampling.graph import Graph
from dtransx.sampling.knowledge import KnowledgeGraph
from dtransx.sampling.links import LinkLoader
from dtransx.sampling.loader import NeighborLoader
from dtransx.sampling.samplers import NeighborSampler, RandomNegativeSampler

__all__ = [
    "Batch",
    "EdgeSamplerInput",
    "Graph",
    "HeteroSamplerOutput",
    "KnowledgeGraph",
    "LinkBatch",
    "LinkLoader",
    "NeighborLoader",
    "NeighborSampler",
    "NodeSamplerInput",
    "RandomNegativeSampler",
    "SamplerOutput",
]
