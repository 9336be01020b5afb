"""Training samples drawn on a GPU, one for each thread, by the rules that the CPU follows."""

from typing import NamedTuple

import numpy as np

from dtransx.cuda import arrays as cuda_arrays
from dtransx.cuda.arrays import Array
from dtransx.cuda.launch import Kernel
from dtransx.cuda.memory import set_bits
from dtransx.kernels.corruption import (
    FAILED,
    FIRST_NEGATIVE,
    copy_weight,
    reject,
    spread_batches,
    weight_columns,
    write_query,
    write_random_query,
)
from dtransx.kernels.lanes import portable
from dtransx.kernels.rejection import Known, Pool, bloom_place, bloom_words, member, triple_key
from dtransx.kernels.streams import Bits, bits

_ROUNDS = 4


@portable
def permuted(index: int, count: int, source: Bits) -> np.int64:
    """Where a random order of ``range(count)`` takes ``index``, with no table and no turns to take.

    A Feistel network permutes the numbers below a power of 4; those too large go through it again.
    """
    half = Bits(2)
    while Bits(1) << (half + half) < Bits(count):
        half += Bits(1)
    mask, value = (Bits(1) << half) - Bits(1), Bits(index)
    while True:
        left, right = value >> half, value & mask
        for turn in range(_ROUNDS):
            left, right = right, left ^ (bits(source, right * Bits(_ROUNDS) + Bits(turn)) & mask)
        value = (left << half) | right
        if value < Bits(count):
            return np.int64(value)


@Kernel
@portable
def _index(i: int, known: Known, triples: Array) -> None:
    key = triple_key(known, triples[i, 0], triples[i, 1], triples[i, 2])
    word, mask = bloom_place(known, key)
    known.keys[i] = key
    set_bits(known.bloom, word, mask)


def known_on_device(triples: Array, counts: tuple[int, int]) -> Known:
    """As ``known_triples``, for triples that are distinct."""
    keys = cuda_arrays.empty((len(triples),), Bits)
    known = Known(keys, cuda_arrays.zeros((bloom_words(len(triples)),), Bits), *counts)
    _index(len(triples), known, triples)
    keys.sort()
    return known


class SampleInputs(NamedTuple):
    """What ``corrupt`` takes, on the device."""

    triples: Array
    head_shares: Array
    known: Known
    pool: Pool


@Kernel
@portable
def _corrupt(i: int, own: SampleInputs, first: int, sources: tuple[Bits, Bits], out: Array) -> None:
    sample, width, source = out[i], out.shape[1] - weight_columns(own.triples), sources[1]
    triple = own.triples[permuted(first + i, len(own.triples), sources[0])]
    write_random_query(sample, triple, own.head_shares, bits(source, (first + i) * width))
    copy_weight(sample, triple)
    for at in range(FIRST_NEGATIVE, width):
        number = (first + i) * width + at
        sample[at] = member(own.pool, bits(source, number))
        reject(sample, at, own.known, own.pool, source, number)


def draw_samples(
    own: SampleInputs, span: range, negatives: int, sources: tuple[Bits, Bits]
) -> Array:
    """A span of an epoch's samples. ``sources`` decide their order and their negatives."""
    width = FIRST_NEGATIVE + negatives + weight_columns(own.triples)
    samples = cuda_arrays.empty((len(span), width), np.int32)
    _corrupt(len(span), own, span.start, sources, samples)
    return samples


class BatchInputs(NamedTuple):
    """Both sides of every triple, cut into batches as by ``shared_batches``, on the device."""

    triples: Array
    queries: Array  # as 2 * triple + side, by the pool of their answers
    plan: Array  # by batch: its pool, the pool's span of the queries, and its own span of that
    pools: tuple[Pool, Pool]

    @classmethod
    def of(
        cls, triples: np.ndarray, pools: list[Pool], pool_of_row: np.ndarray, size: int
    ) -> "BatchInputs":
        pool_of_query = pool_of_row[triples[:, 2::-2]].ravel()
        counts = np.bincount(pool_of_query, minlength=len(pools))
        batches = np.array(spread_batches(counts.tolist(), size), np.int64)
        pool, starts = batches[:, 0], np.cumsum(counts) - counts
        plan = np.column_stack([pool, starts[pool], counts[pool], batches[:, 1:]])
        queries = np.argsort(pool_of_query, kind="stable").astype(np.uint32)
        return cuda_arrays.upload(cls(triples, queries, plan, (pools[0], pools[-1])))


@Kernel
@portable
def _fill_batch(
    i: int, own: BatchInputs, first: int, sources: tuple[Bits, Bits], samples: Array, shared: Array
) -> None:
    size, negatives = samples.shape[1], shared.shape[1]
    batch, at = i // (size + negatives), i % (size + negatives)
    plan, is_planned = (
        own.plan[min(first + batch, len(own.plan) - 1)],
        first + batch < len(own.plan),
    )
    if at >= size:
        random = bits(bits(sources[1], first + batch), at - size)
        shared[batch, at - size] = member(own.pools[plan[0]], random) if is_planned else FAILED
    elif is_planned and plan[3] + at < plan[4]:
        query = np.int64(own.queries[plan[1] + permuted(plan[3] + at, plan[2], sources[0])])
        triple = own.triples[query >> 1]
        write_query(samples[batch, at], triple[0], triple[1], triple[2], query & 1)
        copy_weight(samples[batch, at], triple)
    else:
        for column in range(FIRST_NEGATIVE):
            samples[batch, at, column] = FAILED


def draw_batches(
    own: BatchInputs, span: range, sizes: tuple[int, int], sources: tuple[Bits, Bits]
) -> tuple[Array, Array]:
    """A span of an epoch's batches, as samples and negatives of the given ``sizes``.

    ``FAILED`` fills up a short batch, and the batches past the end of the plan.
    """
    width = FIRST_NEGATIVE + weight_columns(own.triples)
    samples = cuda_arrays.empty((len(span), sizes[0], width), np.int32)
    shared = cuda_arrays.empty((len(span), sizes[1]), np.int32)
    _fill_batch(len(span) * sum(sizes), own, span.start, sources, samples, shared)
    return samples, shared
