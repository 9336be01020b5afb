"""Checks of what users pass. Kernels trust their arrays, so every id comes through here."""

from collections.abc import Collection
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from dtransx.errors import InputError

MOST_NODES = 2**31 - 1  # node ids are kept in 32 bits


def as_array(values: Any, name: str, dtype: type | None = None) -> np.ndarray:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:  # ragged, or on a GPU
        raise InputError(f"{name} cannot be read as an array: {error}") from None


def as_ids(values: Any, count: int, name: str) -> np.ndarray:
    """A private int32 copy of ``values``, a list of ids below ``count``."""
    ids = as_array(values, name)
    if ids.ndim != 1:
        raise InputError(f"{name} must have one dimension, not the shape {ids.shape}")
    if len(ids):
        if ids.dtype.kind not in "iu":
            raise InputError(f"{name} must hold integer ids, not {ids.dtype}")
        for extreme in (int(ids.min()), int(ids.max())):
            if not 0 <= extreme < count:
                raise InputError(f"{name} holds the id {extreme}, outside the range [0, {count})")
    return ids.astype(np.int32)


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def as_count(value: Any, name: str, least: int = 0, most: int = 2**62) -> int:
    if not is_integer(value) or value < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")
    if value > most:
        raise InputError(f"{name} must be at most {most}, not {value}")
    return int(value)


def one_of(value: Any, choices: Collection[Any], name: str) -> Any:
    try:
        if value in choices:
            return value
    except (TypeError, ValueError):  # a list or an array where a name belongs
        pass
    shown = ", ".join(map(repr, islice(choices, 6))) + (", ..." if len(choices) > 6 else "")
    raise InputError(f"{name} must be one of {shown}, not {value!r}")


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else as_count(seed, "seed", most=2**128))


def next_stream(random: np.random.Generator) -> np.uint64:
    return np.uint64(random.integers(2**64, dtype=np.uint64))
