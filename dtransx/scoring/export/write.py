"""A run's vectors with their labels, and a manifest for a vector database."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dtransx.errors import InputError
from dtransx.grid import DENSE
from dtransx.scoring.export.formats import FORMATS, Format
from dtransx.scoring.export.formulas import link_queries
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.output import output_path
from dtransx.scoring.protection import check_output
from dtransx.scoring.similar import similarity_metric
from dtransx.store.disk import room
from dtransx.store.exported import CHANGING, MANIFEST, MARK, exported
from dtransx.store.faults import StorageError
from dtransx.store.folder import Folder
from dtransx.store.tables import StoredTable
from dtransx.update.origin_rows import KINDS, OriginRows, labels_of

_MOST_ROWS, _MOST_BYTES = 1 << 16, 16 << 20  # in one chunk
_NETWORK = "network.npz"


class _Export:
    def __init__(self, loaded: LoadedRun, form: Format, changed_only: bool) -> None:
        self._loaded, self._format, self._changed_only = loaded, form, changed_only
        is_update = loaded.manifest.origin is not None
        self.origin_rows = OriginRows.beside(loaded.graph.folder) if is_update else None

    def _chunks(
        self, kind: str, name: str, table: StoredTable, counts: dict[str, int]
    ) -> Iterator[tuple[pa.Table, np.ndarray]]:
        labels = labels_of(self._loaded.graph, kind)
        size = min(max(_MOST_BYTES // (4 * prod(table.shape[1:])), 1), _MOST_ROWS)
        for first, rows in table.stretches(size):
            ids = np.arange(first, first + len(rows))
            if self.origin_rows:
                theirs = self.origin_rows.rows(kind, slice(first, first + len(rows)))
                same = self.origin_rows.unchanged(name, theirs, rows)
                counts["new"] += int((theirs < 0).sum())
                counts["changed"] += int((~same & (theirs >= 0)).sum())
                if self._changed_only:
                    ids, rows = ids[~same], rows[~same]
            counts["rows"] += len(ids)
            keys = ("label", "name") if labels.named else ("label",)
            yield pa.table({key: labels.column(ids, key) for key in keys}), rows

    def tables(self, folder: Folder) -> Iterator[tuple[str, dict[str, Any]]]:
        for kind in KINDS:
            for name, table in self._loaded.checkpoint.parameters(kind).items():
                counts = dict.fromkeys(
                    ("rows", "new", "changed") if self.origin_rows else ["rows"], 0
                )
                chunks = self._chunks(kind, name, table, counts)
                files = self._format.vectors(folder, name, chunks)
                yield name, {"of": kind, "shape": table.shape[1:], **counts, "files": files}

    def network(self, folder: Folder) -> dict[str, Any] | None:
        """Dense tables have no labels, so they share one file in any format."""
        tables = self._loaded.checkpoint.parameters(DENSE)
        if not tables:
            return None
        arrays: dict[str, Any] = {name: np.asarray(table)[0] for name, table in tables.items()}
        with folder.create(_NETWORK) as file:
            np.savez(file, **arrays)
        return {"tables": list(tables), "files": [_NETWORK]}

    def gone(self, folder: Folder) -> Iterator[tuple[str, dict[str, Any]]]:
        if self.origin_rows:
            for kind, plural in KINDS.items():
                name = f"{plural}-gone.{self._format.labels_suffix}"
                with folder.create(name) as file:
                    self._format.labels(self.origin_rows.gone(kind), file)
                yield plural, {"rows": self.origin_rows.summary[plural]["gone"], "files": [name]}


def export(loaded: LoadedRun, path: str | Path, form: str, changed_only: bool) -> dict[str, Any]:
    """Write the folder, and return its manifest."""
    check_output(loaded, path)
    writer = _Export(loaded, FORMATS[form], changed_only)
    if changed_only and not writer.origin_rows:
        raise InputError(
            "--changed: this run has no run in training.start_from to be compared with"
        )
    model = loaded.manifest.settings["model"]
    manifest: dict[str, Any] = {
        MARK: 1,
        "run": str(loaded.run.folder),
        "checkpoint": loaded.checkpoint.name,
        "model": model,
        "dim": model["dim"],
        "metric": similarity_metric(loaded),
        "score_metric": loaded.embedding.scorer.model.metric.name,
        "link_queries": link_queries(model, loaded.embedding.scorer.model),
        "format": form,
        "changed_only": changed_only,
        "origin": None,
    }
    base = writer.origin_rows.summary["checkpoint"] if changed_only and writer.origin_rows else None
    with _replacing(Folder(output_path(path)), base) as folder:
        manifest |= {"tables": dict(writer.tables(folder)), "gone": dict(writer.gone(folder))}
        if network := writer.network(folder):
            manifest["network"] = network
        if writer.origin_rows:
            origin = {key: writer.origin_rows.summary[key] for key in ("run", "checkpoint")}
            changed = any(table["changed"] for table in manifest["tables"].values())
            manifest["origin"] = origin | {"vectors_valid": not changed}
        folder.write_json(MANIFEST, manifest)
    return manifest


def _replaceable(folder: Folder, base: str | None) -> set[str]:
    try:
        names = {name for name in folder.names() if not name.startswith(".")}
        earlier, manifest = exported(folder) if names else (set(), {})
        is_file = folder.is_local and Path(folder.path).is_file()
    except StorageError as error:
        raise InputError(f"--output: {error}") from None
    except OSError as error:
        raise InputError(f"--output: cannot read {folder}: {error.strerror}") from None
    if is_file or names - earlier or any((folder / name).names() for name in names):
        raise InputError(
            f"--output: {folder} holds other things than an export; choose a new folder"
        )
    if manifest and not manifest["changed_only"] and manifest["checkpoint"] == base:
        raise InputError(
            f"--output: {folder} holds the export that these changes apply to, and would be left "
            "with only the changes; choose a new folder, or leave out --changed"
        )
    return names


@contextmanager
def _replacing(folder: Folder, base: str | None) -> Iterator[Folder]:
    """A local folder whose files replace an earlier export's, once they are all written.

    ``base`` is the checkpoint that the new files hold the changes to.
    """
    old = _replaceable(folder, base)
    near = folder if folder.is_local else Folder(tempfile.gettempdir())
    draft = near / f".{uuid.uuid4().hex[:8]}.partial"
    try:
        with room(str(near)):
            Path(draft.path).mkdir(parents=True)
    except StorageError:
        raise
    except OSError as error:
        raise InputError(f"--output: cannot write to {near}: {error.strerror}") from None
    try:
        yield draft
        folder.write_json(CHANGING, sorted({*old, *draft.names()}))
        # The manifest goes first and comes last, so it never describes a mix of two exports.
        folder.remove_many([MANIFEST])
        folder.remove_many(old)
        for name in sorted(draft.names(), key=lambda name: name == MANIFEST):
            folder.move_in(name, draft)
        folder.remove_many([CHANGING])
    finally:
        draft.remove()
