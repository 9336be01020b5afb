"""Which files of a folder an export wrote, and removing just those."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from dtransx.errors import InputError
from dtransx.store.faults import intact
from dtransx.store.folder import Folder
from dtransx.store.manifest import AREAS, CONFIG, EXPORT, RECORDS, RESULTS

MANIFEST, MARK = "manifest.json", "dtransx_export"
CHANGING = ".changing.json"  # the files of both exports, for as long as there is no manifest


def exported(folder: Folder) -> tuple[set[str], dict[str, Any]]:
    """The files of an export that is in the folder, and its manifest, which may be empty."""
    with suppress(InputError), intact(folder / MANIFEST):
        if MARK in (manifest := folder.read_json(MANIFEST)):
            network = manifest.get("network", {"files": []})
            entries = (*manifest["tables"].values(), *manifest["gone"].values(), network)
            return {MANIFEST, *(name for entry in entries for name in entry["files"])}, manifest
    with suppress(InputError), intact(folder / CHANGING):
        return set(folder.read_json(CHANGING)), {}
    return set(), {}


def exported_checkpoint(folder: Folder) -> str | None:
    """The name of the checkpoint whose export is in the folder."""
    return exported(folder)[1].get("checkpoint")


def remove_export(folder: Folder) -> None:
    """Any other file stays. If this is broken off, calling it again finishes it."""
    if names := exported(folder)[0] & set(folder.names()):
        folder.write_json(CHANGING, sorted(names))
        folder.remove_many(names & {MANIFEST})
        folder.remove_many([*names, CHANGING])
        if folder.is_local:
            with suppress(OSError):
                Path(folder.path).rmdir()


def remove_exports(run: Folder, but: str | None) -> None:
    """Remove every export directly in a run folder, but for those of one checkpoint."""
    for name in set(run.names()) - {*AREAS, *RESULTS, *RECORDS, MANIFEST, CONFIG}:
        folder = run / name
        may_be_export = name == EXPORT or MANIFEST in folder.names()
        if may_be_export and not (but and exported_checkpoint(folder) == but):
            remove_export(folder)
