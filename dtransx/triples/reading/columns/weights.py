"""A column of weights."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.triples.reading.counts import MALFORMED, WEIGHTLESS, RowCounts, escape

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_LIMITS = np.finfo(np.float32)


def as_numbers(cells: pa.Array) -> NDArray[np.float64]:
    """NaN for a cell that is no number."""
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None)
        numbers = numbers.cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def read_weights(cells: pa.Array, lines: NDArray[np.int64], counts: RowCounts) -> np.ndarray:
    """As float32, and 0 for each row that is to be left out."""
    numbers = as_numbers(cells)
    if (is_bad := ~((numbers >= 0) & (numbers <= _LIMITS.max))).any():
        first = int(is_bad.argmax())
        fault = "negative" if numbers[first] < 0 else "not a number"
        fault = "too large" if numbers[first] > 0 else fault
        cell = escape(cells[first].as_py())
        counts.bad(MALFORMED, lines[is_bad], f"the weight '{cell}' is {fault}")
    counts.skip(WEIGHTLESS, lines[numbers == 0])
    return np.where(is_bad | (numbers == 0), 0, numbers.clip(_LIMITS.tiny)).astype(np.float32)
