"""The scan: queries against all entities, a tile at a time, into a reducer.

Validation, evaluation, ``predict`` and ``similar`` all come here. The work is cut three times, so
that memory does not grow with the graph::

    for each span of entities     the queries' known answers within it fit in memory
        for each chunk            its vectors are read once, for all queries
            for each tile         its scores fit in memory, and go to the reducer

A reducer lets fast estimates decide only what is beyond their rounding error, and scores the
remainder exactly. So no result depends on the cuts, the threads, the device or the other queries.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from dtransx.kernels.scoring import lengths
from dtransx.kernels.threads import ThreadPool
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.known import KnownAnswers

CHUNK_ENTITIES = 16_384
_CHUNK_NUMBERS = 1 << 21  # long vectors make for fewer entities in a chunk that is read
_FEWEST_PER_THREAD = 64  # queries
_NO_ROLE = np.zeros(2, np.int64)  # a list of candidates is the same for any


class Queries(NamedTuple):
    """A vector for each query, and its role: the relation and the side that it asks for.

    Sort them by role, since entities are projected and limited once for each run of equal roles.
    Queries without roles are compared with the entities' vectors as they are stored.
    """

    vectors: np.ndarray
    roles: np.ndarray | None = None


class AllowedEntities(Protocol):
    """The entities that may answer a query, where not all may."""

    @property
    def depends_on_role(self) -> bool: ...

    def ids(self, relation: int, side: int, within: range) -> np.ndarray:
        """Sorted and distinct."""

    def has(self, relation: int, side: int, ids: np.ndarray) -> np.ndarray:
        """Whether each is allowed."""


class Span(NamedTuple):
    """A range of entities, with the answers that are known and those that are allowed in it."""

    entities: range
    known: KnownAnswers
    allowed: AllowedEntities | None = None


class Points:
    """Entities in order of id, as the model's metric sees them: after any projection."""

    def __init__(
        self, ids: np.ndarray, vectors: np.ndarray, lengths: np.ndarray | None = None
    ) -> None:
        self.ids, self.vectors, self._lengths = ids, vectors, lengths

    def __getitem__(self, some: slice | np.ndarray) -> "Points":
        lengths = None if self._lengths is None else self._lengths[some]
        return Points(self.ids[some], self.vectors[some], lengths)

    @property
    def lengths(self) -> np.ndarray:
        # In Python 3.11, a cached_property would make the threads take turns.
        if self._lengths is None:
            self._lengths = lengths(self.vectors)
        return self._lengths


class Tile(NamedTuple):
    """Some queries, to be scored against some entities."""

    rows: slice  # of the scan's queries
    queries: np.ndarray
    known: KnownAnswers
    points: Points


class Reducer(ABC):
    """Keeps a result for each query. Threads may add tiles at once, but never for the same rows."""

    @abstractmethod
    def tile_shape(self, queries: int) -> tuple[int, int]:
        """The most queries and entities in a tile, if so many queries see the same points."""

    @abstractmethod
    def add(self, tile: Tile) -> None:
        """Score the tile, and update the results of its queries."""

    def to_device(self, known: KnownAnswers) -> KnownAnswers:
        """Called once for each span, so that a reducer on a GPU can copy the answers there."""
        return known


def scan(
    embedding: Embedding,
    queries: Queries,
    spans: Iterable[Span],
    reducer: Reducer,
    threads: int = 1,
) -> None:
    """Give the reducer every pair of a query and an allowed entity of the spans, once."""
    count = len(queries.vectors)
    threads = max(min(threads, count // _FEWEST_PER_THREAD), 1)
    cuts = [count * thread // threads for thread in range(threads + 1)]

    def reduce_chunk(thread: int, span: Span, first: int, chunk: np.ndarray) -> None:
        own = slice(cuts[thread], cuts[thread + 1])
        for rows, points in _points(embedding, queries, own, span.allowed, first, chunk):
            for tile in _tiles(reducer, queries, span.known, rows, points):
                reducer.add(tile)

    with ThreadPool(threads) as pool:
        for span in spans:
            span = span._replace(known=reducer.to_device(span.known))
            for first, chunk in _chunks(embedding, span.entities):
                pool.each(reduce_chunk, span, first, chunk)
            del span  # before the next one's answers are gathered


def _chunks(embedding: Embedding, entities: range) -> Iterable[tuple[int, np.ndarray]]:
    """The first id and the vectors of each chunk, from a stored table or from one in memory."""
    table = embedding.entities
    if isinstance(table, np.ndarray):
        firsts = entities[::CHUNK_ENTITIES]
        return ((at, table[at : min(at + CHUNK_ENTITIES, entities.stop)]) for at in firsts)
    size = max(min(CHUNK_ENTITIES, _CHUNK_NUMBERS // embedding.scorer.model.dim), 1)
    return table.stretches(size, entities)


def _points(
    embedding: Embedding,
    queries: Queries,
    rows: slice,
    allowed: AllowedEntities | None,
    first: int,
    chunk: np.ndarray,
) -> Iterator[tuple[slice, Points]]:
    """Each run of queries that see the chunk alike, and what they see of it."""
    stop, known_lengths = first + len(chunk), embedding.lengths
    stored = Points(
        np.arange(first, stop), chunk, None if known_lengths is None else known_lengths[first:stop]
    )
    roles = queries.roles
    for run in [rows] if roles is None else _runs(embedding, roles, rows, allowed):
        role, points = _NO_ROLE if roles is None else roles[run.start], stored
        if allowed is not None:
            points = stored[allowed.ids(role[0], role[1], range(first, stop)) - first]
        if not len(points.ids):
            continue
        if roles is not None and embedding.scorer.model.project is not None:
            projected = embedding.scorer.points(points.vectors, embedding.relations, role)
            points = Points(points.ids, projected)
        yield run, points


def _runs(
    embedding: Embedding, roles: np.ndarray, rows: slice, allowed: AllowedEntities | None
) -> list[slice]:
    """The rows, cut wherever the allowed entities or their projection change."""
    is_limited = allowed is not None and allowed.depends_on_role
    if rows.stop - rows.start == 1 or not (is_limited or embedding.scorer.model.project):
        return [rows]
    side_matters = is_limited or embedding.recipe.compiled.inverse
    keys = roles[rows] if side_matters else roles[rows, :1]
    changes = rows.start + 1 + np.flatnonzero(np.diff(keys, axis=0).any(axis=1))
    return [slice(*pair) for pair in pairwise([rows.start, *changes.tolist(), rows.stop])]


def _tiles(
    reducer: Reducer, queries: Queries, known: KnownAnswers, rows: slice, points: Points
) -> Iterator[Tile]:
    height, width = reducer.tile_shape(rows.stop - rows.start)
    for first in range(0, len(points.ids), width):
        columns = points[first : first + width]
        for start in range(rows.start, rows.stop, height):
            some = slice(start, min(start + height, rows.stop))
            yield Tile(some, queries.vectors[some], known.select(some), columns)
