"""What a cluster has to offer, and which worker runs which node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Capacity:
    machines: int
    cores: int
    widest: int  # the most threads that one node should take

    @classmethod
    def local(cls) -> "Capacity":
        from dask.system import CPU_COUNT

        return cls(1, CPU_COUNT, CPU_COUNT)

    @classmethod
    def of(cls, client: "Client") -> "Capacity":
        from distributed.comm import get_address_host

        threads = client.nthreads()
        hosts = {get_address_host(address) for address in threads}
        widest = min(threads.values(), default=1)
        return cls(max(len(hosts), 1), max(sum(threads.values()), 1), widest)


def place(
    workers: dict[str, int], nodes: Sequence[int], threads: int, work: Sequence[float]
) -> list[list[int]]:
    """Each node's seat, by group; see ``seats``. A group's nodes stay together where they can."""
    count = len(seats(workers, threads))
    shares = np.repeat(np.asarray(work, float) / nodes, nodes)
    busy = shares > 0
    if busy.sum() <= count:
        chosen = np.maximum(np.cumsum(busy) - 1, 0) * count // busy.sum()
    else:
        middles = (np.cumsum(shares) - shares / 2) / shares.sum()
        chosen = np.minimum((middles * count).astype(int), count - 1)
    return [part.tolist() for part in np.split(chosen, np.cumsum(nodes)[:-1])]


def seats(workers: dict[str, int], threads: int) -> list[str | None]:
    """Each worker's address, once for every node of ``threads`` threads that it can run at once."""
    found: list[str | None] = [
        address for address in sorted(workers) for _ in range(max(workers[address] // threads, 1))
    ]
    return found or [None]
