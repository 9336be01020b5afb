"""An update's start values: the origin's rows where it has them, and estimates for new entities.

A new entity has a sample of its old neighbours. For each, the old model says where the other end
of their triple should be, and the entity starts at the mean of those places.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dtransx.cluster.executor import Executor
from dtransx.grid import PARTITIONED, REPLICATED
from dtransx.kernels.model import HEAD, TAIL
from dtransx.kernels.rows import Row
from dtransx.kernels.scoring import lengths
from dtransx.kernels.streams import stream
from dtransx.models.recipes.recipe import CompiledRecipe, Recipe
from dtransx.store.graph import StoredGraph
from dtransx.store.tables import StoredTable
from dtransx.triples.rows import mix
from dtransx.update.given import GivenVectors, store_given
from dtransx.update.origin import Origin
from dtransx.update.origin_rows import OriginRows

NEIGHBOURS = 32
_MOST_ENTITIES, _MOST_BYTES = 1 << 15, 32 << 20  # in one task
_AT_ONCE = 1 << 13
# Under a dot product a query gives only a direction. A new entity as long as its neighbours
# would outscore the true answers to their other queries.
_SHRUNK = 0.5
_NEW, _OLD, _RELATION, _SIDE = range(4)  # a link's columns; _OLD and _RELATION as in the origin


def _spans(graph: StoredGraph, dim: int) -> Iterator[slice]:
    """The entities, cut so that the start values of one span fit in memory."""
    count, most = len(graph.entities), max(min(_MOST_ENTITIES, _MOST_BYTES // (4 * dim)), 1)
    new = np.flatnonzero(OriginRows.beside(graph.folder).rows(PARTITIONED, slice(0, count)) < 0)
    firsts = new[::most].tolist()
    return (slice(first, stop) for first, stop in zip(firsts, [*firsts[1:], count], strict=False))


def _sample(links: np.ndarray, seed: int) -> np.ndarray:
    """Each new entity's links of the lowest hash, which is the same however the graph is cut."""
    keys = np.full(len(links), stream(seed, "neighbours"), np.uint64)
    for column in links.T:
        keys = mix(keys + column.astype(np.uint64))
    links = links[np.lexsort((keys, links[:, _NEW]))]
    return links[np.arange(len(links)) - links[:, _NEW].searchsorted(links[:, _NEW]) < NEIGHBOURS]


def _links(graph: StoredGraph, span: slice, seed: int) -> np.ndarray:
    """A sample of the triples between a span's new entities and old ones."""
    origin_rows, links = OriginRows.beside(graph.folder), np.empty((0, 4), np.int32)
    entities = origin_rows.rows(PARTITIONED, slice(0, len(graph.entities)))
    relations = origin_rows.rows(REPLICATED, slice(0, len(graph.relations)))
    for part in range(graph.parts("train")):
        triples = graph.read("train", part)
        for side, new, old in ((TAIL, 2, 0), (HEAD, 0, 2)):
            ends = triples[:, new]
            near = triples[(ends >= span.start) & (ends < span.stop) & (entities[ends] < 0)]
            near = near[entities[near[:, old]] >= 0]
            sides = np.full(len(near), side, np.int32)
            found = [near[:, new], entities[near[:, old]], relations[near[:, 1]], sides]
            links = _sample(np.concatenate([links, np.column_stack(found)]), seed)
    return links


def _old_model(
    compiled: CompiledRecipe, origin: Origin | GivenVectors
) -> tuple[StoredTable | GivenVectors | None, Callable[..., np.ndarray] | None]:
    """Its entities, and its ``queries(vectors, asked)``, if it has the tables of this model."""
    if isinstance(origin, GivenVectors):
        return origin, None
    tables, read = origin.checkpoint.parameters(), origin.checkpoint.read
    entities = tables.get(compiled.model.entities.name)
    others = (row for kind, row in compiled.rows.items() if kind != PARTITIONED)
    if any(column.name not in tables for row in others for column in row.parameters()):
        return entities, None
    relations, queries = (
        read(compiled.scorer.relation_row.columns(), 0),
        compiled.query_former(read),
    )
    return entities, lambda vectors, asked: queries(vectors, relations, asked)


