"""Drawing pairs at random and rejecting the known ones: every negative comes from here."""

from typing import NamedTuple

import numpy as np

from dtransx.lanes.cache import kernel
from dtransx.lanes.form import portable
from dtransx.lanes.streams import Bits, below, bits

Id = int | np.integer
DRAW = -1  # in place of a head or tail: draw this end


class Known(NamedTuple):
    """A set of triples. A small Bloom filter spares nearly every draw the search in ``keys``."""

    keys: np.ndarray  # sorted
    bloom: np.ndarray
    relations: int
    tails: int


class Pool(NamedTuple):
    """``size`` rows to draw from, in runs of ``width`` rows; only the last run may be shorter."""

    starts: np.ndarray
    width: int
    size: int


def first_rows(count: int) -> Pool:
    return Pool(np.zeros(1, np.int64), max(count, 1), count)


@portable
def member(pool: Pool, random: Bits) -> np.int64:
    """A uniform draw from a pool that is not empty."""
    index, width = np.uint32(below(random, pool.size)), np.uint32(pool.width)
    return np.int64(pool.starts[index // width]) + np.int64(index % width)


@portable
def triple_key(known: Known, head: Id, relation: Id, tail: Id) -> Bits:
    return (Bits(head) * Bits(known.relations) + Bits(relation)) * Bits(known.tails) + Bits(tail)


@portable
def bloom_place(known: Known, key: Bits) -> tuple[np.int64, Bits]:
    mixed = bits(key, 0)
    mask = (Bits(1) << (mixed & Bits(63))) | (Bits(1) << ((mixed >> Bits(6)) & Bits(63)))
    return below(mixed, len(known.bloom)), mask


@kernel
def _fill(known: Known, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> None:
    for i in range(len(heads)):
        known.keys[i] = triple_key(known, heads[i], relations[i], tails[i])
        word, mask = bloom_place(known, known.keys[i])
        known.bloom[word] |= mask


def bloom_words(triples: int) -> int:
    return triples // 3 + 1


def known_triples(
    heads: np.ndarray, relations: np.ndarray, tails: np.ndarray, counts: tuple[int, int]
) -> Known:
    """Index triples. ``counts`` bounds the relation ids and the tail ids."""
    known = Known(np.empty(len(heads), Bits), np.zeros(bloom_words(len(heads)), Bits), *counts)
    _fill(known, heads, relations, tails)
    known.keys.sort()
    return known


@portable
def contains(known: Known, head: Id, relation: Id, tail: Id) -> bool:
    key = triple_key(known, head, relation, tail)
    word, mask = bloom_place(known, key)
    if known.bloom[word] & mask != mask:
        return False
    low, size = 0, len(known.keys)
    while size > 1:
        half = size >> 1
        low = low + half if known.keys[low + half] <= key else low
        size -= half
    return known.keys[low] == key


@portable
def draw_unknown(
    known: Known, triple: tuple[Id, Id, Id], heads: Pool, tails: Pool, source: Bits, trials: int
) -> tuple[np.int64, np.int64, bool]:
    """Draw the ends of ``triple`` that are ``DRAW`` until it is unknown, at most ``trials`` times.

    Returns the last head and tail, and whether they are unknown.
    """
    head, tail = np.int64(triple[0]), np.int64(triple[2])
    for trial in range(trials):
        if triple[0] == DRAW:
            head = member(heads, bits(source, 2 * trial))
        if triple[2] == DRAW:
            tail = member(tails, bits(source, 2 * trial + 1))
        if not contains(known, head, triple[1], tail):
            return head, tail, True
    return head, tail, False
