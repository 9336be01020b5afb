"""A batch's gradients under the softmax loss and the dot metric, at a fraction of their cost.

The negatives' scores only say where the probability lies, so 8 bits are enough for them. And a
softmax is peaked, so the backward pass takes a sample: a negative with a share ``p`` of the
negatives' probability is kept with chance ``min(1, kept * p)``, and its gradient is divided by that
chance. The expected gradient stays the same.

No size is compiled in, so one routine serves any dimension and number of negatives.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dtransx.kernels import int8
from dtransx.kernels.arithmetic import TINY, F, clear, maximum
from dtransx.kernels.batch import AHEAD, Gradients, make_backward, make_forward, multiply
from dtransx.kernels.corruption import ANSWER, GIVEN, weight_of
from dtransx.kernels.lanes import ONE, ZERO, Real, Vector, length, portable, unaliased
from dtransx.kernels.memory import aligned_zeros, prefetch_row
from dtransx.kernels.pieces import Pieces
from dtransx.kernels.simd import SIMD_WIDTH, as_simd, count_bits, greater, lowest_bit
from dtransx.kernels.training import Hyperparameters

_RUN = 16  # queries whose rows and scores stay in the cache from first step to last
_DRAWS = 4096
_GOLDEN = (5**0.5 - 1) / 2


class Workspace(NamedTuple):
    """One thread's working space, for a run of queries and all the negatives."""

    queries: np.ndarray
    d_query: np.ndarray
    negatives: np.ndarray  # their vectors
    scores: np.ndarray  # by query and negative
    positives: np.ndarray
    odds: np.ndarray  # of each negative against one query's true answer
    draws: np.ndarray  # uniform numbers
    chosen: np.ndarray  # the negatives that one query keeps
    kept: Real
    small_queries: int8.Quantized
    small_negatives: int8.Packed


def workspace(pieces: Pieces, queries: int) -> Workspace:
    dim, count = pieces.model.dim, pieces.negatives
    name, padded = int8.best_instructions(), count + -count % SIMD_WIDTH
    # Queries and negatives come in random order, so their draws need only be spread evenly.
    draws = (np.arange(1, _DRAWS + padded + 1) * _GOLDEN % 1).astype(F)
    return Workspace(
        queries=aligned_zeros((_RUN, dim)),
        d_query=aligned_zeros((dim,)),
        negatives=aligned_zeros((count, dim)),
        scores=aligned_zeros((_RUN, padded if name else count)),
        positives=aligned_zeros((_RUN,)),
        odds=aligned_zeros((padded,)),
        draws=draws,
        chosen=np.zeros(padded + 4, np.uint32),
        kept=F(pieces.kept),
        small_queries=int8.Quantized.of(_RUN, dim),
        small_negatives=int8.Packed.of(count * bool(name), dim, _tile_width(name)),
    )


def _tile_width(name: str | None) -> int:
    return int8.INSTRUCTIONS[name].width if name else 1


@portable
def _rough_exp(x: Real) -> Real:
    """``e**x`` within 4%, and right on average (Schraudolph 1999). It saturates beyond ±60."""
    clipped = maximum(-maximum(-x, F(-60)), F(-60))
    return np.int32(np.int32(clipped * F(2**23 / math.log(2)) + F(2**23 * (127 - 0.0575)))).view(F)


@unaliased
def _write_odds(
    scores: Vector, positive: Real, negatives: Vector, answer: int, odds: Vector
) -> tuple[Real, Real]:
    """Returns their sum, and how many of the negatives are not the answer."""
    total, others = ZERO, np.int32(0)
    for n in range(len(negatives)):
        is_other, value = negatives[n] != answer, _rough_exp(scores[n] - positive)
        odds[n] = value if is_other else ZERO
        total += odds[n]
        others = np.int32(others + is_other)
    return total, F(others)


