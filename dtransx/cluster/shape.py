"""The workers that a local cluster would have, known without starting it."""

from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dtransx.cluster.worker import Worker
from dtransx.config.settings import Settings

LOOPBACK = "127.0.0.1"
_CLIENT_BYTES = 2**30  # left to the client and the scheduler, but at most a quarter of the memory


def local_workers(settings: Settings) -> list[Worker]:
    """All alike. Their addresses are made up."""
    from distributed.system import MEMORY_LIMIT  # the machine's, or the cgroup's

    nodes = sum(group.nodes or 1 for group in settings.groups)
    threads = max(group.threads or max(CPU_COUNT // nodes, 1) for group in settings.groups)
    count = settings.cluster.workers or max(min(nodes, CPU_COUNT // threads), 1)
    share = (MEMORY_LIMIT - min(_CLIENT_BYTES, MEMORY_LIMIT // 4)) // count
    memory = min(parse_bytes(settings.cluster.memory_limit or share), MEMORY_LIMIT)
    return [Worker(f"local-{number}", LOOPBACK, threads, memory) for number in range(count)]
