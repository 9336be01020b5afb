"""Keeping a CPU fed: aligned scratch space, and rows fetched before they are needed."""

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dtransx.lanes.form import portable

_LINE = 64


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Float32 zeros whose rows are widened so that each starts on a cache line."""
    line = _LINE // 4
    padded = (*shape[:-1], -(-shape[-1] // line) * line)
    room = np.zeros(prod(padded) + line, np.float32)
    start = -room.ctypes.data % _LINE // 4
    return room[start : start + prod(padded)].reshape(padded)


@intrinsic
def _prefetch(_context: Any, _address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer, i32 = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, i32, i32, i32])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(args[0], pointer), i32(0), i32(3), i32(1)])

    return types.void(types.uintp), emit


@portable
def prefetch_row(table: np.ndarray, row: int, size: int) -> None:
    """Fetch the first ``size`` float32 numbers of a row."""
    start = table.ctypes.data + np.uintp(row * table.strides[0])
    for offset in range(0, size * 4 + _LINE - 1, _LINE):
        _prefetch(start + np.uintp(offset))
