"""Which types belong at each end of a relation, judged by the types that its triples have there.

Neither source is perfect: the table may lack entities, and the graph may have wrong triples.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtransx.store.types import UNTYPED, TypeSets
from dtransx.triples.rows import starts

_MOST_STRAY_TRIPLES = 5  # of one type in a role
_MOST_STRAY_SHARE = 0.02  # of the role's triples, for all such types together


class Ends(NamedTuple):
    """How many triples have each set of types in each role."""

    keys: NDArray[np.int64]  # sorted, as role << 32 | set
    counts: np.ndarray

    def join(self, other: "Ends") -> "Ends":
        keys, places = np.unique(np.r_[self.keys, other.keys], return_inverse=True)
        return Ends(keys, np.bincount(places, np.r_[self.counts, other.counts], len(keys)))


def _cover(sets: TypeSets, seen: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> list[int]:
    """Few types, of which each of the sets has one.

    Taking all their types would let one drug that is also a protein bring in every protein. So an
    entity's only type counts, and then the type that most of the remaining triples have: of equals,
    the one with the fewest entities.
    """
    owners, types = sets.expand(seen)
    chosen = np.unique(types[np.bincount(owners)[owners] == 1]).tolist()
    # A type that every entity has, as at the root of a hierarchy, is the last resort.
    is_general = sizes == len(sets.of_entity) - sizes[UNTYPED]
    latest = chosen
    while (is_open := ~np.isin(owners, owners[np.isin(types, latest)])).any():
        owners, types = owners[is_open], types[is_open]
        options, places = np.unique(types, return_inverse=True)
        gains = np.bincount(places, counts[owners])
        latest = [int(options[np.lexsort((sizes[options], -gains, is_general[options]))[0]])]
        chosen = chosen + latest
    return sorted(chosen)


def _strays(
    sets: TypeSets, seen: np.ndarray, counts: np.ndarray, sizes: np.ndarray, cover: list[int]
) -> dict[int, int]:
    """The types of a cover that so few triples need that those may be wrong, and their counts.

    A type with few entities cannot have many triples, and a long tail of rare types is no mistake.
    """
    owners, types = sets.expand(seen)
    is_chosen = np.isin(types, cover)
    owners, types = owners[is_chosen], types[is_chosen]
    options, places = np.unique(types, return_inverse=True)
    needs = np.bincount(places, counts[owners] * (np.bincount(owners)[owners] == 1))
    is_stray = (needs > 0) & (needs <= _MOST_STRAY_TRIPLES) & (2 * needs < sizes[options])
    is_stray &= options != UNTYPED
    if counts[np.unique(owners[~is_stray[places]])].sum() < (1 - _MOST_STRAY_SHARE) * counts.sum():
        return {}
    return dict(zip(options[is_stray].tolist(), needs[is_stray].astype(int).tolist(), strict=True))


def _with_untyped(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """A type that shares one role with untyped entities may include them, so all its roles do."""
    roles, types = keys >> 32, keys & 0xFFFFFFFF
    incomplete = types[np.isin(roles, roles[types == UNTYPED])]
    return np.union1d(keys, roles[np.isin(types, incomplete)] << 32 | UNTYPED)


def types_of_roles(
    sets: TypeSets, ends: Ends, sizes: np.ndarray
) -> tuple[NDArray[np.int64], list[tuple[int, int, int]]]:
    """As `EntityTypes.of_roles`; and the role, type and triples of each stray, for a warning.

    A stray stays among the role's types: it may be right, and the vectors can rank it low.
    """
    roles, seen = ends.keys >> 32, ends.keys & 0xFFFFFFFF
    keys, strays = [], []
    for first, stop in pairwise([*np.flatnonzero(starts(roles)).tolist(), len(roles)]):
        role, own = int(roles[first]), (sets, seen[first:stop], ends.counts[first:stop], sizes)
        cover = _cover(*own)
        keys += [role << 32 | each for each in cover]
        strays += [(role, *each) for each in _strays(*own, cover).items()]
    return _with_untyped(np.array(keys, np.int64)), strays
