"""From the `data:` section to a stored graph, in stages of which none holds the whole graph."""

from collections import Counter
from typing import Any

from dtransx.cluster.crew import Crew
from dtransx.config.data import SPLITS, Data, Split
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph, write_manifest
from dtransx.store.labels import Labels
from dtransx.triples.chunks import Chunk, write_bare_labels
from dtransx.triples.holdout import HoldOut, plan_hold_out
from dtransx.triples.ingest import ingest
from dtransx.triples.shuffle import Shuffle, shuffle
from dtransx.triples.splits import RelationCounts, store_range
from dtransx.triples.tasks import Tasks
from dtransx.triples.vocabulary import KINDS, Vocabulary, build_vocabulary


def _store(
    tasks: Tasks,
    folder: Folder,
    chunks: list[Chunk],
    vocabularies: list[Vocabulary],
    shuffled: Shuffle,
    held: HoldOut | None,
    files: list[Any],
) -> None:
    given = {file["split"] for file in files}
    held_out = set(held.bounds) if held else set()
    splits = [split for split in SPLITS if split in given | held_out]
    parts: dict[str, list[str]] = {split: [] for split in splits}
    counts: dict[str, Counter[str]] = {split: Counter() for split in splits}
    entities, relations = (vocabulary.seen for vocabulary in vocabularies)
    by_relation = RelationCounts(relations)
    calls = (
        (folder, splits, entities, relations, part, held and held.of(part))
        for part in shuffled.ranges()
    )
    for stored in tasks.stream("store-triples", store_range, calls):
        by_relation.add(stored)
        for split in splits:
            parts[split] += stored.parts[split]
            counts[split].update(stored.counts[split])

    repeats: Counter[str] = Counter()
    for chunk in chunks:
        repeats[chunk.split] += chunk.rows
    for split, count in counts.items():
        repeats["train" if split in held_out else split] -= count["triples"] + count["unseen"]
    summary: dict[str, Any] = {"files": files, "splits": {}}
    for split, count in counts.items():
        summary["splits"][split] = dict(count, repeats=repeats[split], held_out=split in held_out)
    for vocabulary in vocabularies:
        summary[vocabulary.kind] = {
            "count": vocabulary.seen,
            "named": vocabulary.named,
            "unseen": vocabulary.unseen,
            "unseen_examples": vocabulary.unseen_examples,
        }
        if vocabulary.bare:
            summary[vocabulary.kind]["bare"] = vocabulary.bare
    write_manifest(folder, parts, by_relation.counts, summary)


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
        triples = [chunk for chunk in chunks if chunk.split in SPLITS]
        if keep:
            calls = [(scratch, kind, getattr(keep, kind), tasks.sizes.chunk) for kind in KINDS]
            for bare in tasks.stream("keep-labels", write_bare_labels, calls):
                chunks += bare
        vocabularies = [build_vocabulary(tasks, folder, scratch, chunks, kind) for kind in KINDS]
        shuffled = shuffle(tasks, scratch, triples, vocabularies)
        split = data.split or Split()
        unasked = hold_out and not split.valid and all(f["split"] != "valid" for f in files)
        held = None
        if split.valid or split.test or unasked:
            labels = Labels(folder / "relations")
            held = plan_hold_out(tasks, shuffled, labels, split, seed, unasked=unasked)
        _store(tasks, folder, triples, vocabularies, shuffled, held, files)
    finally:
        scratch.remove()
    return StoredGraph(folder)
