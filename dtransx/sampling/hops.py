"""Following edges outwards from the seeds, hop by hop, on either device."""

from typing import NamedTuple

import numpy as np

from dtransx.errors import InputError
from dtransx.kernels.lanes import portable
from dtransx.kernels.streams import Bits, bits
from dtransx.sampling.checks import MOST_NODES
from dtransx.sampling.devices import Array, Device
from dtransx.sampling.graph import Adjacency
from dtransx.sampling.picking import Hidden, count_picks, count_visible_picks, pick, pick_visible

EVERY = 2**62  # a fan-out above every degree


class Hop(NamedTuple):
    """The edges of one hop, on the host."""

    row: np.ndarray
    col: np.ndarray
    edge: np.ndarray | None
    types: np.ndarray | None


class Walk(NamedTuple):
    """A sample, with the nodes and edges of all types together."""

    nodes: np.ndarray
    reached: list[int]  # how many of the nodes there were at the start, and after each hop
    hops: list[Hop]


class _Frontier(NamedTuple):
    """The nodes to expand: those of the sample from ``first`` on."""

    first: int
    fanouts: Array
    spans: Array  # for each node, its first place in the adjacency and the one after its last
    ends: Array  # where each node's share of the hop's edges ends


@portable
def _locate(i: int, nodes: Array, first: int, out: Array) -> None:
    node = np.int64(nodes[first + i])
    out[2 * i], out[2 * i + 1] = node, node + 1


@portable
def _count(i: int, graph: Adjacency, frontier: _Frontier) -> None:
    begin, limit = frontier.spans[2 * i], frontier.spans[2 * i + 1]
    frontier.ends[i] = count_picks(graph, frontier.fanouts, begin, limit)


@portable
def _count_visible(i: int, graph: Adjacency, frontier: _Frontier, hidden: Hidden) -> None:
    begin, limit = frontier.spans[2 * i], frontier.spans[2 * i + 1]
    frontier.ends[i] = count_visible_picks(graph, frontier.fanouts, hidden, begin, limit)


@portable
def _share(i: int, frontier: _Frontier, col: Array) -> tuple[int, int]:
    """Mark a node's share of the hop's edges as its own, and return its bounds."""
    low, high = frontier.ends[i - 1] if i else 0, frontier.ends[i]
    for j in range(low, high):
        col[j] = frontier.first + i
    return low, high


@portable
def _pick(
    i: int, graph: Adjacency, frontier: _Frontier, source: Bits, places: Array, col: Array
) -> None:
    begin, limit, at = frontier.spans[2 * i], frontier.spans[2 * i + 1], frontier.first + i
    low, high = _share(i, frontier, col)
    pick(graph, frontier.fanouts, begin, limit, bits(source, at), places[low:high])


@portable
def _pick_visible(
    i: int,
    graph: Adjacency,
    frontier: _Frontier,
    hidden: Hidden,
    source: Bits,
    places: Array,
    col: Array,
) -> None:
    begin, limit, at = frontier.spans[2 * i], frontier.spans[2 * i + 1], frontier.first + i
    low, high = _share(i, frontier, col)
    pick_visible(graph, frontier.fanouts, hidden, begin, limit, bits(source, at), places[low:high])


@portable
def _copy(i: int, values: Array, out: Array) -> None:
    out[i] = values[i]


class Walker:
    """An adjacency held on a device. It keeps no state, so threads can share it."""

    def __init__(self, graph: Adjacency, device: Device, with_edge: bool, typed: bool) -> None:
        self._device, self._with_edge, self._typed = device, with_edge, typed
        self._graph = device.upload(graph if with_edge else graph._replace(edges=graph.edges[:0]))

    def walk(
        self,
        seeds: np.ndarray,
        fanouts: np.ndarray,
        source: Bits,
        expand_all: bool = False,
        hidden: Hidden | None = None,
    ) -> Walk:
        """Take a hop for each row of ``fanouts``: from the newest nodes, or else from all."""
        device, first = self._device, 0
        nodes, reached, hops = device.upload(seeds), [len(seeds)], []
        hidden = None if hidden is None else device.upload(hidden)
        for depth, limits in enumerate(fanouts):
            frontier = self._frontier(nodes, first, limits)
            first = 0 if expand_all else len(nodes)
            with np.errstate(over="ignore"):
                stream = bits(source, depth)
            nodes, hop = self._hop(nodes, frontier, stream, hidden)
            reached.append(len(nodes))
            hops.append(hop)
        return Walk(device.download(nodes).astype(np.int64), reached, hops)

    def _frontier(self, nodes: Array, first: int, fanouts: np.ndarray) -> _Frontier:
        # In a pass of its own, a core can wait for many cache misses at once.
        device, count = self._device, len(nodes) - first
        bounds, spans = device.empty(2 * count, np.int64), device.empty(2 * count, np.int64)
        device.each(_locate, count, nodes, first, bounds)
        device.gather(self._graph.starts, bounds, spans)
        return _Frontier(first, device.upload(fanouts), spans, device.empty(count, np.int64))

    def _hop(
        self, nodes: Array, frontier: _Frontier, source: Bits, hidden: Hidden | None
    ) -> tuple[Array, Hop]:
        device, graph, known = self._device, self._graph, len(nodes)
        counter, picker = (_count, _pick) if hidden is None else (_count_visible, _pick_visible)
        args = (graph, frontier) if hidden is None else (graph, frontier, hidden)
        device.each(counter, len(frontier.ends), *args)
        count = device.accumulate(frontier.ends)
        if known + count >= MOST_NODES:
            raise InputError(f"a hop of {count:,} edges is too large: lower the seeds or fan-outs")
        places, col = device.empty(count, np.int64), device.empty(count, np.int32)
        device.each(picker, len(frontier.ends), *args, source, places, col)

        ids = device.empty(known + count, np.int32)
        device.each(_copy, known, nodes, ids)
        device.gather(graph.neighbors, places, ids, known)
        nodes, index = device.number(ids, known)

        edge = self._read(graph.edges, places, np.int64) if self._with_edge else None
        types = self._read(graph.types, places, np.int32) if self._typed else None
        return nodes, Hop(device.download(index)[known:], device.download(col), edge, types)

    def _read(self, values: Array, places: Array, dtype: type) -> np.ndarray:
        out = self._device.empty(len(places), dtype)
        self._device.gather(values, places, out)
        return self._device.download(out)
