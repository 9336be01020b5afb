"""The entities that have a type that suits a query, for the scan."""

from dataclasses import dataclass

import numpy as np

from dtransx.store.graph import StoredGraph
from dtransx.store.types import EntityTypes


@dataclass(frozen=True)
class TypedEntities:
    """It pickles as its graph does, without the types."""

    graph: StoredGraph
    listed: np.ndarray | None = None  # sorted and distinct; if given, only these are allowed

    depends_on_role = True

    @classmethod
    def of(cls, graph: StoredGraph) -> "TypedEntities | None":
        return cls(graph) if graph.has_types else None

    @property
    def types(self) -> EntityTypes:
        return self.graph.types

    def ids(self, relation: int, side: int, within: range) -> np.ndarray:
        role = 2 * int(relation) + side
        if self.listed is None:
            return within.start + np.flatnonzero(
                self.types.fit(role, slice(within.start, within.stop))
            )
        ids = self.listed[slice(*self.listed.searchsorted([within.start, within.stop]))]
        return ids[self.types.fit(role, ids)]

    def has(self, relation: int, side: int, ids: np.ndarray) -> np.ndarray:
        fits = self.types.fit(2 * int(relation) + side, ids)
        return fits if self.listed is None else fits & np.isin(ids, self.listed)
