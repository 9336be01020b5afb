"""What ``--output`` must leave alone: inputs, the files of any run, and those of an export."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dtransx.config.data import Data, is_s3, is_url
from dtransx.config.loading import validate
from dtransx.errors import InputError
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.output import local_path, output_path
from dtransx.store.exported import exported
from dtransx.store.folder import Folder
from dtransx.store.lease import LEASE, LOCK
from dtransx.store.manifest import AREAS, CONFIG, MANIFEST, RECORDS, RESULTS, Manifest
from dtransx.store.run import RunFolder
from dtransx.triples.reading.fingerprint import fingerprint

_OWN = (MANIFEST, CONFIG, LOCK, LEASE, *RESULTS, *RECORDS, *AREAS)


def _is_same(target: str, other: str) -> bool:
    """Whatever the spelling, and through any kind of link."""
    other = other.removeprefix("file://")
    if is_url(target) or is_url(other):
        return is_s3(other) and output_path(other) == target
    with suppress(OSError):
        return local_path(other).samefile(target)
    return os.path.realpath(local_path(other)) == os.path.realpath(target)


def _is_run(folder: Folder) -> bool:
    with suppress(InputError, OSError):  # many programs write a manifest.json
        return folder.exists(LOCK) or folder.exists(LEASE) or bool(RunFolder(folder).manifest())
    return False


def _owner(target: str) -> str | None:
    """The run or the export that this path is a part of, in words."""
    parent, name = os.path.split(target)
    if name != MANIFEST and parent != "s3:":
        with suppress(OSError):
            if name in exported(Folder(parent))[0]:
                return f"the export in {parent}"
    while name and parent != "s3:":
        if name in _OWN and _is_run(Folder(parent)):
            return f"the run in {parent}"
        parent, name = os.path.split(parent)
    return None


def _run_and_origins(loaded: LoadedRun) -> Iterator[tuple[Folder, Manifest]]:
    """The run, and those that it descends from, as far as they are still there."""
    run, seen = loaded.run, set()
    manifest: Manifest | None = loaded.manifest
    while manifest and run not in seen:
        yield run.folder, manifest
        seen.add(run)
        origin, manifest = manifest.origin and manifest.settings["training"]["start_from"], None
        # Work on this machine does not wait for a store that may be out of reach.
        if origin and not (is_s3(origin) and loaded.run.folder.is_local):
            with suppress(InputError, OSError):
                run = RunFolder.at(origin)
                manifest = run.manifest()


def _own_files(folder: Folder) -> Iterator[str]:
    for name in _OWN if folder.is_local else ():
        yield from map(str, (path := Path(folder.path, name), *path.rglob("*")))


def _digest(target: str) -> str | None:
    """That of a local file, by which an input is known after its folder has moved."""
    with suppress(InputError, OSError):
        if not is_url(target) and Path(target).is_file():
            return fingerprint(validate(Data, {"train": target}))["files"][0]["digest"]
    return None


def _conflict(loaded: LoadedRun, target: str, inputs: Iterable[str]) -> str | None:
    """Why the target must not be written, in words, if there is a reason."""
    if any(_is_same(target, each) for each in inputs):
        return "is also the input"
    for spelling in (target,) if is_url(target) else (target, os.path.realpath(target)):
        if owner := _owner(spelling):
            return f"belongs to {owner}"
    digest = _digest(target)
    for folder, manifest in _run_and_origins(loaded):
        files = manifest.inputs["files"]
        if any(_is_same(target, each) for each in (*(f["name"] for f in files), *manifest.sources)):
            return f"is an input of the run in {folder}"
        if digest in (file["digest"] for file in files):
            return f"holds an input of the run in {folder}"
        if digest and any(_is_same(target, each) for each in _own_files(folder)):
            return f"belongs to the run in {folder}"
    return None


def check_output(loaded: LoadedRun, path: str | Path, inputs: Iterable[str] = ()) -> None:
    """``inputs`` are the files that the command itself reads."""
    if conflict := _conflict(loaded, output_path(path), inputs):
        raise InputError(f"--output: {path} {conflict}; choose another name")
