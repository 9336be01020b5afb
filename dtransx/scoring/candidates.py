"""What may answer a query: anything, a list, the right types, or what training saw there."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from dtransx.errors import InputError
from dtransx.grid import even_ranges
from dtransx.kernels.model import HEAD, TAIL
from dtransx.scoring.index import BYTES_PER_TRIPLE
from dtransx.scoring.known import KnownAnswers, TripleReader, answers_by_span, known_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import ids_of
from dtransx.scoring.scan import AllowedEntities, Span
from dtransx.scoring.typed import TypedEntities
from dtransx.store.graph import INHERITED, StoredGraph

SEEN, TYPES = "seen", "types"
_MOST_HELD = 1 << 22  # known answers, and as many seen entities


class Candidates:
    """The user's choice. A list is read as entities or as relations, whichever is asked for."""

    def __init__(
        self, graph: StoredGraph, wanted: Iterable[str | int] | None, typed: bool = False
    ) -> None:
        """With ``typed``, any types of the graph limit them, whatever is ``wanted``."""
        self._graph = graph
        asks_types = isinstance(wanted, str) and wanted == TYPES
        if asks_types and not graph.has_types:
            raise InputError(f"candidates: {TYPES!r} needs a run that was given data.types")
        self.only_typed = graph.has_types and (typed or asks_types)
        self.only_seen = isinstance(wanted, str) and wanted == SEEN
        self._labels = None
        if wanted is not None and not self.only_seen and not asks_types:
            if isinstance(wanted, str) or not isinstance(wanted, Iterable):
                raise InputError(
                    f"candidates should be a list of labels, {SEEN!r} or {TYPES!r}, not {wanted!r}"
                )
            self._labels = list(wanted)
            if not self._labels:
                raise InputError("the list of candidates is empty")

    @property
    def is_list(self) -> bool:
        return self._labels is not None

    @cached_property
    def relations(self) -> np.ndarray:
        """For each relation, whether the list allows it."""
        allowed = np.full(len(self._graph.relations), self._labels is None)
        if self._labels is not None:
            allowed[ids_of(self._graph.relations, self._labels, "relation", "candidates: ")] = True
        return allowed

    def spans(self, known: TripleReader, given: np.ndarray, roles: np.ndarray) -> Iterator[Span]:
        """All entities, in spans for a scan with these queries.

        A hub's known answers, and the entities that a common relation has seen, grow with the
        graph. So they are held for one span at a time, at the price of a pass over the triples.
        """
        relations = np.unique(roles[:, 0])
        for entities in self._ranges(relations):
            allowed = self._allowed(relations, entities)
            for some, answers in answers_by_span(known, given, roles, entities, _MOST_HELD):
                yield Span(some, answers, allowed)

    def whole_span(self, loaded: LoadedRun, known: KnownAnswers) -> Span | None:
        """All entities at once, unless that needs seen entities that are not kept in memory."""
        graph, entities = self._graph, range(len(self._graph.entities))
        if not self.only_seen:
            return Span(entities, known, self.fixed)
        seen = loaded.memory.keep(
            "seen entities",
            lambda: BYTES_PER_TRIPLE * sum(map(graph.count, graph.learned)),
            lambda: self._allowed(np.arange(len(graph.relations)), entities),
        )
        return Span(entities, known, seen) if seen else None

    def _ranges(self, relations: np.ndarray) -> list[range]:
        """Enough of them to hold the seen entities. Ids follow a hash, so equal ranges are even."""
        graph, entities = self._graph, len(self._graph.entities)
        triples = int(graph.relation_counts[relations, 0].sum()) + graph.count(INHERITED)
        seen = 2 * triples if self.only_seen else 0
        count = min(seen // _MOST_HELD + 1, entities)
        return even_ranges(entities, count)

    def _allowed(self, relations: np.ndarray, entities: range) -> AllowedEntities | None:
        if self.only_seen:
            learned = known_triples(self._graph, *self._graph.learned)
            return _SeenEntities(learned, relations, entities)
        return self.fixed

    @cached_property
    def fixed(self) -> AllowedEntities | None:
        """Those that a list or the types allow. Seen entities always have the right type."""
        ids = None
        if self._labels is not None:
            ids = ids_of(self._graph.entities, self._labels, "entity", "candidates: ")
            ids = np.unique(ids).astype(np.int64)
        if self.only_typed:
            return TypedEntities(self._graph, ids)
        return None if ids is None else _ListedEntities(ids)


class _SortedEntities(ABC):
    @abstractmethod
    def _all(self, relation: int, side: int) -> np.ndarray: ...

    def ids(self, relation: int, side: int, within: range) -> np.ndarray:
        ids = self._all(relation, side)
        return ids[ids.searchsorted(within.start) : ids.searchsorted(within.stop)]

    def has(self, relation: int, side: int, ids: np.ndarray) -> np.ndarray:
        allowed = self._all(relation, side)
        return allowed.searchsorted(ids, "right") > allowed.searchsorted(ids)


class _ListedEntities(_SortedEntities):
    depends_on_role = False

    def __init__(self, ids: np.ndarray) -> None:
        self._ids = ids

    def _all(self, relation: int, side: int) -> np.ndarray:
        return self._ids


class _SeenEntities(_SortedEntities):
    """The entities of a span that some triples have on each side of some relations."""

    depends_on_role = True

    def __init__(self, parts: Iterable[np.ndarray], relations: np.ndarray, span: range) -> None:
        found = [np.empty(0, np.int64)]
        for part in parts:
            triples = part[np.isin(part[:, 1], relations)]
            for side, column in ((TAIL, 2), (HEAD, 0)):
                roles, ids = 2 * triples[:, 1].astype(np.int64) + side, triples[:, column]
                inside = (ids >= span.start) & (ids < span.stop)
                found.append(np.unique((roles << 32 | ids)[inside]))
        pairs = np.unique(np.concatenate(found))
        self._roles, self._ids = pairs >> 32, pairs & 0xFFFFFFFF

    def _all(self, relation: int, side: int) -> np.ndarray:
        role = 2 * int(relation) + side
        start, stop = self._roles.searchsorted([role, role + 1])
        return self._ids[start:stop]
