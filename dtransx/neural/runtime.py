"""PyTorch's threads and random numbers are the whole process's, and tasks need their own."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_DRAWS = re.compile(  # the names of PyTorch's functions that may
    "dropout|rand|bernoulli|normal|uniform|nomial|poisson|exponential|cauchy|geometric|gumbel|"
    "gamma|dirichlet|rrelu|fractional|attention|lstm|gru|rnn"
)
_generator = RLock()


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """For the calling thread. The count changes the order of sums, and so the bits."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The global generator for this thread alone. It is left as it was found."""
    with _generator, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
        yield


@cache
def _draws(name: str) -> bool:
    return bool(_DRAWS.search(name))


class RandomFrom(TorchFunctionMode):
    """Within it, dropout and its like draw from ``rng``, whatever other threads do meanwhile.

    Holding ``seeded`` for a whole forward pass would make a worker's nodes take turns.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self._rng = rng

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _draws(getattr(call, "__name__", "")):
            return call(*args, **kwargs or {})
        with seeded(int(self._rng.integers(1 << 63))):
            return call(*args, **kwargs or {})
