"""The best new links of a whole relation, without scoring all pairs of entities.

The queries that are likeliest to lack an answer are asked, from both sides. Their best answers form
a pool of pairs, and a query whose last answer is still in the pool is asked for more. Each pair in
the pool then gets its own probability, which assumes nothing of either query.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from rich.console import Console
from rich.progress import track

from dtransx.errors import InputError
from dtransx.kernels.model import HEAD, TAIL
from dtransx.scoring.known import known_triples
from dtransx.scoring.lookup import OPEN, ids_of, is_list
from dtransx.scoring.predict import Predictions, Predictor, answer_table, are_known

_SCORES = 1 << 29  # of each side's queries, within these limits on their number
_FEWEST_QUERIES, _MOST_QUERIES = 512, 8192
_COVERED = 0.99  # of the missing answers that are expected
_FIRST_ANSWERS, _MORE_ANSWERS = 8, 4  # of a query, and the factor each time that it is asked again
_FEWEST_POOLED, _POOLED_PER_LINK = 8192, 4
_ANSWERS_AT_ONCE, _ENTITIES_AT_ONCE = 1 << 11, 1 << 16
_SAMPLED = 1000  # triples that tell whether a relation is symmetric
_GIVEN_COLUMN = {TAIL: 0, HEAD: 2}


class _Pool(NamedTuple):
    """Distinct triples, the most valuable first."""

    triples: np.ndarray
    values: np.ndarray

    def join(self, triples: np.ndarray, values: np.ndarray, most: int) -> "_Pool":
        triples, values = np.vstack([self.triples, triples]), np.r_[self.values, values]
        order = np.lexsort((triples[:, 2], triples[:, 0], -values))
        kept = order[_firsts(triples[order][:, ::2])[:most]]
        return _Pool(triples[kept], values[kept])


def _firsts(pairs: np.ndarray) -> np.ndarray:
    """The positions at which each distinct pair first occurs, in order."""
    return np.sort(np.unique(pairs[:, 0] << 32 | pairs[:, 1], return_index=True)[1])


def _triples_of(predictor: Predictor, relation: int) -> Iterator[np.ndarray]:
    for part in known_triples(predictor.graph, *predictor.graph.learned):
        yield part[part[:, 1] == relation].astype(np.int64)


def _promise(predictor: Predictor, relation: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The entities that may be given, and how likely each is to lack an answer on this side."""
    counts, candidates = np.zeros(len(predictor.graph.entities), np.int32), predictor.candidates
    for triples in _triples_of(predictor, relation):
        np.add.at(counts, triples[:, _GIVEN_COLUMN[side]], np.int32(1))
    evidence = predictor.loaded.evidence
    if candidates.only_seen or not (evidence or candidates.fixed):
        ids = np.flatnonzero(counts)
    elif candidates.fixed:
        ids = candidates.fixed.ids(relation, 1 - side, range(len(counts)))
    else:
        ids = np.arange(len(counts), dtype=np.int32)
    if not evidence:  # those with many answers tend to have more
        return ids, counts[ids] + 1.0
    parts = np.array_split(ids, len(ids) // _ENTITIES_AT_ONCE + 1)
    return ids, np.concatenate([evidence.promise(part, relation, side) for part in parts])


def _queries(predictor: Predictor, relation: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The most promising, as triples with an open place, and their promise."""
    ids, promise = _promise(predictor, relation, side)
    order = np.argsort(-promise, kind="stable")
    covering = np.cumsum(promise[order]).searchsorted(_COVERED * promise.sum()) + 1
    affordable = min(_SCORES // len(predictor.graph.entities), _MOST_QUERIES)
    order = order[: max(min(covering, affordable), _FEWEST_QUERIES) + predictor.k]
    queries = np.tile([OPEN, relation, OPEN], (len(order), 1))
    queries[:, _GIVEN_COLUMN[side]] = ids[order]
    return queries, promise[order]


def _with_progress(steps: range, description: str) -> Iterator[int]:
    console = Console(stderr=True)
    is_hidden = not console.file.isatty()
    yield from track(steps, description, console=console, transient=True, disable=is_hidden)


def _gather(predictor: Predictor, relation: int, size: int) -> np.ndarray:
    """A pool of that many triples, or of all that the queries have."""
    sides = (_queries(predictor, relation, side) for side in (TAIL, HEAD))
    queries, promise = map(np.concatenate, zip(*sides, strict=True))
    pool, width = _Pool(np.empty((0, 3), np.int64), np.empty(0)), _FIRST_ANSWERS
    may_loop = predictor.loaded.has_loops[relation]
    while len(queries):
        asking, last_values = predictor.with_k(width), np.full(len(queries), -np.inf)
        step = max(_ANSWERS_AT_ONCE // width, 1)
        for start in _with_progress(range(0, len(queries), step), f"finding {width} answers each"):
            for found in asking.answer(queries[start : start + step]):
                rows, is_last = start + found.queries, found.ranks == width
                values = found.scores
                if predictor.loaded.evidence:
                    values = found.probabilities * promise[rows]
                last_values[rows[is_last]] = values[is_last]
                # A list of candidates offers loops, and here it cannot help naming both ends.
                is_link = may_loop | (found.triples[:, 0] != found.triples[:, 2])
                pool = pool.join(found.triples[is_link], values[is_link], size)
        has_more = last_values > (pool.values[-1] if len(pool.values) == size else -np.inf)
        queries, promise, width = queries[has_more], promise[has_more], width * _MORE_ANSWERS
    return pool.triples


def _is_symmetric(predictor: Predictor, relation: int) -> bool:
    """Whether most of its triples are also learned the other way round."""
    sample = np.vstack([part[:_SAMPLED] for part in _triples_of(predictor, relation)])[:_SAMPLED]
    mirrored = are_known(predictor.loaded, sample[:, ::-1], *predictor.graph.learned)
    return 2 * int(mirrored.sum()) > len(sample)


def best_links(predictor: Predictor, relation: Any) -> pa.Table:
    """Ordered by probability, or by score in a run without evidence."""
    if is_list(relation):
        raise InputError("a whole relation's links are found for one relation at a time")
    (wanted,) = ids_of(predictor.graph.relations, [relation], "relation").tolist()
    loaded, size = predictor.loaded, max(_POOLED_PER_LINK * predictor.k, _FEWEST_POOLED)
    triples = _gather(predictor, wanted, size)
    triples = triples[np.lexsort(triples.T[::-1])]
    scores, chances = loaded.embedding.score(triples), np.zeros(len(triples))
    if loaded.evidence:
        for start in _with_progress(range(0, len(triples), _ANSWERS_AT_ONCE), "rating the pairs"):
            some = slice(start, start + _ANSWERS_AT_ONCE)
            chances[some] = loaded.evidence.probabilities(triples[some])
    best = np.lexsort((-scores, -chances))
    if _is_symmetric(predictor, wanted):
        best = best[_firsts(np.sort(triples[best][:, ::2]))]
    best = best[: predictor.k]
    ranks = np.arange(1, len(best) + 1)
    return answer_table(
        predictor, Predictions(ranks, triples[best], scores[best], ranks, chances[best])
    )
