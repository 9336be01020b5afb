"""Entity types, and the types that each relation has at its heads and at its tails.

A *role* is a relation and one of its ends, as `2 * relation + side`, where the tail's side is 0.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

UNTYPED = 0  # the number of the type that stands for having none, and of its set


class TypeSets(NamedTuple):
    """Entities share few combinations of types, so each has just the number of its set."""

    of_entity: np.ndarray
    starts: np.ndarray  # of each set's members
    members: np.ndarray

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def expand(self, sets: np.ndarray) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Every member of some sets: its set's position among them, and the type."""
        sets = sets.astype(np.int64)
        sizes = self.starts[sets + 1] - self.starts[sets]
        owners = np.repeat(np.arange(len(sets)), sizes)
        shifts = self.starts[sets] - (np.cumsum(sizes) - sizes)
        return owners, self.members[np.arange(len(owners)) + shifts[owners]]


class EntityTypes(NamedTuple):
    sets: TypeSets
    of_roles: np.ndarray  # sorted, as role << 32 | type

    def types_in(self, role: int) -> NDArray[np.int64]:
        first, stop = self.of_roles.searchsorted([role << 32, role + 1 << 32])
        return self.of_roles[first:stop] & 0xFFFFFFFF

    def _sets_fit(self, roles: np.ndarray, sets: np.ndarray) -> NDArray[np.bool_]:
        owners, types = self.sets.expand(sets)
        keys = roles[owners] << 32 | types
        found = self.of_roles.take(self.of_roles.searchsorted(keys), mode="clip") == keys
        return np.bincount(owners[found], minlength=len(sets)) > 0

    def fit(self, roles: np.ndarray | int, entities: np.ndarray | slice) -> NDArray[np.bool_]:
        """Whether each entity has one of the types of its role, or of the one role of all."""
        sets, roles = self.sets.of_entity[entities], np.asarray(roles, np.int64)
        if not roles.ndim and self.sets.size < len(sets):
            return self._sets_fit(np.full(self.sets.size, roles), np.arange(self.sets.size))[sets]
        return self._sets_fit(np.broadcast_to(roles, sets.shape), sets)

    def fit_triples(self, triples: np.ndarray) -> NDArray[np.bool_]:
        tails = 2 * triples[:, 1].astype(np.int64)
        return self.fit(tails, triples[:, 2]) & self.fit(tails + 1, triples[:, 0])
