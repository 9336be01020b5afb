"""Mini-batches for link prediction: target edges, negatives, and the neighbourhoods of both."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dtransx.errors import InputError
from dtransx.kernels.numbering import number
from dtransx.sampling.checks import as_array, as_count, next_stream, one_of
from dtransx.sampling.formats import LinkBatch
from dtransx.sampling.graph import Graph
from dtransx.sampling.knowledge import KnowledgeGraph
from dtransx.sampling.loader import Loader
from dtransx.sampling.negatives import LinkNegatives
from dtransx.sampling.samplers import AnyGraph, Fanouts, NeighborSampler
from dtransx.sampling.schemas import (
    ByType,
    Heterogeneous,
    Homogeneous,
    all_links,
    as_links,
    inverse_of,
)


class LinkLoader(Loader):
    """Goes through target edges in batches, and yields a ``LinkBatch`` sampled around each.

    ``edge_label_index`` is pairs of the shape (2, n), an edge type, (edge type, pairs), or a
    mapping from edge types to pairs or ``Graph``s. By default it is every edge, except those of
    the ``rev_`` types. Each target gets ``negatives`` pairs of its own edge type, with one end
    replaced, that are neither edges nor targets. The new end is any node of its type, or with
    ``candidates="seen"`` one that has that position in the edge type.

    With ``hide_targets``, a batch is sampled as if the graph lacked its pairs and their inverses.
    The other arguments are those of ``NeighborLoader``.
    """

    def __init__(
        self,
        graph: AnyGraph,
        num_neighbors: Fanouts,
        edge_label_index: Any = None,
        *,
        negatives: int = 1,
        candidates: str = "all",
        hide_targets: bool = True,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        node_features: Any = None,
        edge_features: Any = None,
        device: str = "cpu",
        with_edge: bool = False,
        strategy: str = "random",
        edge_dir: str = "out",
        seed: int | None = None,
    ) -> None:
        self._count = as_count(negatives, "negatives", most=2**20)
        seen = one_of(candidates, ("all", "seen"), "candidates") == "seen"
        _check_entities(graph, edge_label_index)
        with_edge = with_edge or edge_features is not None
        sampler = NeighborSampler(graph, num_neighbors, device, with_edge, strategy, edge_dir, seed)
        super().__init__(sampler, batch_size, shuffle, drop_last, node_features, edge_features)
        schema = self._schema
        targets = {
            key: as_links(schema, key, _as_pairs(pairs), "edge_label_index")
            for key, pairs in _by_type(edge_label_index, schema).items()
        }
        self._types = {key: schema.edge_numbers[key] for key in targets}
        self._targets = np.hstack(list(targets.values()))
        self._input_ids = np.concatenate([np.arange(links.shape[1]) for links in targets.values()])
        self._seeds = np.arange(len(self._input_ids))
        self._hiding = sampler._neighborhoods.hiding() if hide_targets else None
        if self._count:
            known = np.hstack([all_links(schema), self._targets])
            self._negatives = LinkNegatives(schema, known, seen)

    def __iter__(self) -> Iterator[LinkBatch]:
        return map(self._sample, self._seed_batches())

    def _sample(self, chosen: np.ndarray) -> LinkBatch:
        random, around = self._sampler._random, self._sampler._neighborhoods
        links, size = self._targets[:, chosen], len(chosen)
        if self._count:
            repeated = np.repeat(chosen, self._count)
            drawn, found = self._negatives.draw(self._targets[:, repeated], random)
            links, chosen = np.hstack([links, drawn[:, found]]), np.append(chosen, repeated[found])
        seeds, index = number(links[::2].astype(np.int32).ravel(), 0)
        # The negatives' too, or an edge back from the tail would tell that a pair is negative.
        hidden = self._hiding.hidden(*links) if self._hiding else None
        out = around.output(around.walk_from(seeds, next_stream(random), hidden=hidden))
        pairs = self._schema.positions(seeds)[index].reshape(2, -1)
        labels = (np.arange(len(chosen)) < size).astype(np.float32)
        fields: list[Any] = [pairs, labels, self._input_ids[chosen]]
        if isinstance(self._schema, Heterogeneous):
            by_type = ByType(links[1], self._schema.edge_counts)
            parts = [by_type.split(values.T) for values in fields]
            fields = [{key: part[key].T.copy() for key in self._types} for part in parts]
        return LinkBatch(*vars(self._batch(out, size)).values(), *fields)


def _check_entities(graph: AnyGraph, targets: Any) -> None:
    """Each knowledge graph numbers its own labels, unless it is given ``entities``."""
    if not (isinstance(graph, KnowledgeGraph) and isinstance(targets, KnowledgeGraph)):
        return
    ours, theirs = graph.entities, targets.entities
    if ours is theirs or isinstance(ours, range) or isinstance(theirs, range):
        return
    if any(one != other for one, other in zip(ours, theirs, strict=False)):
        raise InputError(
            "edge_label_index numbers its entities differently from the graph: make it with "
            "KnowledgeGraph(triples, graph.entities)"
        )


def _by_type(targets: Any, schema: Homogeneous | Heterogeneous) -> dict[Any, Any]:
    """The targets' pairs under their edge types, which are checked."""
    graphs = schema.graphs
    if targets is None:
        return {key: graph for key, graph in graphs.items() if not _is_inverse(key, graphs)}
    if isinstance(targets, str):
        raise InputError(f"an edge type is (source type, relation, target type), not {targets!r}")
    if _is_edge_type(targets):
        targets = {targets: None}
    elif isinstance(targets, tuple) and len(targets) == 2 and _is_edge_type(targets[0]):
        targets = dict([targets])
    elif not isinstance(targets, Mapping):
        if len(graphs) > 1:
            raise InputError("the graph has several edge types: pass (edge type, pairs)")
        return dict.fromkeys(graphs, targets)
    if None in graphs:
        raise InputError("the graph has no types, so edge_label_index must be the pairs alone")
    if not targets:
        raise InputError("edge_label_index names no edge type")
    for key in targets:
        one_of(key, graphs, "the edge type of edge_label_index")
    return {key: graphs[key] if pairs is None else pairs for key, pairs in targets.items()}


def _is_edge_type(value: Any) -> bool:
    return isinstance(value, tuple) and any(isinstance(part, str) for part in value)


def _is_inverse(key: Any, graphs: Mapping[Any, Graph]) -> bool:
    return key is not None and key[1].startswith("rev_") and inverse_of(key) in graphs


def _as_pairs(pairs: Any) -> np.ndarray:
    ends = pairs._ends if isinstance(pairs, Graph) else as_array(pairs, "edge_label_index")
    if ends.ndim != 2 or len(ends) != 2:
        raise InputError(f"edge_label_index must have the shape (2, pairs), not {ends.shape}")
    return ends
