"""From triples to training samples: an order, a side to corrupt, and negatives."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dtransx.kernels.arithmetic import F
from dtransx.kernels.compiling import kernel, routine
from dtransx.kernels.lanes import ONE, Real, portable
from dtransx.kernels.memory import on_stack, prefetch_item
from dtransx.kernels.model import HEAD, TAIL
from dtransx.kernels.rejection import (
    DRAW,
    Id,
    Known,
    Pool,
    bloom_place,
    contains,
    draw_unknown,
    may_contain,
    member,
    row_at,
    triple_key,
)
from dtransx.kernels.streams import Bits, below, bits, fraction

# A sample is a row of integers: the entity that a query starts from, the relation, the side that
# it asks for and the true answer. Negatives of its own may follow. In a graph with weights, a
# triple and its sample have one more number at their end: the bits of the weight, a float32.
GIVEN, RELATION, SIDE, ANSWER, FIRST_NEGATIVE = range(5)
_IDS = 3  # of a triple

FAILED = -1  # in place of a negative, when every trial drew a known triple
TRIALS = 16
_AT_ONCE = 64  # samples


@kernel
def shuffled(count: int, source: Bits) -> np.ndarray:
    """A uniform random order of ``range(count)``."""
    order = np.empty(count, np.uint32)
    for i in range(count):
        j = below(bits(source, i), i + 1)
        order[i] = order[j]
        order[j] = i
    return order


@portable
def weight_columns(triples: np.ndarray) -> int:
    return triples.shape[1] - _IDS


@portable
def copy_weight(sample: np.ndarray, triple: np.ndarray) -> None:
    if len(triple) > _IDS:
        sample[len(sample) - 1] = triple[_IDS]


@portable
def weight_of(sample: np.ndarray, negatives: int) -> Real:
    """The factor on the loss of a sample that has so many negatives of its own."""
    if len(sample) > FIRST_NEGATIVE + negatives:
        return np.int32(sample[FIRST_NEGATIVE + negatives]).view(F)
    return ONE


@portable
def write_query(sample: np.ndarray, head: int, relation: int, tail: int, side: Id) -> None:
    """Fill the first columns of a sample, so that it asks for one ``side`` of a triple."""
    swap = (tail - head) * side  # the side is random, so a branch on it would mispredict
    sample[GIVEN] = head + swap
    sample[RELATION] = relation
    sample[SIDE] = side
    sample[ANSWER] = tail - swap


@portable
def write_random_query(
    sample: np.ndarray, triple: np.ndarray, head_shares: np.ndarray, random: Bits
) -> None:
    """``head_shares`` is each relation's chance of asking for the head."""
    side = HEAD * (fraction(random) < head_shares[np.uint32(triple[1])])
    write_query(sample, triple[0], triple[1], triple[2], side)


@portable
def _triple(sample: np.ndarray, answer: int) -> tuple[Id, Id, Id]:
    given = np.int64(sample[GIVEN])
    swap = (answer - given) * sample[SIDE]
    return given + swap, np.int64(sample[RELATION]), answer - swap


@portable
def reject(
    sample: np.ndarray, at: int, known: Known, pool: Pool, source: Bits, number: int
) -> None:
    """Draw the negative ``sample[at]`` again if it makes a known triple."""
    head, relation, tail = _triple(sample, sample[at])
    if contains(known, head, relation, tail):
        wanted, again = _triple(sample, DRAW), bits(~source, number)
        head, tail, found = draw_unknown(known, wanted, pool, pool, again, TRIALS)
        sample[at] = (tail if sample[SIDE] == TAIL else head) if found else FAILED


