"""How an update's rows map to those of its origin, by label.

It is kept beside the stored graph, so an update resumes and exports without its origin.

lineage.json         the origin, and how many labels of each kind are kept, new and gone
KIND.rows            int32: each row's number in the origin, or -1 if it is new
KIND-gone.parquet    the origin's labels that this run lacks
TABLE.digests        uint64: a digest of each of the origin's rows
starts-N.npz         start values for some new entities

A run that starts from a table has no labels that are gone and no digests, but ``given.vectors``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from dtransx.grid import DENSE, PARTITIONED, REPLICATED
from dtransx.store.faults import intact
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.labels import TEXT, Labels
from dtransx.store.manifest import CLASSIFIERS, EVIDENCE_INDEX
from dtransx.triples.describe import counted
from dtransx.update.origin import Origin

KINDS = {PARTITIONED: "entities", REPLICATED: "relations"}  # those whose rows have labels
_FOLDER = "origin"
ADDED_BY_UPDATE = (_FOLDER, CLASSIFIERS, EVIDENCE_INDEX)  # to its graph's folder
_SUMMARY, _ROW, _DIGEST = "lineage.json", np.dtype("<i4"), np.dtype("<u8")


def labels_of(graph: StoredGraph, kind: str) -> Labels:
    return graph.entities if kind == PARTITIONED else graph.relations


def _digests(rows: np.ndarray) -> np.ndarray:
    return np.fromiter((xxh3_64_intdigest(row.data) for row in rows), _DIGEST, len(rows))


@dataclass(frozen=True)
class OriginRows:
    """The files above. ``record`` writes all but the start values."""

    folder: Folder

    @classmethod
    def beside(cls, graph: Folder) -> "OriginRows":
        return cls(graph / _FOLDER)

    def _match(self, kind: str, ours: Labels, theirs: Labels) -> dict[str, int]:
        """Write one kind's map, and count its labels."""
        # Both follow the same hash order, so a page of one meets few pages of the other.
        kept = 0
        with self.folder.create(f"{kind}.rows") as file:
            for page in ours.pages():
                rows = theirs.find(page["label"])
                file.write(rows.astype(_ROW).tobytes())
                kept += int((rows >= 0).sum())
        with (
            self.folder.create(f"{kind}-gone.parquet") as file,
            pq.ParquetWriter(file, pa.schema({"label": TEXT})) as writer,
        ):
            for page in theirs.pages():
                writer.write_table(page.select(["label"]).filter(ours.find(page["label"]) < 0))
        return {"kept": kept, "new": len(ours) - kept, "gone": len(theirs) - kept}

    def record(self, graph: StoredGraph, origin: Origin) -> None:
        summary: dict[str, Any] = {"run": origin.path, "checkpoint": origin.checkpoint.name}
        for kind, plural in KINDS.items():
            ours, theirs = labels_of(graph, kind), labels_of(origin.graph, kind)
            summary[plural] = self._match(kind, ours, theirs)
        tables = origin.checkpoint.parameters()
        for name, table in tables.items():
            with self.folder.create(f"{name}.digests") as file:
                for _, rows in table.blocks():
                    file.write(_digests(rows).tobytes())
        self.folder.write_json(_SUMMARY, summary | {"tables": list(tables)})

    def record_table(self, graph: StoredGraph, name: str, is_given: np.ndarray, rows: int) -> None:
        """For a table of so many ``rows``, which has vectors for some entities and no relation."""
        numbers = np.cumsum(is_given, dtype=_ROW)
        kept = int(numbers[-1])
        numbers *= is_given
        numbers -= 1
        self.folder.write(f"{PARTITIONED}.rows", numbers.data.cast("B"))
        self.folder.write(f"{REPLICATED}.rows", np.full(len(graph.relations), -1, _ROW).tobytes())
        counts = {"kept": kept, "new": len(is_given) - kept, "gone": rows - kept}
        self.folder.write_json(_SUMMARY, {"table": name, "entities": counts})

    @cached_property
    def summary(self) -> dict[str, Any]:
        with intact(self.folder / _SUMMARY):
            return self.folder.read_json(_SUMMARY)

    def _read(self, name: str, dtype: np.dtype, start: int, stop: int) -> np.ndarray:
        out = np.empty(stop - start, dtype)
        with intact(self.folder / name):
            self.folder.read_into(name, out, start * dtype.itemsize)
        return out

    def rows(self, kind: str, span: slice) -> np.ndarray:
        """The origin's numbers for a span of rows; -1 for a new one."""
        if kind == DENSE:  # a run has just the one row, and a table has none
            return np.full(1, -1 if "table" in self.summary else 0, _ROW)
        return self._read(f"{kind}.rows", _ROW, span.start, span.stop)

    def unchanged(self, table: str, theirs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether each row of ``values`` has the bits of the origin's row that ``theirs`` names."""
        same, kept = np.zeros(len(theirs), bool), theirs >= 0
        if table in self.summary["tables"] and kept.any():
            low, high = int(theirs[kept].min()), int(theirs.max())
            before = self._read(f"{table}.digests", _DIGEST, low, high + 1)
            same[kept] = before[theirs[kept] - low] == _digests(values[kept])
        return same

    def gone(self, kind: str) -> Iterator[pa.Table]:
        """The origin's labels that this run lacks."""
        with self.folder.checked(f"{kind}-gone.parquet") as file:
            parquet = pq.ParquetFile(file)
            yield from map(parquet.read_row_group, range(parquet.num_row_groups))

    def write_starts(self, first: int, ids: np.ndarray, vectors: np.ndarray) -> None:
        """For new entities from ``first`` up to the next file's."""
        with self.folder.create(f"starts-{first}.npz") as file:
            np.savez(file, ids=ids, vectors=vectors)

    def starts(self, span: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The new entities in a span that have start values: their places in it, and the values."""
        names = (name for name in self.folder.names() if name.startswith("starts-"))
        firsts = sorted(int(name.removeprefix("starts-").removesuffix(".npz")) for name in names)
        for first, stop in zip(firsts, [*firsts[1:], span.stop], strict=False):
            if first < span.stop and stop > span.start:
                with self.folder.checked(f"starts-{first}.npz") as file, np.load(file) as stored:
                    ids = stored["ids"]
                    inside = (ids >= span.start) & (ids < span.stop)
                    yield ids[inside] - span.start, stored["vectors"][inside]

    def describe(self) -> str:
        summary = self.summary
        if "table" in summary:
            return (
                "starting from {}: {} matched, {new:,} missing from it, "
                "{gone:,} of its labels left over"
            ).format(summary["table"], self._kept("entity", "entities"), **summary["entities"])
        counts = (
            "{} kept, {new:,} new, {gone:,} gone".format(self._kept(noun, key), **summary[key])
            for noun, key in (("entity", "entities"), ("relation", "relations"))
        )
        return f"starting from {summary['run']}: " + "; ".join(counts)

    def _kept(self, noun: str, plural: str) -> str:
        return counted(self.summary[plural]["kept"], noun, plural)

    def warnings(self, freeze: bool) -> Iterator[str]:
        if "table" in self.summary:
            own = self.summary["entities"]
            if own["kept"] < min(own["new"], own["gone"]):
                yield (
                    "training.start_from: most entities have no vector, and most of its labels "
                    "are no entity; labels must match exactly, so 7 is not 007 or 7.0"
                )
            return
        counts = [self.summary[plural] for plural in KINDS.values()]
        if any(count["gone"] for count in counts):
            yield (
                "labels of training.start_from that data.train lacks are not in this model; an "
                "update needs the whole graph, so list the old files too if they should stay"
            )
        if freeze and not any(count["new"] for count in counts):
            yield "training.freeze: no entity or relation is new, so training changes nothing"
