"""The edges that an encoder reads: sampled around a batch, or all of them for a checkpoint.

Each triple is two edges. As everywhere in this package, relation ``r`` has the number ``2r``, from
the head to the tail, and its inverse ``2r + 1``.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dtransx.sampling.checks import next_stream
from dtransx.sampling.graph import Graph
from dtransx.sampling.hiding import Hiding
from dtransx.sampling.samplers import Neighborhoods
from dtransx.sampling.schemas import Homogeneous


class Edges(NamedTuple):
    """The edges into some nodes, as arrays here and as tensors for a network."""

    source: Any  # a row of the layer's vectors
    relation: Any  # a row of the relations' tables
    target: Any  # a place among ``nodes``
    nodes: Any  # the rows of the layer's vectors that it computes anew


def _both_ways(triples: np.ndarray) -> np.ndarray:
    """The sources, relations and targets of the edges."""
    heads, relations, tails = triples.T.astype(np.int64)
    return np.hstack([[heads, 2 * relations, tails], [tails, 2 * relations + 1, heads]])


def all_edges(triples: np.ndarray, entities: int, most: int) -> Iterator[Edges]:
    """Every edge, for a stretch of the entities at a time. One hub may exceed ``most`` edges."""
    edges = _both_ways(triples)
    source, relation, target = edges[:, np.argsort(edges[2], kind="stable")]
    firsts = np.union1d([0, entities], target[::most])
    starts = target.searchsorted(firsts)
    for first, stop, *span in zip(firsts, firsts[1:], starts, starts[1:], strict=False):
        own = slice(*span)
        yield Edges(source[own], relation[own], target[own] - first, np.arange(first, stop))


class EncoderGraph:
    """``neighbors`` has, for each layer, the most edges that are sampled for one node."""

    def __init__(self, triples: np.ndarray, entities: int, neighbors: Sequence[int]) -> None:
        edges = _both_ways(triples)
        schema, self._relations = Homogeneous(Graph(edges[::2], entities), "in"), edges[1].copy()
        fanouts = list(neighbors[::-1])  # the first hop is the last layer's
        self._sampler = Neighborhoods(schema, fanouts, "cpu", with_edge=True, strategy="random")
        self._hiding = Hiding(schema, weighted=False, types=self._relations // 2)

    def around(
        self, seeds: np.ndarray, targets: Sequence[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, list[Edges]]:
        """The nodes that the first layer reads, and each layer's edges. The last gives ``seeds``.

        ``targets`` are the columns of some triples, which are hidden as ``LinkLoader`` hides them.
        """
        hidden = self._hiding.hidden(*targets)
        walk = self._sampler.walk_from(seeds.astype(np.int32), next_stream(rng), hidden=hidden)
        found, layers = self._sampler.output(walk), []
        for nodes, edges in zip(walk.reached, np.cumsum(found.num_sampled_edges), strict=False):
            own = found.row[:edges], self._relations[found.edge[:edges]], found.col[:edges]
            layers.append(Edges(*own, np.arange(nodes)))
        return found.node, layers[::-1]
