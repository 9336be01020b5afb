"""What a cluster that somebody else started must pass. Each check raises ``InputError``."""

import asyncio
import pickle
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dtransx.cluster.identity import identity
from dtransx.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


def _same_dtransx(who: str, ask: Callable[[Callable[[], str]], str]) -> None:
    """Comes before any task: a worker that cannot unpickle one drops its connection."""
    try:
        found = ask(identity)
    except Exception as error:  # a worker's arrives as text alone
        if not re.search("ModuleNotFoundError|ImportError", repr(error)):
            raise
        is_absent = "No module named 'dtransx'" in str(error)
        found = "no dtransx" if is_absent else f"another dtransx ({error})"
    if found != identity():
        raise InputError(
            f"{who} has {found}, and this is {identity()}; install the same there, and restart it"
        )


def check_scheduler(client: "Client") -> None:
    _same_dtransx(f"the scheduler at {client.scheduler.address}", client.run_on_scheduler)


def check_worker(client: "Client", address: str, who: str) -> None:
    _same_dtransx(who, lambda function: client.run(function, workers=[address])[address])


async def _aside(call: bytes) -> Any:
    """Unpickling imports, which would stop the worker's heartbeat on its event loop."""
    try:
        return await asyncio.to_thread(lambda: pickle.loads(call)())
    except InputError as error:
        return error  # raised by the caller; here, the worker would log it with a traceback


def call_on(client: "Client", address: str, function: Callable[[], Any]) -> Any:
    """Unlike a task, it needs no free thread of the worker's."""
    result = client.run(_aside, pickle.dumps(function), workers=[address])[address]
    if isinstance(result, InputError):
        raise result
    return result


async def _reaches(peers: dict[str, str], seconds: float, dask_worker: Any) -> bool:
    try:
        await asyncio.wait_for(dask_worker.rpc(peers[dask_worker.address]).echo(), seconds)
    except OSError:
        return False
    return True


def unlinked(client: "Client", addresses: list[str], seconds: float) -> list[tuple[str, str]]:
    """The workers that cannot reach the next in a ring, which Dask would keep trying for ever."""
    peers = dict(zip(addresses, [*addresses[1:], addresses[0]], strict=True))
    found = client.run(_reaches, peers, seconds, workers=addresses, on_error="ignore")
    return [(address, peers[address]) for address, reaches in found.items() if not reaches]
