"""A trained model, as ``dtransx.load`` and ``dtransx.run`` return it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from dtransx.errors import InputError
from dtransx.inference.lookup import ids_of, vocabularies
from dtransx.inference.opened import Opened
from dtransx.store.faults import intact
from dtransx.store.graph import COLUMNS
from dtransx.store.labels import Labels
from dtransx.store.run import METRICS
from dtransx.store.tables import StoredTable

if TYPE_CHECKING:
    import pandas as pd


def _frame_rows(frame: Any) -> Iterable[Sequence[str]]:
    is_named = set(COLUMNS) <= set(frame.columns)
    return (frame[list(COLUMNS)] if is_named else frame).itertuples(index=False, name=None)


class TrainedModel:
    """Labels and vectors are read when they are used, so loading is quick at any size."""

    def __init__(self, path: str | os.PathLike[str], trust_code: bool = False) -> None:
        self._opened = Opened(path, trust_code)
        self._graph, self._tables = self._opened.graph, self._opened.checkpoint.parameters()

    def __repr__(self) -> str:
        name, folder = self._opened.manifest.settings["model"]["name"], self._opened.run.folder
        entities, relations = len(self.entities), len(self.relations)
        return f"<{name}: {entities:,} entities, {relations:,} relations, {folder}>"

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
        return self._opened.vectors("entity")

    @property
    def relation_vectors(self) -> StoredTable:
        return self._opened.vectors("relation")

    @property
    def metrics(self) -> dict[str, Any] | None:
        """What ``metrics.json`` holds, or ``None`` for a run that has not finished."""
        folder = self._opened.run.folder
        with intact(folder / METRICS), suppress(FileNotFoundError):
            return folder.read_json(METRICS)
        return None

    def score(self, triples: Iterable[Sequence[str]]) -> np.ndarray:
        """The scores of (head, relation, tail) labels; higher is more plausible."""
        rows = list(_frame_rows(triples) if hasattr(triples, "itertuples") else triples)
        for row in rows:
            is_row = isinstance(row, Sequence | np.ndarray) and not isinstance(row, str)
            if not (is_row and len(row) == 3 and all(isinstance(label, str) for label in row)):
                raise InputError(
                    f"score takes a list of (head, relation, tail) labels, not {row!r}"
                )
        places = enumerate(vocabularies(self._graph))
        ids = [ids_of(labels, [row[n] for row in rows], kind) for n, (labels, kind) in places]
        return self._opened.embedding.score(np.column_stack(ids))

    def predict(
        self,
        head: str | Iterable[str] | None = None,
        relation: str | Iterable[str] | None = None,
        tail: str | Iterable[str] | None = None,
        k: int = 10,
        include_known: bool = False,
        candidates: Iterable[str] | None = None,
    ) -> "pd.DataFrame":
        """The ``k`` best answers for the one of head, relation and tail that is left out.

        Lists of labels ask many queries, and add a ``query`` column with each one's position.
        ``candidates`` is a list of labels, or ``"seen"`` for those that training saw in that
        position of the relation.
        """
        from dtransx.inference.predict import Predictions

        predictions = Predictions(self._opened, k, include_known, candidates)
        return predictions.of_labels(head, relation, tail).to_pandas()

    def similar(self, entity: str, k: int = 10) -> "pd.DataFrame":
        """The ``k`` other entities with the nearest vectors; a higher score is nearer."""
        from dtransx.inference.similar import similar

        return similar(self._opened, entity, k).to_pandas()
