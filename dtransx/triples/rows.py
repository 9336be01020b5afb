"""Set operations on (n, 3) arrays of ids.

A fourth column holds the bits of each triple's weight, a positive float32. They sort as it does.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int32]


def mix(values: NDArray[Any]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def starts(*columns: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Where each stretch of equal values begins, in sorted columns."""
    first = np.zeros(len(columns[0]), bool)
    first[:1] = True
    for column in columns:
        first[1:] |= column[1:] != column[:-1]
    return first


def _distinct_wide(rows: Rows) -> Rows:
    """Numbers the (head, relation) pairs first, which leaves room for the tail."""
    pairs = rows[:, 0].astype(np.int64) << 32 | rows[:, 1]
    order = np.argsort(pairs)
    pairs = pairs[order]
    first = starts(pairs)
    keys = (np.cumsum(first) - 1) << 32 | rows[:, 2][order]
    del order
    keys.sort()
    keys = keys[starts(keys)]
    pairs, result = pairs[first][keys >> 32], np.empty((len(keys), 3), np.int32)
    result[:, 0], result[:, 1], result[:, 2] = pairs >> 32, pairs, keys  # each keeps 32 bits
    return result


def _distinct_weighted(rows: Rows) -> Rows:
    heads_and_relations = rows[:, 0].astype(np.int64) << 32 | rows[:, 1]
    tails_and_weights = rows[:, 2].astype(np.int64) << 32 | 0x7FFFFFFF - rows[:, 3]
    order = np.lexsort((tails_and_weights, heads_and_relations))
    return rows[order[starts(heads_and_relations[order], rows[order, 2])]]


def distinct(rows: Rows) -> Rows:
    """The rows sorted, without repeats. A triple keeps its highest weight."""
    if not len(rows):
        return rows
    if rows.shape[1] > 3:
        return _distinct_weighted(rows)
    widths = [int(column.max()).bit_length() for column in rows.T]
    if sum(widths) > 63:
        return _distinct_wide(rows)
    # One integer per row sorts an order of magnitude faster than three columns
    keys = np.zeros(len(rows), np.int64)
    for column, width in zip(rows.T, widths, strict=True):
        keys <<= width
        keys |= column
    keys.sort()
    keys = keys[starts(keys)]
    result = np.empty((len(keys), 3), np.int32)
    for index in (2, 1, 0):
        result[:, index] = keys & ((1 << widths[index]) - 1)
        keys >>= widths[index]
    return result


def row_keys(rows: Rows) -> NDArray[np.bytes_]:
    """One value for each row, which sorts as the row does."""
    return rows[:, :3].astype(">i4", order="C").view("S12").ravel()


def _places(rows: Rows, others: Rows) -> NDArray[np.int64]:
    """Where some sorted and distinct rows have those of the others that they have."""
    places = row_keys(rows).searchsorted(row_keys(others)).clip(max=len(rows) - 1)
    return places[(rows[places, :3] == others[:, :3]).all(axis=1)]


def within(rows: Rows, others: Rows) -> Rows:
    """Those of some sorted and distinct rows that are among the others, which are too."""
    return rows[_places(rows, others)] if len(rows) else rows


def with_mirrors(rows: Rows, undirected: NDArray[np.int64]) -> Rows:
    """The rows, and then the mirror images of those that have one of these relations."""
    if not len(undirected):
        return rows
    mirrored = rows[np.isin(rows[:, 1], undirected)]
    mirrored[:, [0, 2]] = mirrored[:, [2, 0]]
    return np.concatenate([rows, mirrored])


def without(rows: Rows, others: Rows) -> Rows:
    """Those of some sorted and distinct rows that are not among the others."""
    if not len(rows) or not len(others):
        return rows
    return np.delete(rows, _places(rows, others), axis=0)


def shared(first: Rows, second: Rows) -> int:
    """How many rows two arrays have in common, neither having repeats."""
    if not len(first) or not len(second):
        return 0
    first = first[np.isin(first[:, 0], second[:, 0])]
    return len(first) + len(second) - len(distinct(np.concatenate([first, second])))
