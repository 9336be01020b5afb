"""Keeping a part of the report within its time, whatever the model and the graph."""

from collections.abc import Iterator
from time import perf_counter

import numpy as np

_GROWTH = 4


def in_time(items: np.ndarray, first: int, seconds: float) -> Iterator[np.ndarray]:
    """The ``first`` items, and then batches of the next for as long as the time allows.

    The first batch is not timed, since it may compile.
    """
    yield items[:first]
    done, size, started = first, first, perf_counter()
    while done < len(items) and size > 0 and seconds > 0:
        yield items[done : done + size]
        done += size
        spent = max(perf_counter() - started, 1e-9)
        affordable = (seconds - spent) / spent * (done - first)
        size = min(_GROWTH * size, int(affordable / 2 if affordable > first else affordable))
