"""Last stage: each range stores its triples, and counts what a user should know about them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dtransx.store.folder import Folder
from dtransx.store.graph import write_triples
from dtransx.triples.holdout import HoldOut
from dtransx.triples.rows import Rows, shared, starts
from dtransx.triples.shuffle import Shuffle


@dataclass(frozen=True)
class StoredRange:
    parts: dict[str, list[str]]
    counts: dict[str, Counter[str]]
    relation_counts: NDArray[np.int64]


def _relation_counts(train: Rows, mirrored: Rows, relations: int) -> NDArray[np.int64]:
    once_per_end = [rows[starts(rows[:, 0], rows[:, 1]), 1] for rows in (train, mirrored)]
    columns = [np.bincount(ids, minlength=relations) for ids in (train[:, 1], *once_per_end)]
    return np.column_stack(columns)


def store_range(
    folder: Folder, shuffle: Shuffle, splits: list[str], held: HoldOut | None, part: int
) -> StoredRange:
    triples = {split: shuffle.triples(split, part) for split in splits}
    mirrored = shuffle.triples("train", part, mirrored=True)
    if held:
        triples |= held.divide(part, triples["train"])
        mirrored = held.divide(part, mirrored)["train"]
    train = triples["train"]
    limits = (shuffle.entities.seen, shuffle.relations.seen, shuffle.entities.seen)
    parts, counts = {}, {}
    for split, rows in triples.items():
        known = rows if split == "train" else rows[(rows < limits).all(axis=1)]
        parts[split] = write_triples(folder, split, part, known)
        counts[split] = Counter(triples=len(known), unseen=len(rows) - len(known))
        if split != "train":
            counts[split]["in_train"] = shared(train, known)
            counts[split]["mirrored_in_train"] = shared(mirrored, known[known[:, 0] != known[:, 2]])
    return StoredRange(parts, counts, _relation_counts(train, mirrored, shuffle.relations.seen))
