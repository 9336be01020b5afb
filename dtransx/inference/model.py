"""A trained model, as ``dtransx.load`` and ``dtransx.run`` return it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from dtransx.errors import InputError
from dtransx.store.labels import Labels
from dtransx.store.run import METRICS, RunFolder
from dtransx.store.tables import StoredTable

if TYPE_CHECKING:
    from dtransx.evaluation.embedding import Embedding

_SCORED_AT_ONCE = 1 << 16


def _ids(labels: Labels, wanted: Sequence[str], kind: str) -> np.ndarray:
    ids = labels.find(wanted)
    if len(missing := np.flatnonzero(ids < 0)):
        raise InputError(f"unknown {kind}: {wanted[missing[0]]!r}")
    return ids


class TrainedModel:
    """Labels and vectors are read when they are used, so loading is quick at any size."""

    def __init__(self, path: str | os.PathLike[str], trust_code: bool = False) -> None:
        self._run, self._trust_code = RunFolder.at(path), trust_code
        self._manifest = self._run.trained()
        self._graph = self._run.graph(self._manifest)
        self._checkpoint = self._run.checkpoint(self._manifest.result)
        self._tables = self._checkpoint.parameters()

    def __repr__(self) -> str:
        name, sizes = self._manifest.settings["model"]["name"], (self.entities, self.relations)
        return (
            f"<{name}: {len(sizes[0]):,} entities, {len(sizes[1]):,} relations, {self._run.folder}>"
        )

    @property
    def entities(self) -> Labels:
        """The entities' labels, in row order."""
        return self._graph.entities

    @property
    def relations(self) -> Labels:
        """The relations' labels, in row order."""
        return self._graph.relations

    @property
    def parameters(self) -> Mapping[str, StoredTable]:
        """Every table by name."""
        return MappingProxyType(self._tables)

    @property
    def entity_vectors(self) -> StoredTable:
        return next(iter(self._checkpoint.parameters("entity").values()))

    @property
    def relation_vectors(self) -> StoredTable:
        return next(iter(self._checkpoint.parameters("relation").values()))

    @property
    def metrics(self) -> dict[str, Any] | None:
        """What ``metrics.json`` holds, or ``None`` for a run that has not finished."""
        folder = self._run.folder
        return folder.read_json(METRICS) if folder.exists(METRICS) else None

    @cached_property
    def _embedding(self) -> "Embedding":
        from dtransx.evaluation.embedding import Embedding
        from dtransx.recipes.recipe import Recipe

        name = self._manifest.settings["model"]["name"]
        if name in self._manifest.sources and not self._trust_code:
            raise InputError(
                f"scoring with this run executes the Python code that it keeps of {name}; if you "
                "trust it, load the run with trust_code=True, or pass --trust-code"
            )
        return Embedding(
            Recipe.of(self._manifest.settings, self._manifest.sources), self._checkpoint
        )

    def score(self, triples: Iterable[Sequence[str]]) -> np.ndarray:
        """The scores of (head, relation, tail) labels; higher is more plausible."""
        rows = list(triples.itertuples(index=False) if hasattr(triples, "itertuples") else triples)
        for row in rows:
            is_row = isinstance(row, Sequence | np.ndarray) and not isinstance(row, str)
            if not (is_row and len(row) == 3 and all(isinstance(label, str) for label in row)):
                raise InputError(
                    f"score takes a list of (head, relation, tail) labels, not {row!r}"
                )
        scores = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), _SCORED_AT_ONCE):
            heads, relations, tails = zip(*rows[first : first + _SCORED_AT_ONCE], strict=True)
            ids = (
                _ids(self.entities, heads, "entity"),
                _ids(self.relations, relations, "relation"),
                _ids(self.entities, tails, "entity"),
            )
            scores[first : first + len(heads)] = self._embedding.score(np.column_stack(ids))
        return scores
