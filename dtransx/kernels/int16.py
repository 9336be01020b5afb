"""L1 distances in 16 bits, where it is enough to know which side of a threshold they lie on.

For vectors of integers, ``|a - b| = 2 * excess - sum(a) + sum(b)``, where ``excess`` is
``sum(a) - sum(min(a, b))``. That takes two instructions for twice the numbers that floats take
three for, on any CPU with SIMD. The sums may wrap round, since the scale keeps the excess, which is
at most the positive numbers of ``a`` and the negative ones of ``b`` together, below ``2 ** 16``.

By the triangle inequality, rounding changes a distance by at most what it moved the two vectors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from dtransx.kernels.arithmetic import TWO, F, maximum
from dtransx.kernels.comparing import Comparison, mark
from dtransx.kernels.compiling import routine
from dtransx.kernels.distances import L1
from dtransx.kernels.lanes import ZERO, Real, Vector, portable, unaliased
from dtransx.kernels.memory import aligned_zeros, on_stack
from dtransx.kernels.numba_internals import counted_loop, cpu_features, data_pointer
from dtransx.kernels.simd import SIMD_WIDTH, as_simd, greater, lowest_bit, repeat

MOST_NUMBERS = 1024  # in a vector; longer ones are rounded so coarsely that little is decided
LENGTHS = 1e-20, 1e20  # of the longest vector, for which the scale is an ordinary float

_LARGEST = 2**15 - 1
_SLACK = F(2)  # in integers, for the rounding of the floats here, which comes to less than 1
_QUERIES = 4  # at once
_I16, _I32, _I64 = map(ir.IntType, (16, 32, 64))


class Rounded(NamedTuple):
    """Vectors as integers. A word holds two numbers."""

    numbers: np.ndarray
    words: np.ndarray  # the same memory
    sums: np.ndarray
    moves: np.ndarray  # the L1 distance from each vector to its integers

    @classmethod
    def of(cls, count: int, dim: int) -> "Rounded":
        numbers = aligned_zeros((count, dim + dim % 2), np.int16)
        return cls(numbers, numbers.view(np.int32), *np.zeros((2, count), F))


@portable
def _reach(vectors: np.ndarray, dim: int) -> Real:
    """The most that one vector's numbers of one sign add up to."""
    top = ZERO
    for n in range(len(vectors)):
        vector, size, total = vectors[n], ZERO, ZERO
        for i in range(dim):
            size += abs(vector[i])
            total += vector[i]
        top = maximum(top, size + abs(total))
    return top / TWO


@unaliased
def _round(vector: Vector, factor: Real, out: Vector, dim: int) -> tuple[Real, Real]:
    """Returns the sum of the integers, and how far they are from the scaled vector."""
    total, move = ZERO, ZERO
    for i in range(dim):
        scaled = vector[i] * factor
        whole = np.int32(scaled + np.copysign(F(0.5), scaled))
        out[i] = whole
        total += F(whole)
        move += abs(scaled - F(whole))
    return total, move


def _points_at_once() -> int:
    """As many as leave their sums with ``_QUERIES`` queries in the CPU's registers."""
    features = cpu_features()
    return 64 if "avx512bw" in features else 16 if "avx2" in features else 8


def _emit_minima(builder: Any, queries: Any, points: Any, out: Any, words: int, width: int) -> None:
    numbers = ir.VectorType(_I16, 2 * width)

    def address(array: Any, kind: Any, index: Any) -> Any:
        return builder.bitcast(builder.gep(array, [index]), kind.as_pointer())

    with builder.goto_entry_block():
        cells = [builder.alloca(numbers) for _ in range(_QUERIES)]
    for cell in cells:
        builder.store(numbers(None), cell)
    with counted_loop(builder, _I64(words)) as word:
        b = builder.load(address(points, numbers, builder.mul(word, _I64(SIMD_WIDTH))), align=4)
        for query, cell in enumerate(cells):
            two = builder.load(address(queries, _I32, builder.add(word, _I64(query * words))))
            a = builder.bitcast(repeat(builder, two, width), numbers)
            least = builder.select(builder.icmp_signed("<", a, b), a, b)
            builder.store(builder.add(builder.load(cell), least), cell)
    for query, cell in enumerate(cells):
        builder.store(builder.load(cell), address(out, numbers, _I64(query * SIMD_WIDTH)), align=4)


