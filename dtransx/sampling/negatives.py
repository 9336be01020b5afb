"""Negatives for given links: the same edge type and one of the same ends, but no such edge."""

import numpy as np

from dtransx.kernels.compiling import kernel
from dtransx.kernels.rejection import DRAW, Known, Pool, contains, draw_unknown, known_triples
from dtransx.kernels.streams import Bits, bits
from dtransx.sampling.checks import next_stream
from dtransx.sampling.schemas import Heterogeneous, Homogeneous

TRIALS = 64  # an end that is linked to nine in ten candidates fails once in a thousand


@kernel
def _replace_ends(
    known: Known, starts: np.ndarray, pools: np.ndarray, source: Bits, links: np.ndarray
) -> None:
    """Draw each link's end that is ``DRAW``. It stays so where every draw was an edge."""
    for i in range(links.shape[1]):
        link = links[0, i], links[1, i], links[2, i]
        first, width, size = pools[link[1], 0 if link[0] == DRAW else 1]
        pool = Pool(starts[first:], width, size)
        head, tail, unknown = draw_unknown(known, link, pool, pool, bits(source, i), TRIALS)
        if unknown:
            links[0, i], links[2, i] = head, tail


@kernel
def _look_up(known: Known, links: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = contains(known, links[0, i], links[1, i], links[2, i])


class KnownLinks:
    """A set of links, as ``schemas.as_links`` gives them."""

    def __init__(self, schema: Homogeneous | Heterogeneous, links: np.ndarray) -> None:
        counts = len(schema.edge_counts), sum(schema.node_counts.values())
        self.known = known_triples(links[0], links[1], links[2], counts)

    def holds(self, links: np.ndarray) -> np.ndarray:
        out = np.empty(links.shape[1], bool)
        _look_up(self.known, links, out)
        return out


class LinkNegatives:
    """Draws negatives that are none of ``links``.

    A new end is any node of the right type, or with ``seen`` one that ``links`` have in that
    position of the edge type.
    """

    def __init__(self, schema: Homogeneous | Heterogeneous, links: np.ndarray, seen: bool) -> None:
        self._known = KnownLinks(schema, links).known
        self._starts, self._pools = (_seen_pools if seen else _type_pools)(schema, links)

    def draw(self, links: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A negative for each link, and a mask of those for which one was found."""
        drawn, left = links.copy(), np.arange(links.shape[1])
        end = 2 * random.integers(2, size=len(left))
        for _ in range(2):  # the other end, where one is linked to nearly every candidate
            tried = np.take(links, left, axis=1)
            tried[end[left], np.arange(len(left))] = DRAW
            _replace_ends(self._known, self._starts, self._pools, next_stream(random), tried)
            drawn[:, left] = tried
            left, end = left[(tried == DRAW).any(axis=0)], 2 - end
        return drawn, (drawn != DRAW).all(axis=0)


def _type_pools(
    schema: Homogeneous | Heterogeneous, links: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The runs of nodes, and by edge type and end: a ``Pool``'s first run, width and size."""
    ends = [name for key in schema.edge_counts for name in schema.end_types(key)]
    sizes = [schema.node_counts[name] for name in ends]
    pools = np.column_stack([np.arange(len(ends)), sizes, sizes])
    return np.array([schema.node_offsets[name] for name in ends]), pools.reshape(-1, 2, 3)


def _seen_pools(
    schema: Homogeneous | Heterogeneous, links: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    nodes = max(sum(schema.node_counts.values()), 1)
    codes = np.unique([(2 * links[1] + end) * nodes + links[2 * end] for end in (0, 1)])
    sizes = np.bincount(codes // nodes, minlength=2 * len(schema.edge_counts))
    pools = np.column_stack([np.cumsum(sizes) - sizes, np.ones_like(sizes), sizes])
    return codes % nodes, pools.reshape(-1, 2, 3)
