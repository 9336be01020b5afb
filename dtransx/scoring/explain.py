"""Reasons in words, with display names: the best for each prediction, and all for one triple."""

from collections.abc import Iterable, Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np
import pyarrow as pa

from dtransx.errors import InputError
from dtransx.evidence.index import as_queries, both_ways
from dtransx.evidence.reasons import Reason, Triple, all_reasons, best_reasons
from dtransx.kernels.model import HEAD, TAIL
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import ids_of_triples, is_list
from dtransx.store.graph import StoredGraph
from dtransx.store.labels import TEXT, Labels

KNOWN = "known: the model learned this triple"
VECTORS_ONLY = "no rule supports it; only the vectors do"
WRONG_TYPE = "the relation does not link entities of these types"


def _texts(labels: Labels, ids: Iterable[int], named: bool) -> dict[int, str]:
    wanted = list(set(ids))
    texts = labels.take(wanted)
    if named and labels.named:
        texts = [name or label for name, label in zip(labels.display(wanted), texts, strict=True)]
    return dict(zip(wanted, texts, strict=True))


class _Words:
    """For the ids in some triples: their labels, or if ``named`` any display names."""

    def __init__(self, graph: StoredGraph, triples: Sequence[Triple], named: bool = True) -> None:
        ends = (entity for triple in triples for entity in triple[::2])
        self.entities = _texts(graph.entities, ends, named)
        self.relations = _texts(graph.relations, (triple[1] for triple in triples), named)

    def of(self, triple: Triple) -> tuple[str, str, str]:
        return self.entities[triple[0]], self.relations[triple[1]], self.entities[triple[2]]

    def _clause(self, triple: Triple, variables: dict[int, str]) -> str:
        """``variables`` stand in some of its places."""
        return " ".join(variables.get(place, text) for place, text in enumerate(self.of(triple)))

    def listed(self, facts: list[Triple]) -> str:
        return ", and ".join(" ".join(self.of(fact)) for fact in facts)

    def sentence(self, triple: Triple, reason: Reason) -> str:
        """A path leads to the answer, but a shared fact says nothing of it without its rule."""
        text = self.listed(reason.facts)
        if reason.peer is not None:
            text += f", and {self.rule(triple, reason)}"
        return f"{text}; true for {reason.hits:,} of {reason.cases:,} sampled cases"

    def rule(self, triple: Triple, reason: Reason) -> str:
        """With X for the head and Y for the tail, where any entity could stand."""
        ends = {0: "X", 2: "Y"}
        if reason.peer is not None:
            in_triple, in_fact = reason.peer
            ends = {in_triple: ends[in_triple]}
            body = [self._clause(reason.facts[0], {in_fact: ends[in_triple]})]
        else:
            letters, body = {triple[place]: letter for place, letter in ends.items()}, []
            for fact in reason.facts:
                for entity in fact[::2]:
                    letters.setdefault(entity, ascii_uppercase[len(letters) - 2])
                body.append(self._clause(fact, {place: letters[fact[place]] for place in ends}))
        return f"if {' and '.join(body)}, then {self._clause(triple, ends)}"


def rule_texts(graph: StoredGraph, cases: Sequence[tuple[Triple, Reason]]) -> list[str]:
    """Each reason's rule in words, from a triple that it applies to."""
    words = _Words(graph, [each for triple, reason in cases for each in (triple, *reason.facts)])
    return [words.rule(*case) for case in cases]


def evidence_columns(
    loaded: LoadedRun,
    triples: np.ndarray,
    asked: np.ndarray | None = None,
    probabilities: np.ndarray | None = None,
) -> dict[str, pa.Array]:
    """The ``probability`` and ``reason`` of some triples of ids, in a run that has evidence.

    For answers to queries, ``asked`` marks each one's open place. Heads and tails then bring
    their ``probabilities``, and get the best reason from their query's direction.
    """
    evidence, reasons = loaded.evidence, np.full(len(triples), None)
    assert evidence
    index, rules = loaded.index_and_rules
    asked = np.zeros(triples.shape, bool) if asked is None else asked
    chances = np.empty(len(triples)) if probabilities is None else probabilities.copy()
    edges = np.where(asked[:, :1], as_queries(triples, HEAD), as_queries(triples, TAIL))
    is_answer, is_learned = asked[:, 0] | asked[:, 2], index.has(edges)
    if (some := is_answer & ~is_learned).any():
        reasons[some] = np.fromiter(best_reasons(index, rules, edges[some]), object)
    if (some := ~is_answer & ~is_learned).any():
        chances[some] = evidence.probabilities(triples[some])
        reasons[some] = np.fromiter(evidence.reasons(triples[some]), object)
    chances[is_learned] = 1

    rows = triples.tolist()
    cited = (fact for reason in reasons if reason for fact in reason.facts)
    words = _Words(loaded.graph, [*rows, *cited])
    texts = [
        KNOWN if is_known else words.sentence(triple, reason) if reason else VECTORS_ONLY
        for triple, reason, is_known in zip(rows, reasons, is_learned.tolist(), strict=True)
    ]
    if loaded.graph.has_types:  # an answer always fits, but the entity that was given may not
        for at in np.flatnonzero(~is_learned & ~loaded.graph.types.fit_triples(triples)):
            chances[at], texts[at] = 0, WRONG_TYPE
    return {"probability": pa.array(chances), "reason": pa.array(texts, TEXT)}


def _one_way(graph: StoredGraph, triple: Triple, reason: Reason) -> Reason:
    """With each undirected fact turned to lead on from the head, or from the peer."""
    facts, peer, at = [], reason.peer, triple[0]
    if peer:
        at = reason.facts[0][peer[1]]
    for head, relation, tail in reason.facts:
        if is_turned := relation in graph.undirected and head != at:
            head, tail = tail, head
        facts.append((head, relation, tail))
        at = tail if head == at else head
    return reason._replace(facts=facts, peer=(peer[0], 0) if peer and is_turned else peer)


def explain(
    loaded: LoadedRun, head: Any, relation: Any, tail: Any, as_text: bool = False
) -> dict[str, Any]:
    """The columns of a triple's rules, the most confident first.

    Facts are triples of labels, or ``as_text`` words with display names.
    """
    if any(map(is_list, (head, relation, tail))):
        raise InputError("explain takes one head, one relation and one tail, and no list")
    if loaded.manifest.evidence is None:
        raise InputError(
            f"the run in {loaded.run.folder} has no evidence to explain a triple with; "
            "train with evidence: true"
        )
    graph, (index, rules) = loaded.graph, loaded.index_and_rules
    ids = ids_of_triples(graph, [[head], [relation], [tail]])
    triple, reasons = ids[0].tolist(), all_reasons(index, rules, both_ways(ids))
    cited = [triple, *(fact for reason in reasons for fact in reason.facts)]
    words, labels = _Words(graph, cited), _Words(graph, cited, named=False)
    best: dict[str, Reason] = {}  # a rule is found from both ends, and may have several instances
    for reason in reasons:
        key = labels.rule(triple, _one_way(graph, triple, reason))  # display names may repeat
        best.setdefault(key, reason)

    def facts(reason: Reason) -> Any:
        return words.listed(reason.facts) if as_text else list(map(labels.of, reason.facts))

    return {
        "rule": [words.rule(triple, reason) for reason in best.values()],
        "confidence": np.array([reason.confidence for reason in best.values()], float),
        "support": np.array([reason.hits for reason in best.values()], int),
        "facts": list(map(facts, best.values())),
    }
