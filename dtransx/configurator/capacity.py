"""What the workers offer, and which workers a local cluster gets.

Settings that no graph could make fit are refused here, before a local worker starts. Each need is
a lower bound; the forecast refuses more, once the data is counted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

from dtransx.cluster.gpu import local_gpus
from dtransx.cluster.internals import machine_memory
from dtransx.cluster.memory import IDLE_BYTES
from dtransx.cluster.worker import Worker
from dtransx.config.settings import Device, Settings
from dtransx.errors import InputError

_CLIENT_BYTES = 2**30  # left to the client and the scheduler, but at most a quarter of the memory
_PROCESS_BYTES = 150 << 20  # of a worker's memory, what it does not share with the others
_NODES_PER_PROCESS = 4  # they exchange blocks without a socket, but share the GIL
_SIDE_BY_SIDE_BYTES = 2 << 30  # for each node, or fewer runs divide the machine


def suited(workers: Sequence[Worker], device: Device) -> list[Worker]:
    """Those that may run a device's nodes. CPU nodes go to GPU workers only for want of others."""
    if device == "cuda":
        return [each for each in workers if each.gpu]
    return [each for each in workers if not each.gpu] or list(workers)


@dataclass(frozen=True)
class Capacity:
    """A cluster's workers, with the machines and cores that they offer to CPU nodes."""

    workers: tuple[Worker, ...]
    machines: int
    cores: int
    widest: int  # the most threads that one node should take

    @classmethod
    def local(cls, workers: Sequence[Worker]) -> "Capacity":
        """The workers were made to suit the settings, so the machine says what there is."""
        cores = max(CPU_COUNT - sum(bool(each.gpu) for each in workers), 1)
        return cls(tuple(workers), 1, cores, cores)

    @classmethod
    def of(cls, workers: Sequence[Worker]) -> "Capacity":
        on_cpu = suited(workers, "cpu")
        threads = [each.threads for each in on_cpu]
        hosts = {each.host for each in on_cpu}
        return cls(tuple(workers), len(hosts), sum(threads), min(threads))


def _nodes(settings: Settings) -> int:
    return sum(group.nodes or 1 for group in settings.groups)


def runs_at_once(settings: Settings, workers: Sequence[Worker], most: int) -> int:
    """Each has a worker to itself for every node, so that its plan for memory holds."""
    if settings.needs_gpu and not all(each.gpu for each in workers):
        return 1  # a share might have no GPU
    return max(min(len(workers) // _nodes(settings), most), 1)


def local_workers(settings: Settings, runs: int = 1) -> list[Worker]:
    """The workers that a local cluster would have for up to so many runs at once.

    Any GPU workers come first. The others are all alike, and all addresses are made up.
    """
    total = machine_memory()
    gpus = _gpu_bytes(settings)
    cpus = _cpu_threads(settings, max(CPU_COUNT - len(gpus), 1), total)
    if runs > 1 and not gpus:
        cpus = _side_by_side(settings, runs, total) or cpus
    # With no CPU worker, the GPU workers also read the data.
    kinds = [(1 if cpus else max(CPU_COUNT // len(gpus), 1), gpu) for gpu in gpus]
    kinds += [(threads, 0) for threads in cpus]
    share = (total - min(_CLIENT_BYTES, total // 4)) // len(kinds)
    memory = min(parse_bytes(settings.cluster.memory_limit or share), total)
    workers = [
        Worker(f"local-{number}", "localhost", threads, memory, gpu=gpu)
        for number, (threads, gpu) in enumerate(kinds)
    ]
    refuse_oversized_steps(settings, workers)
    return workers


def _gpu_bytes(settings: Settings) -> list[int]:
    """The memory of each GPU that gets a worker."""
    if not settings.needs_gpu:
        return []
    found, groups = local_gpus(), settings.groups
    wanted = sum(group.nodes or len(found) for group in groups if group.device == "cuda")
    has_cpus = any(group.device == "cpu" for group in groups)
    return found[:wanted][: None if has_cpus else settings.cluster.workers]


def _cpu_threads(settings: Settings, cores: int, memory: int) -> list[int]:
    """The threads of each CPU worker."""
    groups = [group for group in settings.groups if group.device == "cpu"]
    if not groups:
        return []
    nodes = sum(group.nodes or 1 for group in groups)
    threads = max(group.threads or max(cores // nodes, 1) for group in groups)
    slots, cluster = max(min(nodes, cores // threads), 1), settings.cluster
    if cluster.workers or cluster.memory_limit:  # a stated limit is for one node
        count = cluster.workers or slots
    else:
        count = -(-slots // _NODES_PER_PROCESS)
        threads *= -(-slots // count)
    _refuse_too_many_workers(settings, count, memory)
    return [threads] * count


def _side_by_side(settings: Settings, runs: int, memory: int) -> list[int]:
    """The threads of each worker, if the machine has room for several runs."""
    nodes, threads = _nodes(settings), max(group.threads or 1 for group in settings.groups)
    runs = min(runs, CPU_COUNT // (nodes * threads), memory // (nodes * _SIDE_BY_SIDE_BYTES))
    if settings.cluster.memory_limit:  # more workers would take more than was allowed for
        runs = 1
    count = settings.cluster.workers or runs * nodes
    return [max(CPU_COUNT // count, threads)] * count if count >= 2 * nodes else []


def _refuse_too_many_workers(settings: Settings, count: int, memory: int) -> None:
    """``memory`` is this machine's, which they share unless they have a limit."""
    each = _PROCESS_BYTES if settings.cluster.memory_limit else IDLE_BYTES
    if count > (most := max(memory // each, 1)):
        key = "cluster.workers" if settings.cluster.workers else "groups"
        raise InputError(
            f"{key}: {count:,} local workers do not fit this machine's "
            f"{format_bytes(memory)} of memory, which has room for at most {most:,}"
        )


def refuse_oversized_steps(settings: Settings, workers: Sequence[Worker]) -> None:
    """A thread keeps each negative's vector and its gradient, beside the model."""
    if not all(each.memory for each in workers):
        return
    memory, vector = max(each.memory + each.gpu for each in workers), 4 * settings.model.dim
    # Shared negatives take a third copy, and the threads of a node all work on one batch.
    threads = max(group.threads or 1 for group in settings.groups)
    copies = 3 * threads if settings.negatives.shared else 2
    if settings.negatives.count > (most := memory // (copies * vector)):
        also = f" and {threads} threads in a node" * (settings.negatives.shared and threads > 1)
        raise InputError(
            f"negatives.count: should be at most {most:,} with model.dim {settings.model.dim:,}"
            f"{also}, for the negatives of one step to fit a worker's {format_bytes(memory)}"
        )
