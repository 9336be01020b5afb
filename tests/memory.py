import tracemalloc
from contextlib import contextmanager

import pyarrow as pa

_POOLS = []  # a pool must outlive every buffer that came from it


@contextmanager
def peak_memory():
    """Gives a function for the block's peak of Python and NumPy, plus that of Arrow."""
    before, peaks = pa.default_memory_pool(), []
    _POOLS.append(pool := pa.proxy_memory_pool(before))
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        yield lambda: sum(peaks)
        peaks += tracemalloc.get_traced_memory()[1], pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(before)
