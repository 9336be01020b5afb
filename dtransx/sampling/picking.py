"""Picking one node's edges without replacement: the same code on a core and in a GPU thread."""

from typing import NamedTuple

import numpy as np

from dtransx.kernels.lanes import portable
from dtransx.kernels.streams import Bits, below, bits
from dtransx.sampling.graph import Adjacency


class Hidden(NamedTuple):
    """Edges to sample without, as if the graph lacked them."""

    places: np.ndarray  # rising
    visible_before: np.ndarray  # for each, how many earlier places are not hidden


@portable
def _first_above(values: np.ndarray, low: int, high: int, bound: np.int64) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] <= bound:
            low = middle + 1
        else:
            high = middle
    return low


@portable
def _run(graph: Adjacency, fanouts: np.ndarray, begin: int, limit: int) -> tuple[int, int]:
    """Where the run that starts at ``begin`` ends, and how many of its edges to take."""
    if len(graph.types) == 0:
        return limit, min(fanouts[0], limit - begin)
    end = _first_above(graph.types, begin, limit, graph.types[begin])
    return end, min(fanouts[graph.types[begin]], end - begin)


@portable
def _by_floyd(begin: int, end: int, source: Bits, out: np.ndarray) -> None:
    """Floyd's algorithm: a draw for each pick, however many edges there are."""
    for i in range(len(out)):
        last = end - len(out) + i
        place = begin + below(bits(source, last), last - begin + 1)
        taken = False
        for j in range(i):
            taken |= out[j] == place
        out[i] = last if taken else place


@portable
def _by_selection(begin: int, end: int, source: Bits, out: np.ndarray) -> None:
    """Knuth's algorithm S: a draw for each edge, however many picks there are."""
    filled, place = 0, begin
    while filled < len(out):
        out[filled] = place
        filled += 1 if below(bits(source, place), end - place) < len(out) - filled else 0
        place += 1


@portable
def _by_weight(
    ends: np.ndarray,
    begin: int,
    end: int,
    hidden: tuple[np.ndarray, int, int],
    source: Bits,
    out: np.ndarray,
) -> None:
    """Draw in turn from the weight that is left, stepping over the earlier picks, kept sorted.

    ``hidden`` is more places to step over, and their bounds, which compile away if constant.
    """
    (places, low, high), left = hidden, ends[end - 1]
    for i in range(low, high):
        left -= _weight(ends, begin, places[i])
    for i in range(len(out)):
        point = np.int64(bits(source, begin + i) % Bits(left))
        at, passed = 0, low
        while at < i or (low < high and passed < high):
            is_pick = low == high or passed == high or (at < i and out[at] < places[passed])
            place = out[at] if is_pick else places[passed]
            weight = _weight(ends, begin, place)
            if point < ends[place] - weight:
                break
            point += weight
            at, passed = (at + 1, passed) if is_pick else (at, passed + 1)
        for j in range(i, at, -1):
            out[j] = out[j - 1]
        out[at] = _first_above(ends, begin, end, point)
        left -= _weight(ends, begin, out[at])


@portable
def _weight(ends: np.ndarray, begin: int, place: int) -> int:
    return ends[place] - ends[place - 1] if place > begin else ends[place]


@portable
def _pick_run(graph: Adjacency, begin: int, end: int, source: Bits, out: np.ndarray) -> None:
    count = len(out)
    if count == end - begin:
        for i in range(count):
            out[i] = begin + i
    elif len(graph.weight_ends):
        _by_weight(graph.weight_ends, begin, end, (out, 0, 0), source, out)
    elif count * count <= 16 * (end - begin):  # Floyd's looks through the earlier picks
        _by_floyd(begin, end, source, out)
    else:
        _by_selection(begin, end, source, out)


@portable
def count_picks(graph: Adjacency, fanouts: np.ndarray, begin: int, limit: int) -> int:
    """How many edges ``pick`` takes. ``fanouts`` has the most to take of each type."""
    total = 0
    while begin < limit:
        begin, count = _run(graph, fanouts, begin, limit)
        total += count
    return total


@portable
def pick(
    graph: Adjacency, fanouts: np.ndarray, begin: int, limit: int, source: Bits, out: np.ndarray
) -> None:
    """Fill ``out`` with the places of some of a node's edges, ``begin`` to ``limit``."""
    filled = 0
    while begin < limit:
        end, count = _run(graph, fanouts, begin, limit)
        _pick_run(graph, begin, end, source, out[filled : filled + count])
        begin, filled = end, filled + count


@portable
def _visible_run(
    graph: Adjacency, fanouts: np.ndarray, hidden: Hidden, begin: int, limit: int, low: int
) -> tuple[int, int, int]:
    """As ``_run``, and where its hidden edges, which start at ``low``, end."""
    end, count = _run(graph, fanouts, begin, limit)
    high = low
    while high < len(hidden.places) and hidden.places[high] < end:
        high += 1
    return end, min(count, end - begin - (high - low)), high


@portable
def count_visible_picks(
    graph: Adjacency, fanouts: np.ndarray, hidden: Hidden, begin: int, limit: int
) -> int:
    """How many edges ``pick_visible`` takes."""
    total, low = 0, _first_above(hidden.places, 0, len(hidden.places), np.int64(begin - 1))
    while begin < limit:
        begin, count, low = _visible_run(graph, fanouts, hidden, begin, limit, low)
        total += count
    return total


@portable
def pick_visible(
    graph: Adjacency,
    fanouts: np.ndarray,
    hidden: Hidden,
    begin: int,
    limit: int,
    source: Bits,
    out: np.ndarray,
) -> None:
    """As ``pick``. Dropping hidden picks afterwards would leave a gap that gives them away."""
    filled, low = 0, _first_above(hidden.places, 0, len(hidden.places), np.int64(begin - 1))
    while begin < limit:
        end, count, high = _visible_run(graph, fanouts, hidden, begin, limit, low)
        picks, visible = out[filled : filled + count], end - begin - (high - low)
        if len(graph.weight_ends) and count < visible:
            _by_weight(graph.weight_ends, begin, end, (hidden.places, low, high), source, picks)
        else:
            _pick_run(graph, begin, begin + visible, source, picks)
            for i in range(count):
                picks[i] += _first_above(hidden.visible_before, low, high, picks[i] - low) - low
        begin, filled, low = end, filled + count, high
