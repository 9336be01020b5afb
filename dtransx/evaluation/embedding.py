"""A checkpoint's vectors with the model that scores them. Needs no Dask."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dtransx.errors import RunError
from dtransx.models.base import TAIL
from dtransx.recipes.recipe import Recipe
from dtransx.routines.scoring import Scorer
from dtransx.store.checkpoint import Checkpoint
from dtransx.store.tables import StoredTable


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise RunError("a score is not finite: the model's vectors hold NaN, or have overflowed")
    return values


@dataclass(frozen=True)
class Embedding:
    recipe: Recipe
    checkpoint: Checkpoint

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedding, (self.recipe, self.checkpoint)  # without the tables read so far

    @property
    def scorer(self) -> Scorer:
        return self.recipe.built.scorer

    @cached_property
    def entities(self) -> StoredTable:
        return self.checkpoint.table(self.scorer.model.entities.name)

    @cached_property
    def relations(self) -> np.ndarray:
        return self.checkpoint.read(self.scorer.relation_row.columns(), 0)

    def ask(
        self, given: np.ndarray, asked: np.ndarray, answers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Queries from entity ids and (relation, side) rows, and their answers' exact scores."""
        vectors, scorer = self.entities[np.stack([given, answers])], self.scorer
        queries = scorer.queries(vectors[0], self.relations, asked)
        points = scorer.points(vectors[1], self.relations, asked)
        return queries, finite(scorer.exact(queries, points))

    def score(self, triples: np.ndarray) -> np.ndarray:
        """The scores of rows of (head, relation, tail) ids."""
        asked = np.column_stack([triples[:, 1], np.full(len(triples), TAIL)])
        return self.ask(triples[:, 0], asked, triples[:, 2])[1]

    def candidates(self, asked: np.ndarray) -> Iterator[tuple[slice, int, np.ndarray]]:
        """Every entity, block by block, as each run of queries sees it.

        Yields the queries, the first entity's id and the points. Sort ``asked`` first: a model
        with a projection applies it once for each run of equal rows.
        """
        starts = [0]
        if self.scorer.model.project is not None:
            seen = asked if self.recipe.built.inverse else asked[:, :1]
            starts += (np.flatnonzero(np.diff(seen, axis=0).any(axis=1)) + 1).tolist()
        for first, rows in self.entities.blocks():
            for start, stop in zip(starts, [*starts[1:], len(asked)], strict=True):
                yield (
                    slice(start, stop),
                    first,
                    self.scorer.points(rows, self.relations, asked[start]),
                )
