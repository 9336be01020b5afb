"""The memory that one task outside training may take, and giving it back afterwards."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Semaphore

import pyarrow as pa

from dtransx.cluster.table_memory import TABLE_MEMORY
from dtransx.cluster.worker import Worker

IDLE_BYTES = 300 << 20  # a worker with its libraries loaded
LEAST_BUDGET = 80 << 20
_MOST_BUDGET = 2 << 30
_LOOPS_BYTES = 100 << 20  # what compiling the loops that score leaves behind
_USABLE = 0.8  # Dask pauses a worker above this share of its limit

_semaphores: dict[int, Semaphore] = {}  # of this process, by how many tasks they let in


def task_budget(workers: Sequence[Worker]) -> int:
    """Bytes that fit any of these workers while all its threads take as much."""
    held = IDLE_BYTES + _LOOPS_BYTES
    shares = [(_USABLE * w.memory - held) / w.threads for w in workers if w.memory]
    return int(max(min([*shares, _MOST_BUDGET]), LEAST_BUDGET))


def least_limit(tasks: int) -> int:
    """The memory limit of a worker whose tasks take so many bytes together."""
    return int((IDLE_BYTES + _LOOPS_BYTES + tasks) / _USABLE)


def tasks_at_once(threads: int, memory: int) -> int:
    """How many tasks a worker can run side by side, each with at least the least budget."""
    budgets = (task_budget([Worker("", "", n, memory)]) for n in range(2, threads + 1))
    return 1 + sum(budget > LEAST_BUDGET for budget in budgets)


def release_memory() -> None:
    """Hand freed memory back to the system. Allocators keep it, and training will need it."""
    TABLE_MEMORY.release()
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


@contextmanager
def releasing_memory() -> Iterator[None]:
    try:
        yield
    finally:
        release_memory()


def _limit_on_tasks(beside: int) -> AbstractContextManager[object]:
    if "distributed" not in sys.modules:  # so this is no worker, and need not load it
        return nullcontext()
    from dtransx.cluster.internals import this_worker

    if (worker := this_worker()) is None:
        return nullcontext()
    memory = worker.memory and max(worker.memory - int(beside / _USABLE), 1)
    count = tasks_at_once(worker.threads, memory)
    if count == worker.threads:
        return nullcontext()
    return _semaphores.setdefault(count, Semaphore(count))


@contextmanager
def in_turn(beside: int = 0) -> Iterator[None]:
    """Wrap a whole task that uses the task budget, once.

    It waits while the worker has no memory for one more such task, and releases memory afterwards.
    ``beside`` is the bytes that such tasks share.
    """
    TABLE_MEMORY.release()  # the budget leaves no room for what training has kept
    with _limit_on_tasks(beside), releasing_memory():
        yield