def _estimate(
    recipe: Recipe, graph: StoredGraph, origin: Origin | GivenVectors, seed: int, span: slice
) -> None:
    """Write the start values of a span's new entities."""
    model = recipe.compiled.model
    entities, queries = _old_model(recipe.compiled, origin)
    if entities is None:
        return
    links = _links(graph, span, seed)
    links = links[np.argsort(links[:, _OLD], kind="stable")]
    ids, places, counts = np.unique(links[:, _NEW], return_inverse=True, return_counts=True)
    sums, sizes = np.zeros((len(ids), model.dim), np.float32), np.zeros(len(ids))
    for first, rows in entities.blocks():
        low, high = links[:, _OLD].searchsorted([first, first + len(rows)])
        for start in range(low, high, _AT_ONCE):
            some = slice(start, min(start + _AT_ONCE, high))
            vectors = rows[links[some, _OLD] - first].reshape(-1, model.dim)
            np.add.at(sizes, places[some], lengths(vectors))
            # Through a relation that has no old vector, the neighbour itself stands in.
            if queries and (old := links[some, _RELATION] >= 0).any():
                vectors[old] = queries(vectors[old], links[some, _RELATION:][old])
            np.add.at(sums, places[some], vectors)
    if not model.metric.is_distance:
        sums *= (_SHRUNK * sizes / np.maximum(lengths(sums), 1e-30)).astype(np.float32)[:, None]
    means = sums / counts[:, None].astype(np.float32)
    OriginRows.beside(graph.folder).write_starts(span.start, ids, means)


def _compare(recipe: Recipe, graph: StoredGraph, origin: Origin) -> list[slice]:
    OriginRows.beside(graph.folder).record(graph, origin)
    return list(_spans(graph, recipe.compiled.model.dim))


def prepare_update(
    executor: Executor, recipe: Recipe, graph: StoredGraph, origin: Origin, seed: int
) -> None:
    """Before training, map the rows to the origin's, and estimate the new entities' vectors."""
    (spans,) = executor.map("compare-with-origin", _compare, [(recipe, graph, origin)])
    calls = [(recipe, graph, origin, seed, span) for span in spans]
    executor.map("place-new-entities", _estimate, calls)


def prepare_table(
    executor: Executor, recipe: Recipe, graph: StoredGraph, table: object, seed: int
) -> None:
    """The same for a table of vectors, which is a path or a dataframe."""
    given = GivenVectors.of(graph, recipe.compiled.model)
    store_given(executor, graph, table, given.width)
    calls = [(recipe, graph, given, seed, span) for span in _spans(graph, given.width)]
    executor.map("place-new-entities", _estimate, calls)


def fill_new_entities(graph: StoredGraph, span: slice, vectors: np.ndarray) -> None:
    """Put the prepared start values into a span's vectors. An entity with none keeps its own."""
    for places, starts in OriginRows.beside(graph.folder).starts(span):
        vectors[places] = starts


def copy_kept_rows(
    graph: StoredGraph, origin: Origin | GivenVectors, row: Row, span: slice, rows: np.ndarray
) -> None:
    """Put the origin's numbers into those of a span's ``rows`` that it has too."""
    theirs = OriginRows.beside(graph.folder).rows(row.kind, span)
    kept = np.flatnonzero(theirs >= 0)
    for column in row.columns():
        if column.name in origin.taken and len(kept):
            values = origin.rows(column.name, theirs[kept])
            rows[kept, column.start : column.stop] = values.reshape(len(kept), -1)


class TableStarts(NamedTuple):
    """What a table of vectors has for some entities."""

    name: str  # of the parameter
    places: np.ndarray  # among those entities
    vectors: np.ndarray

    @classmethod
    def of(cls, given: GivenVectors, ids: np.ndarray) -> "TableStarts":
        """``ids`` are sorted."""
        numbers = OriginRows.beside(given.graph.folder).rows(PARTITIONED, slice(0, ids[-1] + 1))[
            ids
        ]
        places = np.flatnonzero(numbers >= 0)
        numbers, vectors = numbers[places], np.empty((len(places), given.width), np.float32)
        for first, block in given.blocks():
            some = slice(*numbers.searchsorted([first, first + len(block)]))
            vectors[some] = block[numbers[some] - first]
        return cls(given.name, places, vectors)

    def copy_to(self, row: Row, rows: np.ndarray) -> None:
        (column,) = (each for each in row.columns() if each.name == self.name)
        rows[self.places, column.start : column.stop] = self.vectors