@intrinsic(prefer_literal=True)
def _minima(_context: Any, arrays: Any, words: Any) -> Any:
    """A word for each of ``_QUERIES`` by ``SIMD_WIDTH`` pairs, whose halves add to ``sum(min)``.

    The arrays hold the queries' words, the points' transposed words, and the results.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        queries, *others = (
            data_pointer(context, builder, kind, builder.extract_value(args[0], at))
            for at, kind in enumerate(arrays)
        )
        width = _points_at_once()
        for first in range(0, SIMD_WIDTH, width):
            points, out = (builder.gep(each, [_I64(first)]) for each in others)
            _emit_minima(builder, queries, points, out, words.literal_value, width)

    return types.void(arrays, words), emit


def make_compare_l1(key: str, dim: int) -> Callable[..., None]:
    """``compare(queries, points, bounds, out)``, as ``mark_all`` would from estimates in floats."""
    score, words = unaliased(L1.score), (dim + 1) // 2

    def compare_rounded(
        queries: np.ndarray,
        points: np.ndarray,
        bounds: np.ndarray,
        own: Rounded,
        others: Rounded,
        transposed: np.ndarray,
        out: Comparison,
    ) -> None:
        minima, excess = on_stack(np.int32, _QUERIES, SIMD_WIDTH), on_stack(F, 1, SIMD_WIDTH)[0]
        # Rounding adds at most a half to each number of a sum.
        factor = F(_LARGEST - dim) / maximum(_reach(queries, dim), _reach(points, dim))
        for q in range(len(queries)):
            own.sums[q], own.moves[q] = _round(queries[q], factor, own.numbers[q], dim)
        for word in range(out.above.shape[1]):
            first, farthest = word * SIMD_WIDTH, ZERO
            count = min(len(points) - first, SIMD_WIDTH)
            present = ~np.uint64(0) >> np.uint64(SIMD_WIDTH - count)
            for e in range(count):
                others.sums[e], move = _round(points[first + e], factor, others.numbers[e], dim)
                farthest = maximum(farthest, move)
            for e in range(count):
                for i in range(words):
                    transposed[i, e] = others.words[e, i]
            for q in range(len(queries)):
                if q % _QUERIES == 0:
                    _minima((own.words[q], transposed, minima), words)
                total, halves = own.sums[q], minima[q % _QUERIES]
                for e in range(SIMD_WIDTH):
                    least = halves[e] + (halves[e] >> 16)
                    excess[e] = np.int32((np.int32(total) - least) & 0xFFFF)
                # These are the distances plus the query's total, and so are their bounds.
                far = TWO * as_simd(excess)[0] + as_simd(others.sums)[0]
                low, high = bounds[0, q], bounds[1, q]
                doubt = own.moves[q] + farthest + _SLACK
                above = present & greater(total - high * factor - doubt, far)
                out.above[q, word] = above
                unsure = present & ~(above | greater(far, total - low * factor + doubt))
                while unsure:
                    e = first + lowest_bit(unsure)
                    mark(out, q, e, score(queries[q], points[e], dim), low, high)
                    unsure &= unsure - np.uint64(1)

    compiled = routine(compare_rounded, key)

    def compare(
        queries: np.ndarray, points: np.ndarray, bounds: np.ndarray, out: Comparison
    ) -> None:
        own, others = Rounded.of(len(queries) + _QUERIES - 1, dim), Rounded.of(SIMD_WIDTH, dim)
        transposed = aligned_zeros((words, SIMD_WIDTH), np.int32)
        compiled(queries, points, bounds, own, others, transposed, out)

    return compare
