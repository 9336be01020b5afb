"""Which edges would give away a link that is to be predicted."""

import numpy as np

from dtransx.sampling.picking import Hidden
from dtransx.sampling.schemas import Heterogeneous, Homogeneous, inverse_of


class Hiding:
    """Finds the edges to hide from a batch of links.

    They are those between a link's two ends, in either direction, whose type is the link's own or
    a copy of it. A copy is its ``rev_`` type, or any type that joins mostly the same pairs, since
    an inverse may have any name. ``types`` may give a type to each edge of a homogeneous graph.
    """

    def __init__(
        self, schema: Homogeneous | Heterogeneous, weighted: bool, types: np.ndarray | None = None
    ) -> None:
        graph, names = schema.adjacency(weighted), list(schema.edge_counts)
        if types is not None:
            graph = graph._replace(types=types[graph.edges])
            names = [("", str(number), "") for number in range(types.max(initial=0) + 1)]
        self._nodes, self._type_count = len(graph.starts) - 1, len(names)
        expanded = np.repeat(np.arange(self._nodes), np.diff(graph.starts))
        pairs = self._pairs_of(expanded, graph.neighbors)
        self._places = np.argsort(pairs)
        self._pairs = pairs[self._places]
        self._types = graph.types[self._places] if len(graph.types) else None
        self._copies = self._find_copies(names)

    def hidden(self, sources: np.ndarray, types: np.ndarray, targets: np.ndarray) -> Hidden:
        """For links in the schema's one id space, with their edge types' numbers."""
        pairs = self._pairs_of(sources, targets)
        first = np.searchsorted(self._pairs, pairs)
        counts = np.searchsorted(self._pairs, pairs, side="right") - first
        found = np.arange(counts.sum()) + np.repeat(first - np.cumsum(counts) + counts, counts)
        if self._types is not None:
            codes = self._codes(np.repeat(types, counts), self._types[found])
            found = found[np.isin(codes, self._copies)]
        places = np.unique(self._places[found])
        return Hidden(places, places - np.arange(len(places)))

    def _pairs_of(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.minimum(one, other, dtype=np.int64) * self._nodes + np.maximum(one, other)

    def _codes(self, types: np.ndarray, others: np.ndarray) -> np.ndarray:
        return types.astype(np.int64) * self._type_count + others

    def _find_copies(self, names: list) -> np.ndarray:
        """The ``_codes`` of each type and its copies, itself among them."""
        from scipy.sparse import csr_array

        if self._types is None:
            return np.empty(0, np.int64)
        rows = np.cumsum(np.diff(self._pairs, prepend=self._pairs[0]) != 0)
        shape = rows[-1] + 1, self._type_count
        joins = csr_array((np.ones(len(rows), bool), (rows, self._types)), shape).astype(np.int64)
        shared = (joins.T @ joins).tocoo()
        sizes = shared.diagonal()
        mostly = 2 * shared.data > np.maximum(sizes[shared.row], sizes[shared.col])
        numbers = {name: number for number, name in enumerate(names)}
        named = np.array([numbers.get(inverse_of(name), numbers[name]) for name in names])
        each = np.arange(self._type_count)
        return self._codes(
            np.concatenate([shared.row[mostly], each, each]),
            np.concatenate([shared.col[mostly], each, named]),
        )
