"""The lane form on a GPU: the bodies for a warp, and kernels made from portable functions.

Call ``cuda_check.require_gpu`` before importing this module, so that the user hears what is
missing.
"""

import math
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import config, cuda
from numba.extending import overload

from dtransx.lanes import arithmetic, form
from dtransx.lanes.cache import bind
from dtransx.lanes.cuda_simulator import SimulatedWarp
from dtransx.lanes.form import Real

WARP = 32
_EVERY_LANE = 0xFFFFFFFF
_BLOCK, _MOST_BLOCKS = 128, 2**16
_one_simulation = threading.Lock()  # the simulator takes a second launch for a device call

# Bound anew for each kernel.
ITEM: Any = None
WIDTH = 1


def _on_a_warp(function: Callable[..., Any]) -> Callable[[form.Function], form.Function]:
    def register(body: form.Function) -> form.Function:
        if not config.ENABLE_CUDASIM:
            options = {"forceinline": True}
            overload(function, target="cuda", strict=False, jit_options=options)(lambda *_: body)
        return body

    return register


@_on_a_warp(form.lanes)
def _lanes(count: int) -> range:
    return range(cuda.laneid, count, WARP)


@_on_a_warp(form.lane_sum)
def _lane_sum(value: Real) -> Real:
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(_EVERY_LANE, value, distance)
    return value


@_on_a_warp(form.lane_max)
def _lane_max(value: Real) -> Real:
    for distance in (16, 8, 4, 2, 1):
        value = max(value, cuda.shfl_xor_sync(_EVERY_LANE, value, distance))
    return value


@_on_a_warp(form.lane_sync)
def _lane_sync() -> None:
    cuda.syncwarp(_EVERY_LANE)


@_on_a_warp(arithmetic.exp)
def _exp(x: Real) -> Real:
    return math.exp(x)


def _entry(count: int, args: tuple[Any, ...]) -> None:
    for index in range(cuda.grid(1) // WIDTH, count, cuda.gridsize(1) // WIDTH):
        ITEM(index, *args)


class Kernel:
    """Calls the portable ``item(index, *args)`` for every index below a count, in any order.

    With ``width=WARP`` the lanes of a warp share each call, and ``item`` may use the lane form.
    With ``width=1`` each call has one thread, and it must not. Work that needs scratch space, or
    an order, takes the index as its warp's number and loops over its own share of the samples.
    """

    def __init__(self, item: Callable[..., None], width: int = 1) -> None:
        self._item, self._width = item, width
        self.entry = self._bound(item)
        self._compiled = cuda.jit(self.entry)

    def __call__(self, count: int, *args: Any) -> None:
        """Launch. Arrays among ``args`` must be on the device; tuples may nest."""
        if count == 0:  # an empty grid is an error
            return
        if config.ENABLE_CUDASIM:
            self._simulate(count, args)
            return
        blocks = min(-(-count * self._width // _BLOCK), _MOST_BLOCKS)
        self._compiled[blocks, _BLOCK](count, args)

    def _bound(self, item: Callable[..., None]) -> Callable[..., None]:
        key = f"{self._item.__module__}.{self._item.__qualname__}/{self._width}"
        return bind(_entry, key, ITEM=item, WIDTH=self._width)

    def _simulate(self, count: int, args: tuple[Any, ...]) -> None:
        # As a device function, the item finds the simulator's ``cuda`` in its own module.
        warp = SimulatedWarp(cuda.jit(self._item, device=True), self._width)
        blocks = min(-(-count * self._width // WARP), 2)  # threads are slow to start
        with _one_simulation:
            cuda.jit(self._bound(warp))[blocks, WARP](count, args)
        if warp.errors:
            raise warp.errors[0]


def to_device(value: Any) -> Any:
    """Copy an array to the GPU, or every array in a tuple."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(to_device, value))
    if isinstance(value, np.ndarray):
        return cuda.to_device(np.ascontiguousarray(value))
    return value


# Small launches are part of the work here: the first hop, the top of a prefix sum.
warnings.filterwarnings("ignore", message=r".*Grid size \d+ will likely result in GPU under-util")
