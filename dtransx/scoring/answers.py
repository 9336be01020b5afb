"""The order of a query's answers under evidence: its best k, and the rank of a given answer.

First come the answers that are learned, if they are asked for. Then comes the shortlist, by
probability, and then all other entities, by the vectors. Leaving out known triples, or limiting the
candidates, only removes answers from that order.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dtransx.evidence.blend import BY_VECTORS, SHORTLIST
from dtransx.evidence.index import distinct_queries, is_among
from dtransx.scoring.evidence import Evidence, as_roles, edge_scores
from dtransx.scoring.known import KnownAnswers, known_answers
from dtransx.scoring.scan import Span
from dtransx.scoring.top_k import TopK, top_entities

_LEARNED, _LISTED, _OTHER = range(3)
_LEARNED_AT_ONCE = 1 << 14


class Answers(NamedTuple):
    """A row for each answer."""

    rows: np.ndarray  # the position of its query
    ids: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray
    tiers: np.ndarray

    def select(self, some: np.ndarray) -> "Answers":
        return Answers(*(column[some] for column in self))

    def in_order(self) -> "Answers":
        keys = self.ids, -self.scores, -self.probabilities, self.tiers, self.rows
        return self.select(np.lexsort(keys))

    def places(self) -> np.ndarray:
        """Of answers in order, each among those of its query, from 0."""
        return np.arange(len(self.rows)) - self.rows.searchsorted(self.rows)


def _join(parts: Iterable[Answers]) -> Answers:
    return Answers(*map(np.concatenate, zip(*parts, strict=True)))


def _of_top(top: TopK, probability: float, tier: int) -> Answers:
    rows, places = np.nonzero(top.ids >= 0)
    constants = np.full(len(rows), float(probability)), np.full(len(rows), tier)
    return Answers(rows, top.ids[rows, places], top.scores[rows, places], *constants)


class _Rated(NamedTuple):
    """The shortlists of some queries."""

    answers: Answers
    ids: np.ndarray  # a row for each query
    least: np.ndarray  # probability
    last_scores: np.ndarray  # of the vectors' candidates


def _rate(evidence: Evidence, queries: np.ndarray) -> _Rated:
    lists = evidence.sources.shortlists(queries)
    probabilities, is_listed = evidence.classifiers.blend.probabilities(lists), lists.ids >= 0
    answers = _of_top(TopK(lists.ids, lists.scores), 0, _LISTED)
    least = probabilities.min(axis=1, where=is_listed, initial=1) * is_listed[:, 0]
    scores = lists.scores[:, :BY_VECTORS].min(1, where=is_listed[:, :BY_VECTORS], initial=np.inf)
    answers = answers._replace(probabilities=probabilities[is_listed])
    return _Rated(answers, lists.ids, least, scores)


def _offered(answers: Answers, roles: np.ndarray, spans: Iterable[Span]) -> Answers:
    """Those that the spans allow, and do not know."""
    is_offered = np.zeros(len(answers.ids), bool)
    for span in spans:
        found = (answers.ids >= span.entities.start) & (answers.ids < span.entities.stop)
        found &= ~is_among(span.known, answers.rows, answers.ids)
        for role in np.unique(roles, axis=0) if span.allowed else ():
            own = found & (roles == role).all(axis=1)[answers.rows]
            found[own] = span.allowed.has(role[0], role[1], answers.ids[own])  # type: ignore[union-attr]
        is_offered |= found
    return answers.select(is_offered)


class Offer(NamedTuple):
    """What may answer. ``spans`` takes given entities, roles, and the splits to leave out."""

    spans: Callable[[np.ndarray, np.ndarray, tuple[str, ...]], Iterable[Span]]
    learned: tuple[str, ...]
    left_out: tuple[str, ...]  # the splits whose triples are not offered
    may_loop: np.ndarray  # by relation


def _learned(evidence: Evidence, queries: np.ndarray, k: int, offer: Offer) -> Answers:
    """The best k by their scores. A hub has too many to score at once."""
    sources, roles, top = evidence.sources, as_roles(queries), TopK.empty(len(queries), k)
    targets, starts, stops = sources.index.answers(queries)
    ends = np.cumsum(stops - starts)
    for first in range(0, ends[-1], _LEARNED_AT_ONCE):
        numbers = np.arange(first, min(first + _LEARNED_AT_ONCE, ends[-1]))
        rows = ends.searchsorted(numbers, "right")
        ids = targets[stops[rows] - ends[rows] + numbers].astype(np.int64)
        scores = edge_scores(sources.embedding, np.column_stack([queries[rows], ids]))
        spans = offer.spans(queries[:, 0], roles, ())
        top.merge(*_offered(Answers(rows, ids, scores, scores, rows), roles, spans)[:3])
    return _of_top(top, 1, _LEARNED)


def _others(
    evidence: Evidence, queries: np.ndarray, k: int, offer: Offer, rated: _Rated, rows: np.ndarray
) -> Answers:
    """For some rows of the queries, at least the best k that are neither learned nor listed."""
    given, roles = queries[rows, 0], as_roles(queries[rows])
    barred = np.where(offer.may_loop[roles[:, 0]], -1, given)
    spans = offer.spans(given, roles, offer.left_out or offer.learned)
    top = top_entities(evidence.sources.embedding, given, roles, k + SHORTLIST, spans, barred)
    for ids, listed in zip(top.ids, rated.ids[rows], strict=True):
        ids[np.isin(ids, listed)] = -1
    found = _of_top(top, 0, _OTHER)
    rows = rows[found.rows]
    shortfall = rated.last_scores[rows] - found.scores
    probabilities = evidence.classifiers.blend.beyond(rated.least[rows], shortfall)
    return found._replace(rows=rows, probabilities=probabilities)


def _best_of_batch(evidence: Evidence, queries: np.ndarray, k: int, offer: Offer) -> Answers:
    rated, roles = _rate(evidence, queries), as_roles(queries)
    parts = [_offered(rated.answers, roles, offer.spans(queries[:, 0], roles, offer.left_out))]
    if not offer.left_out:
        parts.append(_learned(evidence, queries, k, offer))
    counts = sum(np.bincount(part.rows, minlength=len(queries)) for part in parts)
    if len(short := np.flatnonzero(counts < k)):
        parts.append(_others(evidence, queries, k, offer, rated, short))
    found = _join(parts).in_order()
    return found.select(found.places() < k)


def best_answers(evidence: Evidence, queries: np.ndarray, k: int, offer: Offer) -> Answers:
    """For one or more queries that are sorted by role; in order."""
    parts = []
    for some in evidence.sources.batches(len(queries)):
        found = _best_of_batch(evidence, queries[some], k, offer)
        parts.append(found._replace(rows=found.rows + some.start))
    return _join(parts)


def _ranks_of_batch(
    evidence: Evidence,
    queries: np.ndarray,
    known: KnownAnswers,
    asked: Answers,
    by_vectors: np.ndarray,
) -> np.ndarray:
    """``asked`` are the true answers, whose ranks ``by_vectors`` count no barred entity."""
    listed = _rate(evidence, queries).answers.in_order()
    rows, places = listed.rows, listed.places()
    ids = np.full((len(queries), SHORTLIST), -1)
    scores, is_rival = np.zeros(ids.shape, np.float32), np.zeros(ids.shape, bool)
    ids[rows, places], scores[rows, places] = listed.ids, listed.scores
    is_rival[rows, places] = ~is_among(known, rows, listed.ids)

    is_it, is_rival = ids[asked.rows] == asked.ids[:, None], is_rival[asked.rows]
    within = 1 + (is_rival.cumsum(axis=1) * is_it).sum(axis=1)
    # An answer off the shortlist is also passed by those on it that the vectors rank below it.
    passing = np.sign(asked.scores[:, None] - scores[asked.rows]) / 2 + 0.5
    return np.where(is_it.any(axis=1), within, by_vectors + (passing * is_rival).sum(axis=1))


def answer_ranks(
    evidence: Evidence, edges: np.ndarray, by_vectors: np.ndarray, unlearned: Iterable[np.ndarray]
) -> np.ndarray:
    """The filtered rank of each edge's target, from its filtered rank by the vectors alone.

    That rank is within the graph's types, if it has any. The ``unlearned`` triples include those of
    the edges. An answer that is never given ranks last.
    """
    sources = evidence.sources
    queries, rows = distinct_queries(edges)
    known = known_answers(unlearned, queries[:, 0], as_roles(queries))
    ranks = np.empty(len(edges))
    for some in sources.batches(len(queries)):
        own = np.flatnonzero((rows >= some.start) & (rows < some.stop))
        loops = edges[own][:, [0, 1, 0]]
        scored = edge_scores(sources.embedding, np.concatenate([edges[own], loops]))
        scores, loop_scores = scored.reshape(2, -1)
        is_barred = ~sources.is_possible(loops) & sources.has_type(loops)
        is_barred &= ~is_among(known, rows[own], loops[:, 0])
        unbarred = by_vectors[own] - is_barred * (np.sign(loop_scores - scores) / 2 + 0.5)
        asked = Answers(rows[own] - some.start, edges[own, 2], scores, scores, own)
        ranks[own] = _ranks_of_batch(evidence, queries[some], known.select(some), asked, unbarred)
    ranks[~sources.is_possible(edges)] = sources.index.entities
    ranks[sources.index.has(edges)] = 1
    return ranks
