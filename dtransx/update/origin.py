"""The origin: the run that an update starts from, and the runs that it started from in turn."""

import json
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dtransx.errors import InputError
from dtransx.grid import PARTITIONED, Column
from dtransx.models.recipes.recipe import Recipe
from dtransx.neural.model import FEATURES
from dtransx.store.checkpoint import Checkpoint
from dtransx.store.exported import exported
from dtransx.store.faults import intact
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.manifest import CLASSIFIERS, EVIDENCE_INDEX, Manifest
from dtransx.store.run import RunFolder
from dtransx.triples.splits.ancestry import Ancestry


def _state_signature(recipe: Recipe) -> list[object]:
    """What gives an optimizer's state its layout and its scale. It executes no code."""
    sections = json.loads(recipe.text)
    names = (sections[kind]["name"] for kind in ("model", "loss", "optimizer"))
    return [sections["model"]["inverse"], *(sections["sources"].get(name, name) for name in names)]


def _refuse_other_shapes(
    path: str, ours: list[Column], theirs: dict[str, tuple[int, ...]], freeze: bool
) -> None:
    """``theirs`` has the shape of a row of each of the origin's parameters."""
    for column in ours:
        shape = theirs.get(column.name)
        if shape is None and freeze:
            raise InputError(
                f"training.freeze: {path} has no {column.name} to keep; the model must be the same"
            )
        if shape not in (None, column.shape):
            raise InputError(
                f"training.start_from: {column.name} in {path} have shape {shape}, and "
                f"this run needs {column.shape}; model.dim must be the same"
            )


def refuse_misnamed_table(path: str) -> None:
    """A path that is taken for a run may have been meant as a table."""
    if os.path.isfile(path):  # noqa: PTH113
        problem = "is no run, and a table of vectors ends in .parquet, .npy, .tsv or .csv"
    elif os.path.isdir(path) and exported(Folder(path))[1]:  # noqa: PTH112
        problem = "is an export; name its file of entities, or the run itself"
    else:
        return
    raise InputError(f"training.start_from: {path} {problem}")


class Parent(NamedTuple):
    """What an origin that is itself an update started from."""

    path: str
    checkpoint: str
    is_frozen: bool

    @classmethod
    def of(cls, manifest: Manifest) -> "Parent | None":
        training = manifest.settings["training"]
        if manifest.origin is None:
            return None
        return cls(training["start_from"], manifest.origin["checkpoint"], training["freeze"])


@dataclass(frozen=True)
class Origin:
    """The run that ``training.start_from`` names."""

    path: str
    graph: StoredGraph
    checkpoint: Checkpoint
    taken: dict[str, str]  # for each table that this run starts from, its name in the origin
    parent: Parent | None
    regularizer: dict[str, Any]  # its settings
    evidence: Folder | None = None  # if it has any, and its blend suits this run's scores

    @classmethod
    def open(cls, path: str, recipe: Recipe, freeze: bool = False) -> "Origin":
        try:
            run, manifest, _ = RunFolder.at(path).snapshot()
        except InputError as error:
            raise InputError(f"training.start_from: {error}") from None
        checkpoint, rows = run.checkpoint(manifest.result), recipe.compiled.rows.values()
        ours = [column for row in rows for column in row.parameters()]
        theirs = {name: table.shape[1:] for name, table in checkpoint.parameters().items()}
        # An encoder's features start as the vectors of an origin that has none.
        vectors = next(iter(checkpoint.parameters(PARTITIONED)))
        stand_ins = {} if FEATURES in theirs or ours[0].name != FEATURES else {FEATURES: vectors}
        theirs |= {name: theirs[other] for name, other in stand_ins.items()}
        _refuse_other_shapes(path, ours, theirs, freeze)
        their_recipe = Recipe.of(manifest.settings, manifest.sources)
        # An optimizer that had forgotten its past would undo the learning in its first steps.
        if _state_signature(recipe) == _state_signature(their_recipe):
            taken = {column.name for row in rows for column in row.columns()}
        else:
            taken = {column.name for column in ours if column.name in theirs}
        scores_alike = _state_signature(recipe)[:-1] == _state_signature(their_recipe)[:-1]
        evidence = run.folder / manifest.evidence if manifest.evidence and scores_alike else None
        graph, parent = run.graph(manifest), Parent.of(manifest)
        regularizer = manifest.settings["regularizer"]
        tables = {name: stand_ins.get(name, name) for name in taken}
        return cls(path, graph, checkpoint, tables, parent, regularizer, evidence)

    def rows(self, table: str, numbers: np.ndarray) -> np.ndarray:
        return self.checkpoint.table(self.taken[table])[numbers]

    def copy_blend(self, folder: Folder) -> None:
        """To the update's graph, since the origin may be gone by the time that it is needed."""
        if self.evidence:
            for name in (CLASSIFIERS, EVIDENCE_INDEX):
                with intact(self.evidence / name):
                    content = self.evidence.read(name)
                folder.write(name, content)


def trace_ancestry(origin: Origin, freeze: bool) -> Ancestry:
    """The graphs of the runs that an update descends from.

    An update in format 1 has no record of its own origin's triples, so that run is opened too.
    """
    graphs, parent = [origin.graph], origin.parent
    inherited = [origin.graph] if freeze else []
    is_inherited = freeze
    while parent and graphs[-1].learned_hash_parts is None:
        try:
            run, manifest, _ = RunFolder.at(parent.path).snapshot()
        except InputError:
            return Ancestry(graphs, inherited, parent.path)
        if run.checkpoint(manifest.result).name != parent.checkpoint:
            return Ancestry(graphs, inherited, parent.path)
        graphs.append(run.graph(manifest))
        is_inherited = is_inherited and parent.is_frozen
        if is_inherited:
            inherited.append(graphs[-1])
        parent = Parent.of(manifest)
    return Ancestry(graphs, inherited, graphs[-1].summary.get("missing_ancestor"))
