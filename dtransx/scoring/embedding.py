"""A checkpoint's vectors with the model that scores them. Needs no Dask."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from dtransx.errors import RunError
from dtransx.kernels.model import TAIL
from dtransx.kernels.scoring import Scorer, lengths
from dtransx.models.recipes.recipe import FormQueries, Recipe
from dtransx.store.checkpoint import Checkpoint
from dtransx.store.tables import StoredTable

NOT_FINITE = "a score is not finite: the model's vectors hold NaN, or have overflowed"
_NUMBERS_AT_ONCE = 1 << 23


def finite(values: np.ndarray) -> np.ndarray:
    """The values, or an error if any is NaN or infinite."""
    if not np.isfinite(values).all():
        raise RunError(NOT_FINITE)
    return values


@dataclass(frozen=True)
class Embedding:
    """Tables are opened at their first use, so that it is cheap to send to a worker."""

    recipe: Recipe
    checkpoint: Checkpoint
    on_gpu: bool = False  # whether ranking runs there

    @classmethod
    def of_arrays(cls, recipe: Recipe, entities: np.ndarray, relations: np.ndarray) -> "Embedding":
        """A model that was never stored, for use in this process."""
        made = cls(recipe, cast(Checkpoint, None))
        vars(made).update(entities=entities, relations=relations)  # where cached_property looks
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedding, (self.recipe, self.checkpoint, self.on_gpu)  # not the tables read

    @property
    def scorer(self) -> Scorer:
        return self.recipe.compiled.scorer

    @cached_property
    def entities(self) -> StoredTable | np.ndarray:
        """Read as it is indexed. An array in its place is scanned alike."""
        return self.checkpoint.table(self.scorer.model.entities.name)

    @cached_property
    def lengths(self) -> np.ndarray | None:
        """Of all entities' vectors, if those are in memory."""
        return lengths(self.entities) if isinstance(self.entities, np.ndarray) else None

    def in_memory(self) -> "Embedding":
        """The same, with the entities' vectors read and verified now, and never again."""
        kept = replace(self)
        vars(kept)["entities"] = np.asarray(self.entities)  # where cached_property looks
        return kept

    @cached_property
    def relations(self) -> np.ndarray:
        return self.checkpoint.read_for_query(self.scorer.relation_row.columns(), 0)

    @cached_property
    def _form_queries(self) -> FormQueries:
        return self.recipe.compiled.query_former(lambda *at: self.checkpoint.read_for_query(*at))

    def query_vectors(self, given: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """From the given entities' vectors, and a (relation, side) row for each."""
        return self._form_queries(given, self.relations, roles)

    def exact_scores(
        self, queries: np.ndarray, answers: np.ndarray, roles: np.ndarray
    ) -> np.ndarray:
        """Of each query's vector with the vector of its own answer."""
        points = self.scorer.points(answers, self.relations, roles)
        return finite(self.scorer.exact(queries, points))

    def score_vectors(
        self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray
    ) -> np.ndarray:
        """The scores of triples, from the entities' vectors and the relations' ids."""
        roles = np.column_stack([relations, np.full(len(relations), TAIL)])
        return self.exact_scores(self.query_vectors(heads, roles), tails, roles)

    def score(self, triples: np.ndarray) -> np.ndarray:
        """The scores of rows of (head, relation, tail) ids."""
        scores = np.empty(len(triples), np.float32)
        step = max(_NUMBERS_AT_ONCE // self.scorer.model.dim, 1)
        for first in range(0, len(triples), step):
            some = triples[first : first + step]
            heads, tails = self.entities[some[:, ::2].T]
            scores[first : first + step] = self.score_vectors(heads, some[:, 1], tails)
        return scores
