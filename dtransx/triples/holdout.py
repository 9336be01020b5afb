"""Hold triples out of training, while every entity and relation stays in it.

Each triple draws a lot: a hash of the seed and the triple, which its mirror image shares. Each
entity and each relation anchors its highest lot in training. Of the other triples, those with the
lowest lots go to the test and the next to validation. So the choice depends on no order or layout.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from dtransx.config.data import Split
from dtransx.errors import InputError
from dtransx.store.labels import Labels
from dtransx.triples.rows import Rows, mix
from dtransx.triples.scratch import read_slice, scatter, write_slices
from dtransx.triples.shuffle import Shuffle
from dtransx.triples.tasks import Tasks

Lots = NDArray[np.uint64]

UNASKED_SHARE = 0.05
UNASKED_MOST = 5000
UNASKED_LEAST = 10  # fewer say nothing about when to stop
_KEPT = np.uint64(2**64 - 1)  # the lot of a triple whose relation is not to be held out
_BIN_BITS = 8


@dataclass(frozen=True)
class HoldOut:
    shuffle: Shuffle
    salt: int
    relations: NDArray[np.int64] | None
    relation_anchors: Lots
    bounds: dict[str, tuple[int, int]]
    """The lowest and the highest lot of each split that is held out."""

    def _lots(self, rows: Rows) -> Lots:
        low = np.minimum(rows[:, 0], rows[:, 2]).astype(np.uint64)
        high = np.maximum(rows[:, 0], rows[:, 2]).astype(np.uint64)
        lots = mix(mix((low << 32 | high) ^ np.uint64(self.salt)) + rows[:, 1].astype(np.uint64))
        if self.relations is not None:
            lots[~np.isin(rows[:, 1], self.relations)] = _KEPT
        return lots

    def _anchor(self, part: int) -> tuple[int, Lots]:
        """Tell both ends of this range's anchors. Returns the candidates, and relations' lots."""
        shuffle = self.shuffle
        forward = shuffle.triples("train", part)
        rows = np.concatenate([forward, shuffle.triples("train", part, mirrored=True)])
        lots = self._lots(rows)
        first, end = shuffle.entities.seen_starts[part : part + 2]
        highest = np.zeros(end - first, np.uint64)
        np.maximum.at(highest, rows[:, 0] - first, lots)
        chosen = (lots == highest[rows[:, 0] - first]) & (lots != _KEPT)
        ranges = shuffle.entities.range_of(rows[chosen][:, ::2].ravel())
        slices = scatter(lots[chosen].repeat(2), ranges, shuffle.ranges)
        write_slices(shuffle.scratch, f"{part}.anchors", slices)
        by_relation = np.zeros(shuffle.relations.seen, np.uint64)
        np.maximum.at(by_relation, rows[:, 1], lots)
        return int((lots[: len(forward)] != _KEPT).sum()), by_relation

    def _spare(self, part: int, rows: Rows, lots: Lots) -> NDArray[np.bool_]:
        scratch, ranges = self.shuffle.scratch, self.shuffle.ranges
        anchors = [read_slice(scratch, f"{other}.anchors", part) for other in range(ranges)]
        taken = np.sort(np.concatenate([*anchors, np.array([_KEPT])]))
        return (taken[taken.searchsorted(lots)] != lots) & (
            self.relation_anchors[rows[:, 1]] != lots
        )

    def _count_spare(self, part: int) -> list[int]:
        rows = self.shuffle.triples("train", part)
        lots = self._lots(rows)
        lots = lots[self._spare(part, rows, lots)]
        bins = scatter(lots, (lots >> (64 - _BIN_BITS)).astype(np.int64), 1 << _BIN_BITS)
        write_slices(self.shuffle.scratch, f"{part}.spare", bins)
        return list(map(len, bins))

    def _cut(self, bins: NDArray[np.int64], wanted: int) -> tuple[int, int]:
        """The lot of the `wanted`th spare triple, and how many have a lot no higher."""
        index = int(bins.cumsum().searchsorted(wanted))
        below = int(bins[:index].sum())
        names = [f"{part}.spare" for part in range(self.shuffle.ranges)]
        lots = np.sort(np.concatenate([read_slice(self.shuffle.scratch, n, index) for n in names]))
        lot = lots[wanted - below - 1]
        return int(lot), below + int(lots.searchsorted(lot, "right"))

    def divide(self, part: int, rows: Rows) -> dict[str, Rows]:
        """A range's training triples, or their mirror images, by the split that they go to."""
        lots = self._lots(rows)
        spare = self._spare(part, rows, lots)
        held = {
            split: spare & (lots >= np.uint64(low)) & (lots <= np.uint64(high))
            for split, (low, high) in self.bounds.items()
        }
        held["train"] = ~np.logical_or.reduce(list(held.values()))
        return {split: rows[mask] for split, mask in held.items()}


def _relation_ids(labels: Labels, wanted: tuple[str, ...] | None) -> NDArray[np.int64] | None:
    if wanted is None:
        return None
    ids = labels.resolve(wanted)
    if (ids < 0).any():
        known = ", ".join(map(repr, sorted(labels[:20]))) + (", ..." if len(labels) > 20 else "")
        raise InputError(
            f"data.split.relations: no training triple has the relation "
            f"{wanted[int(ids.argmin())]!r}; the relations are {known}"
        )
    return ids


def _triples(amount: int | float, candidates: int) -> int:
    return max(1, round(amount * candidates)) if 0 < amount < 1 else int(amount)


def plan_hold_out(
    tasks: Tasks, shuffle: Shuffle, relations: Labels, split: Split, seed: int, *, unasked: bool
) -> HoldOut | None:
    """Choose the triples that `split` asks for, and if `unasked` a few more for validation."""
    salt = xxh3_64_intdigest(f"split {seed}".encode())
    anchors = np.zeros(len(relations), np.uint64)
    plan = HoldOut(shuffle, salt, _relation_ids(relations, split.relations), anchors, {})
    parts = [(part,) for part in range(shuffle.ranges)]
    candidates = 0
    for count, by_relation in tasks.stream("anchor-entities", plan._anchor, parts):
        candidates += count
        anchors = np.maximum(anchors, by_relation)
    plan = replace(plan, relation_anchors=anchors)
    bins = np.sum(tasks.map("find-spare-triples", plan._count_spare, parts), axis=0)

    asked = {name: _triples(getattr(split, name), candidates) for name in ("test", "valid")}
    bounds, low, used, spare = {}, 0, 0, int(bins.sum())
    for name, wanted in asked.items():
        if name == "valid" and unasked:
            wanted = min(int(UNASKED_SHARE * candidates), UNASKED_MOST, spare - used)
            wanted = wanted if wanted >= UNASKED_LEAST else 0
        if used + wanted > spare:
            raise InputError(
                f"data.split: found no split that keeps every entity and relation in training: "
                f"{sum(asked.values()):,} of {candidates:,} triples are to be held out, and "
                f"{spare:,} can be spared (a triple and its mirror image go together)"
            )
        if wanted:
            high, used = plan._cut(bins, used + wanted)
            bounds[name], low = (low, high), high + 1
    return replace(plan, bounds=bounds) if bounds else None
