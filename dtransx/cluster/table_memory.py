"""Memory for tables, reused from one task to the next.

Tasks copy the rows that they train or merge. Into pages that are new to the process, a copy took
up to 18 times as long on a virtual machine, and malloc keeps no block as large as a table.
"""

import math
import weakref
from threading import RLock

import numpy as np

_SMALL = 1 << 18  # numbers
_SLACK = 1.125  # how much larger than a table its memory may be


class TableMemory:
    """It never holds more than was once in use together, and nothing once no table is in use."""

    def __init__(self) -> None:
        self._lock = RLock()  # the collector may free a table while another is being made
        self._free: list[np.ndarray] = []
        self._in_use = self._peak = 0

    def empty(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape)
        if size < _SMALL:
            return np.empty(shape, np.float32)
        memory = self._take(size)
        # Through a memoryview, so that every view of the table keeps this array alive.
        table = np.frombuffer(memory.data, np.float32, size)
        weakref.finalize(table, self._give_back, memory)
        return table.reshape(shape)

    def _take(self, size: int) -> np.ndarray:
        with self._lock:
            free = self._free  # if the collector frees the last table, ``release`` replaces it
            fitting = (at for at, each in enumerate(free) if 1 <= len(each) / size <= _SLACK)
            at = next(fitting, None)
            memory = np.empty(size, np.float32) if at is None else free.pop(at)
            self._in_use += len(memory)
            self._peak = max(self._peak, self._in_use)
            while self._in_use + sum(map(len, self._free)) > self._peak:
                self._free.pop(0)
            return memory

    def _give_back(self, memory: np.ndarray) -> None:
        with self._lock:
            self._free.append(memory)
            self._in_use -= len(memory)
            if not self._in_use:
                self.release()

    def release(self) -> None:
        with self._lock:
            self._free, self._peak = [], self._in_use


TABLE_MEMORY = TableMemory()  # of this process
