"""A client for the run: the caller's, one for a given scheduler, or one for a new local cluster."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec

import dask
from distributed import Client, LocalCluster

from dtransx.cluster.shape import LOOPBACK, local_workers
from dtransx.config.settings import Cluster, Settings
from dtransx.errors import InputError


@contextmanager
def _without_main_script() -> Iterator[None]:
    """A new process runs the caller's script again, unless told that there is none to import."""
    main = sys.modules["__main__"]
    original, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original


def _close(cluster: LocalCluster) -> None:
    """The web server logs tracebacks if it closes while one of Dask's pages is open."""
    with ExitStack() as quiet:
        for logger in map(logging.getLogger, ("bokeh", "tornado.application")):
            quiet.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        cluster.close()


def _start(stack: ExitStack, settings: Settings) -> LocalCluster:
    environment = dask.config.get("distributed.nanny.pre-spawn-environ") | {
        # Dask's setting hands every freed block back to the system, to be faulted in again.
        "MALLOC_TRIM_THRESHOLD_": 128 << 20,
        "MALLOC_MMAP_THRESHOLD_": 32 << 20,
    }
    tuning = {
        "distributed.nanny.pre-spawn-environ": environment,
        "distributed.scheduler.work-stealing": False,  # it would move nodes away from their blocks
    }
    stack.enter_context(dask.config.set(tuning))
    stack.enter_context(_without_main_script())
    workers, dashboard = local_workers(settings), settings.cluster.dashboard
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")  # we show the one taken
            cluster = LocalCluster(
                n_workers=len(workers),
                threads_per_worker=workers[0].threads,
                memory_limit=workers[0].memory,
                # Without these four, Dask listens on every interface.
                host=LOOPBACK,
                protocol="tcp://",
                dashboard_address=dashboard,
                worker_dashboard_address=f"{LOOPBACK}:0",
                silence_logs=logging.CRITICAL,  # a task's error reaches the user through the client
            )
    except RuntimeError as error:
        if "Cluster failed to start" in str(error) and isinstance(
            error.__cause__, OSError | RuntimeError
        ):
            raise InputError(f"cluster.dashboard: cannot listen on {dashboard}: {error}") from None
        raise
    stack.callback(_close, cluster)
    return cluster


def _join(cluster: Cluster) -> Client:
    try:
        return Client(cluster.address, timeout=cluster.wait_seconds, set_as_default=False)
    except OSError:
        raise InputError(
            f"cluster.address: no scheduler answered at {cluster.address} "
            f"within {cluster.wait_seconds:g} s"
        ) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cluster.address: cannot use {cluster.address!r}: {error}") from None


def await_workers(client: Client, seconds: float) -> None:
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError:
        address = client.scheduler_info()["address"]
        raise InputError(
            f"the scheduler at {address} had no worker within {seconds:g} s; "
            f"start one with: dask worker {address}"
        ) from None


@contextmanager
def connect(settings: Settings, client: Client | None = None) -> Iterator[Client]:
    """Closes only what it opened."""
    with ExitStack() as stack:
        if client is None:
            if settings.cluster.address:
                client = _join(settings.cluster)
            else:
                client = Client(_start(stack, settings), set_as_default=False)
            stack.callback(client.close)
        await_workers(client, settings.cluster.wait_seconds)
        yield client
