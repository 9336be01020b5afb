"""The memory that one task outside training may take, and giving it back afterwards."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from dtransx.cluster.crew import Worker

IDLE_BYTES = 300 << 20  # a worker with its libraries loaded
LEAST_ROOM = 80 << 20
_MOST_ROOM = 2 << 30
_USABLE = 0.8  # Dask pauses a worker above this share of its limit


def task_room(workers: Sequence[Worker]) -> int:
    """Bytes that fit any of these workers while all its threads take as much."""
    rooms = [(_USABLE * w.memory - IDLE_BYTES) / w.threads for w in workers if w.memory]
    return int(max(min([*rooms, _MOST_ROOM]), LEAST_ROOM))


def give_back() -> None:
    """Allocators keep what a task frees, by thread, and training will need all of it."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


@contextmanager
def giving_back() -> Iterator[None]:
    try:
        yield
    finally:
        give_back()
