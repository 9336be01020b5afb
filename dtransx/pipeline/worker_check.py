"""Whether a worker sees the run's files as the client does. A path alone says nothing of that."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from dtransx.cluster.checks import call_on, difference, machine
from dtransx.cluster.worker import Worker
from dtransx.config.data import Data, is_url
from dtransx.config.settings import Settings
from dtransx.errors import InputError
from dtransx.store.folder import Folder
from dtransx.store.manifest import Manifest
from dtransx.store.run import RunFolder
from dtransx.triples.reading.files import open_raw, reading
from dtransx.triples.reading.fingerprint import fingerprint
from dtransx.triples.reading.sources import Source, list_sources

if TYPE_CHECKING:
    from distributed import Client

_SHARE = "every host needs it on a shared disk under the same path, or in an S3 store"
NO_REPEAT = "so this run may not repeat bit for bit"

_Input = tuple[Source, dict[str, Any]]  # with its record in the manifest


def _check_input(source: Source, record: dict[str, Any]) -> None:
    """A copy on the worker's own disk will do, if it is a true one."""
    with reading(source.name), open_raw(source.path) as file:
        file.read(1)
    if not is_url(source.path):
        alone = Data.model_validate({"train": source.path})
        found = fingerprint(alone, {"files": [record]})["files"][0]
        if found["digest"].split()[0] != record["digest"].split()[0]:
            raise InputError(f"{source.name}: its file of that name has other content")


def _has_files(folder: Folder) -> bool:
    with suppress(OSError, ImportError):
        return bool(folder.names())
    return False


def _examine(
    who: str, output: str, probe: Folder, inputs: list[_Input], origin: Folder | None
) -> dict[str, str]:
    """On the worker. It answers the client's file with one of its own, and names its machine."""
    try:
        if not probe.exists("asked"):
            raise InputError(f"output: {who} does not see what is written to {output}; {_SHARE}")
        probe.write("answered", b"")
    except (OSError, ImportError) as error:
        raise InputError(f"output: {who} cannot write to {output}: {error}") from None
    for source, record in inputs:
        try:
            _check_input(source, record)
        except (InputError, ImportError, OSError) as error:
            fault = str(error).removeprefix("cannot read ")
            raise InputError(f"{source.key}: {who} cannot read {fault}; {_SHARE}") from None
    if origin and not _has_files(origin):
        raise InputError(f"training.start_from: {who} does not see {origin}; {_SHARE}")
    return machine()


class WorkerCheck:
    """Called for each worker of a joined cluster, whenever it comes."""

    def __init__(
        self, client: "Client", settings: Settings, run: RunFolder, manifest: Manifest
    ) -> None:
        self._client, self._run = client, run
        self._inputs: list[_Input] = []
        self._origin: Folder | None = None
        self._machines: list[dict[str, str]] = []
        if manifest.last is None:  # or else all is in the run folder
            files = {file["name"]: file for file in manifest.inputs["files"]}
            for source in list_sources(settings.data):
                if not source.is_frame and (file := files.get(source.name)):
                    self._inputs.append((source, file))
            if settings.training.start_run:
                origin = RunFolder.at(settings.training.start_run)
                if origin.manifest():  # whose checkpoints may come and go
                    self._origin = origin.folder / "checkpoints"

    @property
    def machine(self) -> dict[str, str]:
        """The first worker's. Those of a local cluster are not examined, and have this one."""
        return self._machines[0] if self._machines else machine()

    def __call__(self, worker: Worker) -> str | None:
        """Raises ``InputError``, or returns any warning."""
        output, name = self._run.folder, self._run.fresh("scratch")
        probe = output / name
        probe.write("asked", b"")
        try:
            examine = partial(_examine, str(worker), str(output), probe, self._inputs, self._origin)
            found = call_on(self._client, worker.address, examine)
            if not probe.exists("answered"):
                raise InputError(f"output: what {worker} writes to {output} stays there; {_SHARE}")
        except InputError:
            if probe.exists("asked"):
                raise
            return self(worker)  # the run swept its scratch files meanwhile
        finally:
            with suppress(OSError):
                output.remove(name)
        is_new = found not in self._machines
        self._machines += [found] * is_new
        if is_new and (text := difference(self._machines[0], found)):
            return f"the workers differ ({text}), {NO_REPEAT}"
        return None
