"""Random graphs, and a slow, obvious statement of what a sample must be."""

from collections import Counter

import numpy as np
from hypothesis import strategies as st

fanout_lists = st.lists(st.integers(-1, 4), max_size=3)
directions = st.sampled_from(["out", "in"])


def ids(count):
    return st.lists(st.integers(0, count - 1), max_size=6)


def edge_indices(sources, targets):
    """With loops, parallel edges and isolated nodes."""
    pairs = st.tuples(st.integers(0, sources - 1), st.integers(0, targets - 1))
    return st.lists(pairs, max_size=40).map(lambda e: np.array(e, np.int64).reshape(-1, 2).T)


def check_sample(edges, fanouts, seeds, nodes, sampled):
    """Replay a sample hop by hop. A node is a (type, id), and the rest is by type.

    ``edges`` lists (expanded node, neighbour, drawable) by edge id. ``sampled`` has the ids taken
    in each hop, and ``nodes`` the ids that the seeds and then each hop added.
    """

    def added(hop):
        return [(kind, node) for kind, hops in nodes.items() for node in hops[hop]]

    assert added(0) == list(dict.fromkeys(seeds))
    seen = set(added(0))
    for hop in range(len(next(iter(fanouts.values())))):
        reached = set()
        for kind, listed in edges.items():
            taken, most = sampled[kind][hop], fanouts[kind][hop]
            assert len(set(taken)) == len(taken)
            assert all(listed[edge][2] for edge in taken)
            degrees = Counter(node for node, _, drawable in listed if drawable)
            wanted = {n: degrees[n] if most < 0 else min(most, degrees[n]) for n in added(hop)}
            assert Counter(listed[edge][0] for edge in taken) == Counter(wanted)
            reached |= {listed[edge][1] for edge in taken}
        assert sorted(added(hop + 1)) == sorted(reached - seen)
        seen |= reached


def by_hop(values, counts):
    assert values.dtype == np.int64
    assert sum(counts) == len(values)
    return [part.tolist() for part in np.split(values, np.cumsum(counts, dtype=int))[:-1]]
