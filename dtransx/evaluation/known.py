"""The known answers of some queries. Memory follows the queries, not the graph."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dtransx.models.base import HEAD, TAIL
from dtransx.store.graph import StoredGraph


class Answers(NamedTuple):
    """Query ``q`` has the sorted, distinct answers ``ids[starts[q]:stops[q]]``."""

    ids: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def of(self, queries: slice) -> "Answers":
        return Answers(self.ids, self.starts[queries], self.stops[queries])


def known_triples(graph: StoredGraph, *splits: str) -> Iterator[np.ndarray]:
    """Those of some splits, by default of all, a part at a time."""
    for split in splits or graph.splits:
        for part in range(graph.parts(split)):
            yield graph.read(split, part)


def _keys(given: np.ndarray, relations: np.ndarray, side: np.ndarray | int) -> np.ndarray:
    return (given.astype(np.int64) << 32) | (relations.astype(np.int64) << 1) | side


def known_answers(parts: Iterable[np.ndarray], given: np.ndarray, asked: np.ndarray) -> Answers:
    keys, key_of_query = np.unique(_keys(given, asked[:, 0], asked[:, 1]), return_inverse=True)
    found = [np.empty(0, np.int64)]
    for triples in parts:
        for side, origin, answer in ((TAIL, 0, 2), (HEAD, 2, 0)):
            near = triples[np.isin(triples[:, origin], given[asked[:, 1] == side], kind="table")]
            theirs = _keys(near[:, origin], near[:, 1], side)
            at = np.minimum(np.searchsorted(keys, theirs), len(keys) - 1)
            found.append(((at << 32) | near[:, answer])[keys[at] == theirs])
    pairs = np.sort(np.concatenate(found))
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]  # a triple may be in two splits
    bounds = np.searchsorted(pairs, np.arange(len(keys) + 1) << 32)
    return Answers(pairs & 0xFFFFFFFF, bounds[key_of_query], bounds[key_of_query + 1])
