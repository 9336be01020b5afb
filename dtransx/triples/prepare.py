"""From the `data:` section to a stored graph, in stages of which none holds the whole graph."""

from collections import Counter
from typing import Any

import numpy as np

from dtransx.cluster.crew import Crew
from dtransx.config.data import SPLITS, Data, Split
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph, write_manifest
from dtransx.store.labels import Labels
from dtransx.triples.chunks import Chunk, write_bare_labels
from dtransx.triples.holdout import HoldOut, plan_hold_out
from dtransx.triples.ingest import ingest
from dtransx.triples.shuffle import Shuffle
from dtransx.triples.splits import store_range
from dtransx.triples.tasks import Tasks
from dtransx.triples.vocabulary import build_vocabularies

RANGE_ROWS = 2_000_000
RANGE_LABEL_BYTES = 64 << 20
_MAX_RANGES = 1 << 16


def _ranges(chunks: list[Chunk]) -> int:
    rows = sum(chunk.rows for chunk in chunks)
    size = sum(chunk.label_bytes for chunk in chunks)
    return min(1 + max(rows // RANGE_ROWS, size // RANGE_LABEL_BYTES), _MAX_RANGES)


def _store(
    tasks: Tasks, folder: Folder, shuffle: Shuffle, held: HoldOut | None, files: list[Any]
) -> None:
    given = {file["split"] for file in files}
    held_out = set(held.bounds) if held else set()
    splits = [split for split in SPLITS if split in given | held_out]
    parts: dict[str, list[str]] = {split: [] for split in splits}
    counts: dict[str, Counter[str]] = {split: Counter() for split in splits}
    relation_counts = np.zeros((shuffle.relations.seen, 3), np.int64)
    calls = [(folder, shuffle, splits, held, part) for part in range(shuffle.ranges)]
    for stored in tasks.stream("store-triples", store_range, calls):
        relation_counts += stored.relation_counts
        for split in splits:
            parts[split] += stored.parts[split]
            counts[split].update(stored.counts[split])

    repeats: Counter[str] = Counter()
    for chunk in shuffle.chunks:
        repeats[chunk.split] += chunk.rows
    for split, count in counts.items():
        repeats["train" if split in held_out else split] -= count["triples"] + count["unseen"]
    summary: dict[str, Any] = {"files": files, "splits": {}}
    for split, count in counts.items():
        summary["splits"][split] = dict(count, repeats=repeats[split], held_out=split in held_out)
    for vocabulary in (shuffle.entities, shuffle.relations):
        summary[vocabulary.kind] = {
            "count": vocabulary.seen,
            "named": vocabulary.named,
            "unseen": vocabulary.unseen,
            "unseen_examples": vocabulary.unseen_examples,
        }
        if vocabulary.bare:
            summary[vocabulary.kind]["bare"] = vocabulary.bare
    write_manifest(folder, parts, relation_counts, summary)


def prepare(
    data: Data,
    folder: Folder,
    crew: Crew | None,
    *,
    seed: int,
    hold_out: bool = False,
    keep: StoredGraph | None = None,
) -> StoredGraph:
    """Read the input and store it under `folder`, on `crew` or else in this process.

    With `hold_out` and no validation data, a small part of the training triples becomes that, if
    the graph can spare it. The labels of `keep` get ids, whether or not a triple has them.
    """
    tasks, scratch = Tasks(crew), folder / "scratch"
    try:
        chunks, files = ingest(tasks, data, scratch)
        if keep:
            chunks += write_bare_labels(scratch, "entities", keep.entities)
            chunks += write_bare_labels(scratch, "relations", keep.relations)
        entities, relations = build_vocabularies(tasks, folder, scratch, chunks, _ranges(chunks))
        shuffle = Shuffle(scratch, [c for c in chunks if c.split in SPLITS], entities, relations)
        shuffle.run(tasks)
        split = data.split or Split()
        unasked = hold_out and not split.valid and all(f["split"] != "valid" for f in files)
        held = None
        if split.valid or split.test or unasked:
            labels = Labels(folder / "relations")
            held = plan_hold_out(tasks, shuffle, labels, split, seed, unasked=unasked)
        _store(tasks, folder, shuffle, held, files)
    finally:
        scratch.remove()
    return StoredGraph(folder)
