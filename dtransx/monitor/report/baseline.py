"""The frequency baseline: whatever is asked, answer with what training saw most in that role."""

import numpy as np

from dtransx.evaluation.known import known_answers, known_triples
from dtransx.models.base import HEAD, TAIL
from dtransx.monitor.report.counts import count_roles, role_of
from dtransx.store.graph import StoredGraph

_COUNTS_PER_TASK, _TRIPLES_PER_TASK = 2_000_000, 65_536


def portions(graph: StoredGraph, triples: np.ndarray) -> list[np.ndarray]:
    """Positions in ``triples``, cut by relation so that no task holds too many counts."""
    order = np.argsort(triples[:, 1], kind="stable")
    relations = triples[order, 1]
    counts = graph.relation_counts[relations, 1:].sum(axis=1) * (np.diff(relations, prepend=-1) > 0)
    task = np.cumsum(counts) // _COUNTS_PER_TASK + np.arange(len(order)) // _TRIPLES_PER_TASK
    return np.split(order, np.flatnonzero(np.diff(task)) + 1) if len(order) else []


def _ahead(sets: np.ndarray, counts: np.ndarray, asked: np.ndarray, own: np.ndarray) -> np.ndarray:
    """How many counts of each asked set are above one's own. An equal count is half of one."""
    keys, mine = np.sort(sets << 32 | counts), asked << 32 | own
    end = keys.searchsorted((asked + 1) << 32)
    return end - (keys.searchsorted(mine, "left") + keys.searchsorted(mine, "right")) / 2


def frequency_ranks(graph: StoredGraph, triples: np.ndarray) -> np.ndarray:
    """Filtered ranks of a split's triples, by triple and side. Ties take the mean rank."""
    relations, sides = np.repeat(triples[:, 1], 2), np.tile([TAIL, HEAD], len(triples))
    given, answers = triples[:, ::2].ravel(), triples[:, ::-2].ravel()
    keys, counts = count_roles(graph, lambda each, _: np.isin(each, relations, kind="table"))

    def count_of(roles: np.ndarray, entities: np.ndarray) -> np.ndarray:
        wanted = roles << 32 | entities
        at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        return np.where(keys[at] == wanted, counts[at], 0)

    roles = role_of(relations, sides)
    own = count_of(roles, answers)
    holders = keys.searchsorted((roles + 1) << 32) - keys.searchsorted(roles << 32)
    everyone = _ahead(keys >> 32, counts, roles, own)
    everyone += (own == 0) * (len(graph.entities) - holders) / 2

    # Take away the known answers. The true one is among them, and so no longer ties with itself.
    known = known_answers(known_triples(graph), given, np.column_stack([relations, sides]))
    starts, query = np.unique(known.starts, return_index=True)
    owner = np.repeat(query, known.stops[query] - starts)
    excused = _ahead(known.starts[owner], count_of(roles[owner], known.ids), known.starts, own)
    return (1 + everyone - excused).reshape(-1, 2)
