"""How often entities hold roles in training. A role is one side of one relation."""

from collections.abc import Callable

import numpy as np

from dtransx.evaluation.known import known_triples
from dtransx.models.base import HEAD, TAIL
from dtransx.store.graph import StoredGraph


def role_of(relations: np.ndarray, side: np.ndarray | int) -> np.ndarray:
    return relations.astype(np.int64) << 1 | side


def count_roles(
    graph: StoredGraph, wanted: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted ``role << 32 | entity`` keys and their counts, a part of the graph at a time.

    ``wanted`` takes relations and entities, and says which to count.
    """
    keys, counts = np.empty(0, np.int64), np.empty(0, np.int64)
    for triples in known_triples(graph, "train"):
        found = [keys]
        for side, column in ((TAIL, 2), (HEAD, 0)):
            some = triples[wanted(triples[:, 1], triples[:, column])]
            found.append(role_of(some[:, 1], side) << 32 | some[:, column])
        keys, places = np.unique(np.concatenate(found), return_inverse=True)
        before, counts = counts, np.bincount(places[len(counts) :], minlength=len(keys))
        counts[places[: len(before)]] += before
    return keys, counts
