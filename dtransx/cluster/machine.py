"""What else decides a run's bits: the CPU's instructions and the libraries' versions."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING

from dtransx.cluster.names import unique

if TYPE_CHECKING:
    from distributed import Client


def machine() -> dict[str, str]:
    from llvmlite.binding import get_host_cpu_name

    versions = {name: version(name) for name in ("dtransx", "numba", "numpy")}
    return {"cpu": get_host_cpu_name(), **versions}


def machines(client: "Client") -> list[dict[str, str]]:
    """Each worker's. A task, since ``Client.run`` would import on the worker's event loop."""
    futures = [
        client.submit(
            machine, key=unique("check-machine"), workers=[each], allow_other_workers=True
        )
        for each in sorted(client.nthreads())
    ]
    return client.gather(futures)


def difference(one: Mapping[str, str], other: Mapping[str, str]) -> str:
    """Such as ``numpy 2.3.1 and 2.4.6``, or nothing."""
    keys = [key for key in one if one[key] != other.get(key)]
    return ", ".join(f"{key} {one[key]} and {other.get(key)}" for key in keys)
