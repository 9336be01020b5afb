"""The k best entities for each query: the scan's reducer that selects.

Estimates only draw up a shortlist. Exact scores decide, and between equal scores the lower id.
"""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from dtransx.errors import InputError
from dtransx.kernels.compiling import kernel
from dtransx.kernels.lanes import Real, portable
from dtransx.kernels.scoring import Estimates, Scorer
from dtransx.scoring.embedding import Embedding, finite
from dtransx.scoring.known import KnownAnswers
from dtransx.scoring.scan import CHUNK_ENTITIES, Queries, Reducer, Span, Tile, scan

TILE_QUERIES = 256
NOBODY = -1  # in place of an entity's id
_MOST_QUERIES, _MOST_ANSWERS = 32_768, 1 << 19  # at once
_VECTOR_WIDTH = 64  # estimates that a loop compares at once, as vector code


def checked_k(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise InputError(f"k should be a whole number of at least 1, not {k!r}")
    return int(k)


def queries_at_once(k: int) -> int:
    return min(max(_MOST_ANSWERS // k, 1), _MOST_QUERIES)


class TopK(NamedTuple):
    """A row for each query, best first. One with too few candidates ends in ids of -1."""

    ids: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, queries: int, k: int) -> "TopK":
        return cls(np.full((queries, k), -1), np.full((queries, k), -np.inf, np.float32))

    def merge(self, rows: np.ndarray, ids: np.ndarray, scores: np.ndarray) -> None:
        """Take in candidates, each with its query's row, and keep the best of each row."""
        touched = np.unique(rows)
        held, places = np.nonzero(self.ids[touched] >= 0)
        held = touched[held]
        rows = np.concatenate([held, rows])
        ids = np.concatenate([self.ids[held, places], ids])
        scores = np.concatenate([self.scores[held, places], scores])

        order = np.lexsort((ids, -scores, rows))
        rows = rows[order]
        places = np.arange(len(rows)) - rows.searchsorted(rows)
        kept = places < self.ids.shape[1]
        self.ids[rows[kept], places[kept]] = ids[order[kept]]
        self.scores[rows[kept], places[kept]] = scores[order[kept]]


def top_entities(
    embedding: Embedding,
    given: np.ndarray,
    roles: np.ndarray,
    k: int,
    spans: Iterable[Span],
    barred: np.ndarray,
) -> TopK:
    """For the ids of given entities and their sorted roles. Known answers are left out."""
    vectors = finite(embedding.query_vectors(embedding.entities[given], roles))
    selector = TopKSelector(embedding.scorer, k, barred)
    scan(embedding, Queries(vectors, roles), spans, selector)
    return selector.top


class TopKSelector(Reducer):
    """Shortlists the entities whose estimates may reach the top, and scores those exactly."""

    def __init__(self, scorer: Scorer, k: int, barred: np.ndarray) -> None:
        """``barred`` has, for each query, one more entity to leave out, or ``NOBODY``."""
        self._scorer, self._barred = scorer, barred.astype(np.int64)
        self.top = TopK.empty(len(barred), k)

    def tile_shape(self, queries: int) -> tuple[int, int]:
        return TILE_QUERIES, CHUNK_ENTITIES

    def estimate(self, tile: Tile) -> Estimates:
        return self._scorer.estimate(tile.queries, tile.points.vectors, tile.points.lengths)

    def exact(self, tile: Tile, pairs: np.ndarray) -> np.ndarray:
        """The scores of (query, point) pairs, which are sorted."""
        return finite(self._scorer.exact(tile.queries, tile.points.vectors, pairs))

    def add(self, tile: Tile) -> None:
        estimates, errors = self.estimate(tile)
        ids, barred = tile.points.ids, self._barred[tile.rows]
        to_beat = self._scorer.comparable(self.top.scores[tile.rows, -1].copy())
        heap = np.empty(self.top.ids.shape[1], np.float32)
        pairs = np.empty((estimates.size, 2), np.int32)
        count = _shortlist(estimates, errors, to_beat, ids, tile.known, barred, heap, pairs)
        if count:
            pairs = pairs[:count]
            self.top.merge(tile.rows.start + pairs[:, 0], ids[pairs[:, 1]], self.exact(tile, pairs))


@portable
def _replace_least(heap: np.ndarray, value: Real) -> None:
    """In a binary heap that has its least value first."""
    at = 0
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = value


@kernel
def _shortlist(
    estimates: np.ndarray,
    errors: np.ndarray,
    to_beat: np.ndarray,
    ids: np.ndarray,
    known: KnownAnswers,
    barred: np.ndarray,
    heap: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """List the (query, point) pairs that may be among the best; the result is their number.

    ``heap`` holds k values that k candidates are sure to reach, so an estimate that is clearly
    below the least of them is out. The comparisons let NaN through, for the exact score to refuse.
    """
    listed, width = 0, estimates.shape[1]
    for q in range(len(estimates)):
        row, error, first_pair = estimates[q], errors[q], listed
        answers, next_answer = known.ids[known.starts[q] : known.stops[q]], 0
        heap[:] = to_beat[q]
        cutoff = heap[0] - error
        for first in range(0, width, _VECTOR_WIDTH):
            some, below = row[first : first + _VECTOR_WIDTH], np.int32(0)
            for e in range(len(some)):
                below = np.int32(below + (some[e] < cutoff))
            if below == len(some):
                continue
            for e in range(first, first + len(some)):
                if row[e] < cutoff or ids[e] == barred[q]:
                    continue
                while next_answer < len(answers) and answers[next_answer] < ids[e]:
                    next_answer += 1
                if next_answer < len(answers) and answers[next_answer] == ids[e]:
                    continue
                pairs[listed, 0], pairs[listed, 1] = q, e
                listed += 1
                if row[e] - error > heap[0]:
                    _replace_least(heap, row[e] - error)
                    cutoff = heap[0] - error

        # The cutoff has risen since the query's first pairs were listed.
        kept = first_pair
        for n in range(first_pair, listed):
            if not row[pairs[n, 1]] < cutoff:
                pairs[kept, 1] = pairs[n, 1]
                kept += 1
        listed = kept
    return listed
