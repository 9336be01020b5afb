"""Each relation's strongest rules and its best new links, for the largest relations first.

``predict`` takes seconds over one relation's links. The report asks only a few of the queries that
are likeliest to lack an answer, and rates their best answers as ``predict`` would.
"""

from typing import Any

import numpy as np

from dtransx.evidence.reasons import Reason, Triple, strongest_rules
from dtransx.kernels.model import HEAD, TAIL
from dtransx.monitor.labels import display_names
from dtransx.scoring.explain import evidence_columns, rule_texts
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import OPEN
from dtransx.scoring.predict import Predictor

SHOWN = 3  # rules, and links
_WAYS_ROUND = 8  # of one rule with three undirected steps
_LOOKED_AT = 128  # entities with most answers, and as many others
_QUERIES, _ANSWERS, _RATED = 5, 3, 12  # for each side; of each query; of each relation

Rows = dict[int, list[dict[str, Any]]]  # by relation


def _largest(loaded: LoadedRun, most: int) -> list[int]:
    _, rules = loaded.index_and_rules
    return np.argsort(-rules.sizes[::2, 0], kind="stable")[:most].tolist()


def _distinct(
    cases: list[tuple[Triple, Reason]], undirected: set[int]
) -> list[tuple[Triple, Reason]]:
    """Without rules that only turn an undirected fact round: their own, or another rule's."""
    kept: dict[tuple[tuple[int, int], ...], tuple[Triple, Reason]] = {}
    for triple, reason in cases:
        at, steps = triple[0], []
        for head, relation, tail in reason.facts:
            steps.append((relation, 0 if relation in undirected else 1 if head == at else -1))
            at = tail if head == at else head
        if triple[1] in undirected:
            steps = min(steps, [(relation, -way) for relation, way in reversed(steps)])
        if steps != [(triple[1], 0)]:
            kept.setdefault(tuple(steps), (triple, reason))
    return list(kept.values())[:SHOWN]


def rules_of(most: int, loaded: LoadedRun) -> Rows:
    relations, undirected = _largest(loaded, most), set(loaded.graph.undirected.tolist())
    count = SHOWN * (_WAYS_ROUND if undirected else 1)
    candidates = strongest_rules(*loaded.index_and_rules, relations, count)
    strongest = [_distinct(cases, undirected) for cases in candidates]
    texts = iter(rule_texts(loaded.graph, [case for cases in strongest for case in cases]))
    return {
        relation: [
            {"text": next(texts), "confidence": reason.confidence, **reason._asdict()}
            for _, reason in cases
        ]
        for relation, cases in zip(relations, strongest, strict=True)
    }


def _queries(loaded: LoadedRun, relation: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The most promising, as triples with an open place, and their promise."""
    (index, _), evidence = loaded.index_and_rules, loaded.evidence
    assert evidence
    groups = np.flatnonzero(index.roles == 2 * relation + side)
    answers = index.first_edge[groups + 1] - index.first_edge[groups]
    hubs = index.owners(groups[np.argsort(-answers, kind="stable")[:_LOOKED_AT]])
    others = (relation * _LOOKED_AT + np.arange(_LOOKED_AT)) % index.entities
    ids = np.union1d(hubs, others)
    promise = evidence.promise(ids, relation, side)
    best = np.argsort(-promise, kind="stable")[:_QUERIES]
    queries = np.tile([OPEN, relation, OPEN], (len(best), 1))
    queries[:, 0 if side == TAIL else 2] = ids[best]
    return queries, promise[best]


def _best(triples: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """So many of each relation, by relation and the best first; each pair one way round."""
    triples = triples[np.lexsort((-values, triples[:, 1]))]
    pairs = np.column_stack([triples[:, 1], np.sort(triples[:, ::2])])
    triples = triples[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]
    return triples[np.arange(len(triples)) - triples[:, 1].searchsorted(triples[:, 1]) < count]


def _links(predictor: Predictor, relations: list[int]) -> np.ndarray:
    loaded = predictor.loaded
    assert loaded.evidence
    sides = (_queries(loaded, relation, side) for relation in relations for side in (TAIL, HEAD))
    queries, promise = map(np.concatenate, zip(*sides, strict=True))
    answers = list(predictor.answer(queries))
    values = np.concatenate([each.probabilities * promise[each.queries] for each in answers])
    pool = _best(np.concatenate([each.triples for each in answers]), values, _RATED)
    chances = loaded.evidence.probabilities(pool) if len(pool) else np.empty(0)
    return _best(pool[chances > 0], chances[chances > 0], SHOWN)  # 0 for a wrong type


def links_of(most: int, loaded: LoadedRun) -> Rows:
    found: Rows = {relation: [] for relation in _largest(loaded, most)}
    triples = _links(Predictor(loaded, _ANSWERS), list(found))
    columns = {key: each.to_pylist() for key, each in evidence_columns(loaded, triples).items()}
    names = display_names(loaded.graph.entities, triples[:, ::2].ravel())
    columns |= {"head": names[::2], "tail": names[1::2]}
    for at, relation in enumerate(triples[:, 1].tolist()):
        found[relation].append({key: column[at] for key, column in columns.items()})
    return found
