import tracemalloc
from contextlib import contextmanager

import pyarrow as pa

_POOLS = []  # a pool must outlive every buffer that came from it


@contextmanager
def _traced(peaks):
    before = pa.default_memory_pool()
    _POOLS.append(pool := pa.proxy_memory_pool(before))
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        yield
        peaks.append(tracemalloc.get_traced_memory()[1] + pool.max_memory())
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(before)


def peak_memory(function, *arguments):
    """The call's result, and its peak of Python and NumPy plus that of Arrow, in bytes.

    The whole process is traced, and a call may be the one that imports a module, or that makes
    Python rebuild its table of interned strings (15 MB). So this is the lesser peak of two calls.
    """
    peaks = []
    for _ in range(2):
        with _traced(peaks):
            result = function(*arguments)
    return result, min(peaks)
