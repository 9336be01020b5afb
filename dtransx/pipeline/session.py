"""What every stage works with: the cluster, the run folder, and the way to tell the user."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from distributed import Client

from dtransx.cluster.checks import difference
from dtransx.cluster.connect import connect
from dtransx.cluster.dask_executor import DaskExecutor
from dtransx.cluster.gpu import workers_for
from dtransx.cluster.worker import Worker
from dtransx.config.settings import Settings
from dtransx.configurator.capacity import local_workers
from dtransx.monitor.progress import Monitor
from dtransx.pipeline.recovery import Recovery
from dtransx.pipeline.worker_check import NO_REPEAT, WorkerCheck
from dtransx.store.manifest import Manifest
from dtransx.store.run import RunFolder


@dataclass(frozen=True)
class Session:
    executor: DaskExecutor
    run: RunFolder
    monitor: Monitor
    retrying: Recovery  # calls a function, and again if its work is lost with a worker
    needs_gpu: bool
    machine: dict[str, str]  # the CPU and the libraries on which the run began

    def workers(self) -> list[Worker]:
        return self.retrying(lambda: workers_for(self.executor, self.needs_gpu))

    def for_run(self, run: RunFolder, monitor: Monitor) -> "Session":
        """Another run on the same workers."""
        retrying = Recovery(self.executor, run, monitor)
        return replace(self, run=run, monitor=monitor, retrying=retrying)

    def divided(self, count: int) -> list["Session"]:
        """For so many runs at once, each with its share of the workers."""
        shares = (replace(self, executor=each) for each in self.executor.divided(count))
        return [share.for_run(self.run, self.monitor) for share in shares]


@contextmanager
def start_session(
    client: Client | None,
    settings: Settings,
    run: RunFolder,
    manifest: Manifest,
    monitor: Monitor,
    runs: int = 1,
) -> Iterator[Session]:
    """On the caller's client, on the scheduler that the settings name, or on a new cluster.

    A new one is made for up to so many ``runs`` at once.
    """
    cluster = settings.cluster
    local = local_workers(settings, runs) if client is None and not cluster.address else []
    monitor.stage("starting the cluster" if local else "joining the cluster")
    with connect(settings, local, client) as client, ExitStack() as stack:
        check = WorkerCheck(client, settings, run, manifest)
        executor = DaskExecutor(
            client,
            cluster.worker_names,
            cluster.wait_seconds,
            local=len(local),
            check=check,
            warn=monitor.warn,
        )
        stack.callback(executor.cancel_all)  # a caller's client lives on
        retrying = Recovery(executor, run, monitor)
        retrying(lambda: workers_for(executor, settings.needs_gpu))
        stack.enter_context(monitor.dashboard(client, run))
        if found := difference(manifest.machine, check.machine):
            monitor.warn(f"the run began on another machine ({found}), {NO_REPEAT}")
        machine = manifest.machine or check.machine
        yield Session(executor, run, monitor, retrying, settings.needs_gpu, machine)
