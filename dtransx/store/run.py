"""The run folder. Nothing in it counts until ``manifest.json`` names it."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from dtransx.errors import InputError
from dtransx.store.checkpoint import Checkpoint
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph

FORMAT = 1
MANIFEST, CONFIG, METRICS, _CLAIM = "manifest.json", "config.yaml", "metrics.json", ".claim"
REPORT, LOG, HISTORY = "report.html", "run.log", "history.csv"

# What describes a finished run, and goes when that run changes.
RESULTS = (METRICS, REPORT)
# What grows with a run, and goes when another replaces it. Written only once there is a manifest.
RECORDS = (LOG, HISTORY)
# Each attempt writes under paths of its own in these, since one that was cut off may write on.
_AREAS = ("graph", "checkpoints", "scratch")
_OURS = re.compile(r"(epoch-\d+-)?[0-9a-f]{12}")


@dataclass(frozen=True)
class Manifest:
    """Paths are relative, so a run can be moved."""

    format: int = FORMAT
    settings: dict[str, Any] = field(default_factory=dict)
    stated: list[str] = field(default_factory=list)  # the dotted keys that the user first gave
    sources: dict[str, str] = field(default_factory=dict)  # of the user's own pieces, by path
    inputs: Any = None
    origin: dict[str, Any] | None = None  # the run and the checkpoint that this one started from
    machine: dict[str, str] = field(default_factory=dict)
    graph: str | None = None
    last: str | None = None
    best: str | None = None

    @property
    def result(self) -> str | None:
        """The checkpoint that is the run's model."""
        keeps_best = self.best and self.settings["training"]["keep"] == "best"
        return self.best if keeps_best else self.last


@dataclass(frozen=True)
class RunFolder:
    folder: Folder

    @classmethod
    def at(cls, path: Any) -> "RunFolder":
        return cls(Folder(os.path.realpath(os.path.expanduser(path))))  # noqa: PTH111 (Path's raise)

    def manifest(self) -> Manifest | None:
        if not self.folder.exists(MANIFEST):
            return None
        where = self.folder / MANIFEST
        try:
            found = self.folder.read_json(MANIFEST)
            if found["format"] > FORMAT:
                raise InputError(f"{where}: a newer dtransx wrote this run; upgrade to open it")
            return Manifest(**{each.name: found[each.name] for each in fields(Manifest)})
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{where} is damaged, or is not a dtransx manifest: {error}") from None

    def trained(self) -> Manifest:
        """The manifest of a run that has a model."""
        manifest = self.manifest()
        if manifest is None:
            raise InputError(f"{self.folder} is not a run folder: it has no {MANIFEST}")
        if manifest.result is None:
            raise InputError(f"{self.folder} has no checkpoint yet")
        return manifest

    def graph(self, manifest: Manifest) -> StoredGraph:
        return StoredGraph(self.folder / str(manifest.graph))

    def checkpoint(self, path: str | None) -> Checkpoint:
        return Checkpoint(self.folder / str(path))

    def fresh(self, area: str, epoch: int | None = None) -> str:
        """A path that nothing else writes to."""
        prefix = "" if epoch is None else f"epoch-{epoch}-"
        return f"{area}/{prefix}{uuid.uuid4().hex[:12]}"

    def publish(self, manifest: Manifest) -> None:
        """Switch to another state of the run, or to another run, in one write."""
        before = self.manifest()
        if before and (before.settings, before.last) != (manifest.settings, manifest.last):
            for name in RESULTS:
                self.folder.remove(name)
        if before and before.graph != manifest.graph:
            for name in RECORDS:
                self.folder.remove(name)
        self.folder.write_json(MANIFEST, asdict(manifest))
        text = yaml.safe_dump(manifest.settings, sort_keys=False, allow_unicode=True).encode()
        if not (self.folder.exists(CONFIG) and self.folder.read(CONFIG) == text):
            self.folder.write(CONFIG, text)

    def append(self, record: str, content: bytes, *, durable: bool = False) -> None:
        with Path(self.folder.path, record).open("ab") as file:
            file.write(content)
        if durable:
            self.folder.sync(record)

    def cut(self, record: str, size: int) -> None:
        os.truncate(Path(self.folder.path, record), size)

    def sweep(self, *areas: str) -> None:
        """Remove what dtransx wrote in the areas, and the manifest no longer names."""
        manifest = self.manifest() or Manifest()
        for area in areas or _AREAS:
            for name in (self.folder / area).names():
                named = f"{area}/{name}" in (manifest.graph, manifest.last, manifest.best)
                if _OURS.fullmatch(name) and not named:
                    self.folder.remove(f"{area}/{name}")
            with suppress(OSError):
                Path(self.folder.path, area).rmdir()

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for one run. The system drops the lock when the process dies."""
        from filelock import FileLock, Timeout

        path, lock = Path(self.folder.path), FileLock(Path(self.folder.path, _CLAIM))
        try:
            is_new = not path.exists()
            taken = set(self.folder.names()) & {CONFIG, *RESULTS, *RECORDS}
            if self.manifest() is None and taken:
                raise InputError(
                    f"output: {path} has a {min(taken)} that dtransx did not write; "
                    "choose another folder"
                )
            path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
            self.folder.write(".probe", b"")
            self.folder.remove(".probe")
        except Timeout:
            raise InputError(f"output: {path} is in use by another run") from None
        except OSError as error:
            lock.release()
            raise InputError(f"output: cannot write to {path}: {error.strerror}") from None
        try:
            yield
        finally:
            try:
                self.sweep()
                if self.manifest() is None:  # bad input leaves nothing behind
                    self.folder.remove(_CLAIM)
                    if is_new and not self.folder.names():
                        path.rmdir()
            finally:
                lock.release()
