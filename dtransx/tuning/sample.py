"""A part of a graph that is small enough for trials, and about as easy to overfit as the whole.

A uniform sample would leave each entity too few triples. So every triple belongs to the rarer of
its two entities, and the sample takes all the triples of some entities: first of those that own a
validation triple, and then of others at random.
"""

from itertools import starmap
from typing import NamedTuple

import numpy as np

from dtransx.kernels.streams import Bits, bits
from dtransx.scoring.known import known_triples, split_triples
from dtransx.store.graph import StoredGraph

MOST_TRIPLES, _MOST_VALID = 100_000, 1500
_MOST_COUNTERS = 1 << 22  # beyond, entities share them


class Sample(NamedTuple):
    """Its entities and its relations are numbered anew, from 0."""

    train: np.ndarray
    valid: np.ndarray
    ids: np.ndarray  # of its entities in the graph
    relations: int

    @property
    def entities(self) -> int:
        return len(self.ids)


def _degrees(graph: StoredGraph) -> np.ndarray:
    degrees = np.zeros(min(len(graph.entities), _MOST_COUNTERS), np.int32)
    for part in known_triples(graph, "train"):
        np.add.at(degrees, part[:, ::2] % len(degrees), np.int32(1))
    return degrees


def _owners(triples: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    of_head, of_tail = degrees[triples[:, ::2].T % len(degrees)]
    return np.where(of_head <= of_tail, triples[:, 0], triples[:, 2])


def _in_order(
    triples: np.ndarray, owners: np.ndarray, first: np.ndarray, source: Bits
) -> np.ndarray:
    """The ``first`` owners' triples and then the others', each in a random order of owners."""
    draws = bits(source, owners)  # type: ignore[arg-type]
    return triples[np.lexsort((draws, np.isin(owners, first, invert=True)))]


def _bytes_so_far(triples: np.ndarray, row_bytes: tuple[int, int]) -> np.ndarray:
    """Of a model for the triples up to each."""
    added = np.zeros(len(triples), np.int64)
    for ids, size in zip((triples[:, ::2], triples[:, 1:2]), row_bytes, strict=True):
        _, firsts = np.unique(ids, return_index=True)
        np.add.at(added, firsts // ids.shape[1], size)
    return np.cumsum(added)


def sample_graph(
    graph: StoredGraph, row_bytes: tuple[int, int], most_bytes: int, source: Bits
) -> Sample:
    """``row_bytes`` are those of an entity and of a relation, which ``most_bytes`` must hold."""
    degrees, valid = _degrees(graph), split_triples(graph, "valid", _MOST_VALID)
    first, train = _owners(valid, degrees), np.empty((0, 3 + bool(graph.weights)), np.int32)
    for part in starmap(graph.read_weighted, graph.parts_of("train")):
        for start in range(0, len(part), 3 * MOST_TRIPLES):
            train = np.concatenate([train, part[start : start + 3 * MOST_TRIPLES]])
            train = _in_order(train, _owners(train, degrees), first, source)[:MOST_TRIPLES]
    train = train[_bytes_so_far(train, row_bytes) <= most_bytes]

    entities, relations = np.unique(train[:, ::2]), np.unique(train[:, 1])
    is_covered = np.isin(valid[:, ::2], entities).all(axis=1) & np.isin(valid[:, 1], relations)
    if len(train) < graph.count("train"):
        is_covered &= np.isin(first, _owners(train, degrees))
    valid = valid[is_covered]
    for triples in (train, valid):
        triples[:, ::2] = entities.searchsorted(triples[:, ::2])
        triples[:, 1] = relations.searchsorted(triples[:, 1])
    return Sample(train, valid, entities, len(relations))
