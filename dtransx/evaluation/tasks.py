"""Ranking a split as Dask tasks. Each streams the entities from the store."""

from functools import partial

import numpy as np

from dtransx.cluster.calls import Graph, submit
from dtransx.cluster.crew import Crew
from dtransx.evaluation.embedding import Embedding
from dtransx.evaluation.known import known_triples
from dtransx.evaluation.ranks import rank
from dtransx.routines.blas import one_blas_thread
from dtransx.store.graph import StoredGraph

_MOST_PER_TASK, _FEWEST_PER_TASK = 8192, 512


def _rank_some(embedding: Embedding, graph: StoredGraph, triples: np.ndarray) -> np.ndarray:
    with one_blas_thread():
        return rank(embedding, triples, known_triples(graph))


def split_triples(graph: StoredGraph, split: str, most: int | None = None) -> np.ndarray:
    """A split's triples, or ``most`` of them: ids follow a hash, so even steps sample fairly."""
    step = -(-graph.count(split) // most) if most and graph.count(split) else 1
    parts, offset = [np.empty((0, 3), np.int32)], 0
    for part in range(graph.parts(split)):
        rows = graph.read(split, part)
        parts.append(rows[-offset % step :: step])
        offset += len(rows)
    return np.concatenate(parts)


def rank_triples(
    crew: Crew, embedding: Embedding, graph: StoredGraph, triples: np.ndarray, name: str
) -> np.ndarray:
    """The ranks that ``rank`` gives, with the triples shared among the workers by relation."""
    slots = crew.threads
    count = -(-len(triples) // (_MOST_PER_TASK * slots)) * slots
    count = max(min(count, len(triples) // _FEWEST_PER_TASK), 1)
    order, calls = np.argsort(triples[:, 1], kind="stable"), Graph()
    handles = [
        calls(name, None, partial(_rank_some, embedding, graph, triples[some]))
        for some in np.array_split(order, count)
    ]
    ranks = np.empty((len(triples), 2, 2))
    ranks[order] = np.concatenate(crew.gather(submit(crew, handles)))
    return ranks
