"""What a cluster has to offer, and how nodes are spread over its seats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtransx.cluster.crew import Worker


@dataclass(frozen=True)
class Capacity:
    workers: tuple[Worker, ...]
    machines: int
    cores: int
    widest: int  # the most threads that one node should take

    @classmethod
    def local(cls, workers: Sequence[Worker]) -> "Capacity":
        """The workers were made to suit the settings, so the machine says what there is."""
        from dask.system import CPU_COUNT

        return cls(tuple(workers), 1, CPU_COUNT, CPU_COUNT)

    @classmethod
    def of(cls, workers: Sequence[Worker]) -> "Capacity":
        threads, hosts = [each.threads for each in workers], {each.host for each in workers}
        return cls(tuple(workers), len(hosts), sum(threads), min(threads))


def place(seats: int, nodes: Sequence[int], work: Sequence[float]) -> list[list[int]]:
    """Each node's seat, by group. A group's nodes stay together where they can."""
    shares = np.repeat(np.asarray(work, float) / nodes, nodes)
    if len(shares) <= seats:
        chosen = np.arange(len(shares)) * seats // len(shares)
    else:
        middles = (np.cumsum(shares) - shares / 2) / shares.sum()
        chosen = np.minimum((middles * seats).astype(int), seats - 1)
    return [part.tolist() for part in np.split(chosen, np.cumsum(nodes)[:-1])]
