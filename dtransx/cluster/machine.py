"""What else decides a run's bits: the CPU's instructions and the libraries' versions."""

from collections.abc import Mapping
from importlib.metadata import version


def machine() -> dict[str, str]:
    from llvmlite.binding import get_host_cpu_name

    versions = {name: version(name) for name in ("dtransx", "numba", "numpy")}
    return {"cpu": get_host_cpu_name(), **versions}


def difference(one: Mapping[str, str], other: Mapping[str, str]) -> str:
    """Such as ``numpy 2.3.1 and 2.4.6``, or nothing."""
    keys = [key for key in one if one[key] != other.get(key)]
    return ", ".join(f"{key} {one[key]} and {other.get(key)}" for key in keys)
