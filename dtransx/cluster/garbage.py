"""Keeping Python's garbage collector away from libraries, in processes that are dtransx's own."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading_for_good() -> Iterator[None]:
    """Imports leave no garbage, and searching them for it would take a third of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
