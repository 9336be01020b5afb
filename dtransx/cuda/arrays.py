"""Arrays in a GPU's memory. They are CuPy's, which is imported only when one is made.

Outside kernels, code may slice, reshape, copy and sort them, and does all else through this module.
CuPy and Numba both work in order on the default stream, so only ``download`` waits.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dtransx.errors import OutOfMemoryError

Array = Any


def _cupy() -> Any:
    import cupy

    return cupy


@contextmanager
def enough_memory() -> Iterator[None]:
    """CuPy's own error would reach the client as a traceback, and only if CuPy is there too."""
    try:
        yield
    except MemoryError as error:
        if not type(error).__module__.startswith("cupy"):
            raise
        raise OutOfMemoryError.of_gpu(error) from None


def each_array(change: Callable[[Any], Any], value: Any) -> Any:
    """``value`` with its arrays changed, however they are nested in tuples."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([each_array(change, part) for part in value])
    return change(value) if getattr(value, "ndim", 0) else value


def empty(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    return _cupy().empty(shape, dtype)


def zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    array = empty(shape, dtype)
    array.fill(0)
    return array


def _upload(array: np.ndarray) -> Array:
    copy = empty(array.shape, array.dtype)
    copy.set(np.ascontiguousarray(array))  # cupy.array would keep a pinned buffer of this size
    return copy


def upload(value: Any) -> Any:
    """Copy a host array to the GPU, or every array in a tuple."""
    return each_array(_upload, value)


def download(array: Array, out: np.ndarray | None = None) -> np.ndarray:
    return array.get(out=np.empty(array.shape, array.dtype) if out is None else out)


def take(rows: Array, ids: np.ndarray) -> Array:
    """A copy of some rows, chosen on the host."""
    return rows[upload(ids)]


def put(rows: Array, ids: np.ndarray, values: Array) -> None:
    rows[upload(ids)] = values


def matmul(a: Array, b: Array, out: Array) -> None:
    """By cuBLAS; of two matrices, or of two stacks of them."""
    _cupy().matmul(a, b, out=out)


def memories() -> list[int]:
    """The bytes of each visible GPU. Asking opens none of them."""
    runtime = _cupy().cuda.runtime
    found = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return [properties["totalGlobalMem"] for properties in found]