@routine
def corrupt(
    triples: np.ndarray,
    chosen: np.ndarray,
    head_shares: np.ndarray,
    known: Known,
    pool: Pool,
    source: Bits,
    samples: np.ndarray,
) -> None:
    """Write a sample for each chosen triple.

    Short loops over a few samples, kept by column, become vector code where one long loop does
    not. They also leave time to fetch what is looked up next.
    """
    width = samples.shape[1] - weight_columns(triples)
    for s in range(len(chosen) * weight_columns(triples)):
        copy_weight(samples[s], triples[chosen[s]])
    picked, queries = on_stack(np.int32, 3, _AT_ONCE), on_stack(np.int32, FIRST_NEGATIVE, _AT_ONCE)
    drawn, places = on_stack(np.int64, 1, _AT_ONCE)[0], on_stack(Bits, 2, _AT_ONCE)
    for first in range(0, len(chosen), _AT_ONCE):
        own, out, later = chosen[first:], samples[first:], chosen[first + _AT_ONCE :]
        count = min(len(own), _AT_ONCE)
        for s in range(count):
            for column in range(3):
                picked[column, s] = triples[own[s], column]
        for s in range(min(len(later), _AT_ONCE)):
            prefetch_item(triples, later[s])
        for s in range(count):
            random = bits(source, (first + s) * width)
            write_random_query(queries[:, s], picked[:, s], head_shares, random)
        for s in range(count):
            for column in range(FIRST_NEGATIVE):
                out[s, column] = queries[column, s]
        for at in range(FIRST_NEGATIVE, width):
            for s in range(count):
                drawn[s] = below(bits(source, (first + s) * width + at), pool.size)
            for s in range(count):
                drawn[s] = row_at(pool, drawn[s])
            for s in range(count):
                head, relation, tail = _triple(queries[:, s], drawn[s])
                key = triple_key(known, head, relation, tail)
                places[0, s], places[1, s] = bloom_place(known, key)
            for s in range(count):
                prefetch_item(known.bloom, np.int64(places[0, s]))
                out[s, np.uint64(at)] = drawn[s]
            for s in range(count):
                if may_contain(known, places[0, s], places[1, s]):
                    reject(out[s], at, known, pool, source, (first + s) * width + at)


@kernel
def _batch(
    triples: np.ndarray, chosen: np.ndarray, pool: Pool, negatives: int, source: Bits, number: int
) -> tuple[np.ndarray, np.ndarray]:
    samples = np.empty((len(chosen), FIRST_NEGATIVE + weight_columns(triples)), np.int32)
    shared = np.empty(negatives, np.int32)
    for s in range(len(chosen)):
        triple = triples[chosen[s] >> 1]
        write_query(samples[s], triple[0], triple[1], triple[2], np.int64(chosen[s] & 1))
        copy_weight(samples[s], triple)
    for n in range(negatives):
        shared[n] = member(pool, bits(bits(source, number), n))
    return samples, shared


def spread_batches(counts: Sequence[int], size: int) -> list[tuple[int, int, int]]:
    """Each pool's count of queries, cut into equal batches of at most ``size``.

    Returns each batch's pool, first query and stop, with the pools spread evenly among each other.
    """
    batches = []
    for pool, queries in enumerate(counts):
        count = -(-queries // size)
        for at in range(count):
            span = at * queries // count, (at + 1) * queries // count
            batches.append(((at + 0.5) / count, pool, *span))
    return [batch[1:] for batch in sorted(batches)]


def shared_batches(
    triples: np.ndarray,
    pools: Sequence[Pool],
    pool_of_row: np.ndarray,
    sizes: tuple[int, int],
    sources: tuple[Bits, Bits],
    shuffle: Callable[[int, Bits], np.ndarray] = shuffled,
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Both sides of every triple, as (samples, negatives, share of the batches done).

    ``sizes`` are those of a batch and of its negatives, which come from the pool of its answers.
    """
    order = shuffle(2 * len(triples), sources[0])
    pool_of_query = pool_of_row[triples[:, 2::-2]].ravel()[order]  # TAIL is 0, and HEAD 1
    queries = [order[pool_of_query == pool] for pool in range(len(pools))]
    batches = spread_batches([len(own) for own in queries], sizes[0])
    for at, (pool, first, stop) in enumerate(batches):
        chosen = queries[pool][first:stop]
        samples, shared = _batch(triples, chosen, pools[pool], sizes[1], sources[1], at)
        yield samples, shared, at / len(batches)
