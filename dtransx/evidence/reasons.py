"""The rules that support an answer, each with the facts of the graph that make it apply."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from dtransx.evidence.index import GraphIndex, as_triple
from dtransx.evidence.matches import (
    CANDIDATE_PEERS,
    CASES,
    FAMILY,
    GIVEN_PEERS,
    HITS,
    MOST_CANDIDATES,
    PATH,
    PATH_BACK,
    PLACE,
    VIA,
    Workspace,
    look_up_rules,
    match,
)
from dtransx.evidence.paths import walk
from dtransx.evidence.rules import FEWEST_HITS, Rules, confidence
from dtransx.kernels.model import HEAD

Triple = tuple[int, int, int]

_PER_STEP = 0.85  # a longer rule is harder to follow, and more often confident by chance
_PEER_STEPS = 2  # to the shared fact, and on to the peers
_WALKS = 24  # from the entities that have a relation, to find its strongest rules


def _merit(hits: Any, cases: Any, steps: Any) -> Any:
    return confidence(hits, cases) * _PER_STEP**steps


class Reason(NamedTuple):
    hits: int
    cases: int
    facts: list[Triple]  # a path from the head to the tail, or one fact that peers share
    peer: tuple[int, int] | None  # where a peer would stand: in the triple, and in that fact

    @property
    def confidence(self) -> float:
        return float(confidence(self.hits, self.cases))

    @property
    def merit(self) -> float:
        """As the one reason that an answer is given with."""
        steps = len(self.facts) if self.peer is None else _PEER_STEPS
        return float(_merit(self.hits, self.cases, steps))


def _reason(found: list[int], candidate: int, is_for_head: bool, work: Workspace) -> Reason:
    _, family, hits, cases, via, role, target = found
    if family in (GIVEN_PEERS, CANDIDATE_PEERS):
        is_given = family == GIVEN_PEERS
        fact = as_triple(int(work.paths.ends[0]) if is_given else candidate, role, target)
        return Reason(hits, cases, [fact], (2 * (is_given == is_for_head), 2 * (role & 1)))
    edges = work.paths.edges(via) + [(candidate, role, target)] * (family == PATH_BACK)
    return Reason(
        hits, cases, [as_triple(*edge) for edge in edges[:: -1 if is_for_head else 1]], None
    )


def _supported(
    index: GraphIndex, rules: Rules, edges: np.ndarray, work: Workspace
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Query by query: some positions in ``edges``, their places, and the matches, best first."""
    order = np.lexsort(edges.T[::-1])
    for (given, role), own in groupby(order.tolist(), lambda at: edges[at, :2].tolist()):
        kinds, positions = walk(index, given, work.paths), np.array(list(own))
        look_up_rules(rules, role, kinds, work)
        for first in range(0, len(positions), MOST_CANDIDATES):
            some = positions[first : first + MOST_CANDIDATES]
            candidates, places = np.unique(edges[some, 2], return_inverse=True)
            found = work.matches[: match(index, rules, role, candidates, kinds, work)]
            found = found[found[:, HITS] >= FEWEST_HITS]
            family, steps = found[:, FAMILY], work.paths.lengths[work.paths.kinds[found[:, VIA]]]
            steps = np.select(
                [family == PATH, family == PATH_BACK], [steps, steps + 1], _PEER_STEPS
            )
            best = np.argsort(-_merit(found[:, HITS], found[:, CASES], steps), kind="stable")
            yield some, places, found[best]


def best_reasons(index: GraphIndex, rules: Rules, edges: np.ndarray) -> list[Reason | None]:
    """For rows of (given entity, role, answer), the rule of most merit if there is one."""
    reasons: list[Reason | None] = [None] * len(edges)
    work = Workspace.empty(index, rules)
    for positions, places, found in _supported(index, rules, edges, work):
        supported, firsts = np.unique(found[:, PLACE], return_index=True)
        best = dict(zip(supported.tolist(), found[firsts].tolist(), strict=True))
        for at, place in zip(positions.tolist(), places.tolist(), strict=True):
            if place in best:
                _, role, answer = edges[at].tolist()
                reasons[at] = _reason(best[place], answer, role & 1, work)
    return reasons


def all_reasons(index: GraphIndex, rules: Rules, edges: np.ndarray) -> list[Reason]:
    """Those of all these rows together, the most confident first."""
    reasons, work = [], Workspace.empty(index, rules)
    for (at,), _, found in _supported(index, rules, edges, work):
        _, role, answer = edges[at].tolist()
        reasons += [_reason(each, answer, role & 1, work) for each in found.tolist()]
    return sorted(reasons, key=lambda reason: -reason.confidence)


def strongest_rules(
    index: GraphIndex, rules: Rules, relations: Iterable[int], count: int
) -> Iterator[list[tuple[Triple, Reason]]]:
    """For each relation, the path rules of most merit, each with a triple that it applies to.

    A rule is stored as a hash of its steps, so it is found by walking from some of the entities
    that have the relation. They are of the side with fewer answers each, as in AMIE.
    """
    work, table = Workspace.empty(index, rules), rules.paths
    for relation in relations:
        side = int(rules.sizes[2 * relation : 2 * relation + 2, 1].argmax())
        role, is_for_head = 2 * relation + side, side == HEAD
        found: dict[int, tuple[Triple, Reason]] = {}
        merits: dict[int, float] = {}
        for given in index.owners(np.flatnonzero(index.roles == role)[:_WALKS]).tolist():
            look_up_rules(rules, role, walked := walk(index, given, work.paths), work)
            kinds = np.flatnonzero(work.rules[:walked] >= 0)
            rows = work.rules[kinds]
            merit = _merit(table.hits[rows], table.cases[rows], work.paths.lengths[kinds])
            for at in np.argsort(-merit, kind="stable")[:count].tolist():
                if (row := int(rows[at])) not in found:
                    path = int(work.paths.first[kinds[at]])
                    end, counts = int(work.paths.ends[path]), (table.hits[row], table.cases[row])
                    reason = _reason(
                        [0, PATH, *map(int, counts), path, -1, -1], end, is_for_head, work
                    )
                    found[row], merits[row] = (as_triple(given, role, end), reason), merit[at]
        yield [found[row] for row in sorted(found, key=lambda row: -merits[row])[:count]]