@portable
def _choose(odds: Vector, draws: Vector, least: Real, chosen: Vector) -> int:
    """List the negatives that are kept: each with chance ``odds / least``."""
    count = 0
    for at in range(len(odds) // SIMD_WIDTH):
        mask = greater(as_simd(odds)[at], as_simd(draws)[at] * least)
        stop = count + count_bits(mask)
        while True:  # a few at a time whatever the mask, since a branch on it would mispredict
            for _ in range(4):
                chosen[np.uint64(count)] = at * SIMD_WIDTH + lowest_bit(mask)
                mask &= mask - np.uint64(1)
                count += 1
            if not mask:
                break
        count = stop
    return count


def _make_scoring(name: str | None) -> tuple[Callable[..., None], Callable[..., None]]:
    """``prepare(own, n)`` for each negative of a batch, and ``score(own, count)`` for each run."""
    if name is None:

        @portable
        def keep_floats(own: Workspace, n: int) -> None:
            pass

        @portable
        def score_floats(own: Workspace, count: int) -> None:
            multiply(own.queries[:count], own.negatives.T, own.scores[:count])

        return keep_floats, score_floats
    multiply_small = int8.make_multiply(name)

    @portable
    def pack(own: Workspace, n: int) -> None:
        int8.pack_row(own.negatives[n], own.small_negatives, n)

    @portable
    def score(own: Workspace, count: int) -> None:
        for b in range(count):
            int8.quantize_query(own.queries[b], own.small_queries, b)
        multiply_small(own.small_queries, count, own.small_negatives, own.scores)

    return pack, score


@unaliased
def _push_apart(
    query: Vector, negative: Vector, slope: Real, d_query: Vector, d_negative: Vector, dim: int
) -> None:
    """In one loop, so that both rows of the negative come from the cache at once."""
    for i in range(dim):
        d_query[i] += slope * negative[i]
        d_negative[i] += slope * query[i]


@portable
def _sample_gradients(
    own: Workspace,
    b: int,
    draws: Vector,
    negatives: Vector,
    sample: Vector,
    entities: Real,
    out: Vector,
) -> tuple[Real, Real]:
    """Write ``own.d_query``, and add to the negatives' gradients in ``out``.

    Returns the softmax loss of query ``b``, and its slope by the true answer's score.
    """
    query, dim = own.queries[b], length(own.d_query)
    answer, weight = sample[ANSWER], weight_of(sample, 0)
    rest, others = _write_odds(own.scores[b], own.positives[b], negatives, answer, own.odds)
    stands_for = entities / max(others, ONE)
    total, least, pushed = ONE + stands_for * rest, rest / own.kept + TINY, ZERO
    per_odds = weight * stands_for / total
    clear(own.d_query, dim)
    for n in own.chosen[: _choose(own.odds, draws, least, own.chosen)]:
        slope = max(own.odds[n], least) * per_odds
        _push_apart(query, own.negatives[n], slope, own.d_query, out[n], dim)
        pushed += slope
    # The rough exponential hides a score that is not finite, which must show in the loss.
    return weight * math.log(total) + ZERO * own.positives[b], -pushed


def make_differentiate(pieces: Pieces) -> Callable[..., float]:
    forward, backward = make_forward(pieces), make_backward(pieces)
    prepare, score = _make_scoring(int8.best_instructions())

    @portable
    def differentiate(
        entities: np.ndarray,
        relations: np.ndarray,
        batch: np.ndarray,
        span: tuple[int, int],
        negatives: np.ndarray,
        hyper: Hyperparameters,
        own: Workspace,
        found: Gradients,
        d_negatives: np.ndarray,
    ) -> float:
        dim, total = length(own.d_query), 0.0
        for n in range(len(negatives)):
            if n + AHEAD < len(negatives):
                prefetch_row(entities, negatives[n + AHEAD], dim)
            source, copy = entities[negatives[n]], own.negatives[n]
            for i in range(dim):
                copy[i] = source[i]
            clear(d_negatives[n], dim)
            prepare(own, n)
        for first in range(span[0], span[1], _RUN):
            samples = batch[first : min(first + _RUN, span[1])]
            for b in range(len(samples)):
                own.positives[b] = forward(entities, relations, samples[b], own.queries[b])
            score(own, len(samples))
            for b in range(len(samples)):
                at, sample = first + b, samples[b]
                gradients = found.given[at], found.answers[at], found.relations[at]
                if at + _RUN < span[1]:
                    prefetch_row(entities, batch[at + _RUN, GIVEN], dim)
                    prefetch_row(entities, batch[at + _RUN, ANSWER], dim)
                draws = own.draws[(at + negatives[0]) % _DRAWS :]
                loss, slope = _sample_gradients(
                    own, b, draws, negatives, sample, hyper.entities, d_negatives
                )
                state = own.queries[b], own.d_query, own.positives[b], slope, ZERO
                penalties = backward(entities, relations, sample, state, gradients, hyper)
                total += loss + penalties[0] + penalties[1] + penalties[2]
        return total

    return differentiate
