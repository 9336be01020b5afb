"""What a run folder holds. Nothing in it counts until ``manifest.json`` names it."""

import re
import uuid
from dataclasses import dataclass, field, fields
from typing import Any

from dtransx.errors import InputError
from dtransx.store.checkpoint import Checkpoint
from dtransx.store.faults import DamageError, StorageError
from dtransx.store.folder import Folder

MANIFEST, CONFIG, METRICS = "manifest.json", "config.yaml", "metrics.json"
REPORT, LOG, HISTORY, EXPORT = "report.html", "run.log", "history.csv", "export"
UNPUBLISHED = ".read.json"  # names a graph that has been read, until a manifest does
# What describes a finished run, and goes when that run changes.
RESULTS = (METRICS, REPORT)
# What grows with a run, and goes when another replaces it. Written only once there is a manifest.
RECORDS = (LOG, HISTORY)
# Each attempt writes under paths of its own in these, since one that was cut off may write on.
AREAS = ("graph", "checkpoints", "evidence", "scratch")
# The files of evidence. An update's graph keeps a copy of the last two from its origin.
RULES, CLASSIFIERS, EVIDENCE_INDEX = "rules.npz", "classifiers.npz", "evidence.json"
CROSS_FIT = "cross_fit.npz"  # beside them, in a run without test triples
_FRESH = re.compile(r"(epoch-\d+-)?[0-9a-f]{12}")

FORMAT = 2
_ADDED_IN_2 = {
    "needs_final": False,
    "finishing": None,
    "final": None,
    "diverged": False,
    "decay": None,
    "evidence": None,
}


@dataclass(frozen=True)
class Manifest:
    """A run at one moment: its settings, graph and checkpoints. Paths are relative.

    last       the latest checkpoint of the main training, from which it resumes
    best       the one with the highest validation MRR
    kept       ``best`` or ``last``, as ``training.keep`` says
    finishing  the latest of the final pass, which goes on from ``kept``, while that is under way
    final      the one that the final pass ended with
    result     the run's model: ``final`` if there is one, or else ``kept``
    evidence   the rules and the blend for the result, once that is trained
    """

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
    decay: list[int] | None = None  # the epochs between which the main training's rate falls to 0
    needs_final: bool = False  # whether validation triples were held out only for early stopping
    finishing: str | None = None
    final: str | None = None
    diverged: bool = False
    evidence: str | None = None

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Manifest":
        if stored["format"] == 1:
            stored = stored | _ADDED_IN_2 | {"format": 2}
            if stored["settings"]["optimizer"]["schedule"] == "linear":
                stored["decay"] = [0, stored["settings"]["training"]["epochs"]]
        return cls(**{each.name: stored[each.name] for each in fields(cls)})

    @property
    def checkpoints(self) -> set[str]:
        return {path for path in (self.last, self.best, self.finishing, self.final) if path}

    @property
    def paths(self) -> set[str | None]:
        """The graph, the checkpoints and the evidence that make up the run."""
        return {self.graph, self.evidence, *self.checkpoints}

    @property
    def kept(self) -> str | None:
        """The checkpoint that training chose. It has learned no validation triple."""
        if self.diverged or (self.best and self.settings["training"]["keep"] == "best"):
            return self.best
        return self.last

    @property
    def result(self) -> str | None:
        """The checkpoint that is the run's model."""
        return self.final or self.kept


def fresh_path(area: str, epoch: int | None) -> str:
    prefix = "" if epoch is None else f"epoch-{epoch}-"
    return f"{area}/{prefix}{uuid.uuid4().hex[:12]}"


def written_in(folder: Folder, area: str) -> list[str]:
    """The names in an area that ``fresh_path`` gave. Any others are the user's."""
    return [name for name in (folder / area).names() if _FRESH.fullmatch(name)]


def read_manifest(folder: Folder) -> Manifest | None:
    if folder.is_local and not folder.exists(MANIFEST):
        return None
    where = folder / MANIFEST
    try:
        found = folder.read_json(MANIFEST)
        if found["format"] > FORMAT:
            raise InputError(f"{where}: a newer dtransx wrote this run; upgrade to open it")
        return Manifest.of(found)
    except FileNotFoundError:
        return None
    except (InputError, StorageError):
        raise
    except OSError as error:
        raise StorageError(f"cannot read {where}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{where} is damaged, or is not a dtransx manifest: {error}") from None


def has_lost_manifest(folder: Folder) -> bool:
    """Whether there are checkpoints that a manifest once named, and no manifest."""
    if read_manifest(folder):
        return False
    names = written_in(folder, "checkpoints")
    if not folder.exists(CONFIG):  # an attempt that never published may leave its start values
        names = [name for name in names if not name.startswith("epoch-0-")]
    has_checkpoint = any(Checkpoint(folder / "checkpoints" / name).is_whole for name in names)
    return has_checkpoint and not read_manifest(folder)  # a run may have written it meanwhile


def refuse_lost_manifest(folder: Folder) -> None:
    if has_lost_manifest(folder):
        raise DamageError(
            f"{folder / MANIFEST} is missing, and the run's checkpoints cannot be used without it; "
            "put it back from a copy, or train anew in another output or with --overwrite"
        )


def require_manifest(folder: Folder) -> Manifest:
    try:
        if (manifest := read_manifest(folder)) is None:
            refuse_lost_manifest(folder)
    except StorageError as error:
        raise InputError(str(error)) from None
    if manifest is None:
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST}")
    return manifest


def _has_only_start_values(folder: Folder, manifest: Manifest) -> bool:
    if manifest.settings["training"]["epochs"] == 0:  # then they are the model that was asked for
        return False
    checkpoint = Checkpoint(folder / str(manifest.result))
    return checkpoint.name.startswith("epoch-0-") and checkpoint.state["part"][0] == 0


def require_model(folder: Folder, manifest: Manifest) -> Manifest:
    """The same manifest, if it names a trained model."""
    if manifest.result is None and manifest.diverged:
        raise InputError(f"{folder} has no model: its training diverged")
    if manifest.result is None or _has_only_start_values(folder, manifest):
        raise InputError(
            f"{folder} has no trained model yet: it has only begun, or was stopped or "
            "diverged before its next checkpoint"
        )
    return manifest
