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
from dtransx.store.folder import Folder
from dtransx.store.labels import Labels
from dtransx.triples.rows import Rows, distinct, mix, starts
from dtransx.triples.scratch import Run, Slices, Span, write_slices
from dtransx.triples.shuffle import MIRRORED, Range, Shuffle, write_rows
from dtransx.triples.tasks import Tasks

Lots = NDArray[np.uint64]

UNASKED_SHARE = 0.05
UNASKED_MOST = 5000
UNASKED_LEAST = 10  # fewer say nothing about when to stop
_KEPT = np.uint64(2**64 - 1)  # the lot of a triple whose relation is not to be held out
_BIN_BITS = 8


@dataclass(frozen=True)
class _Anchors:
    """What one range found."""

    candidates: int
    run: Run
    """The triples that its entities anchor, and their mirror images."""
    edges: dict[int, int]
    """The highest lots of its first and its last entity, which other ranges may have too."""
    by_relation: Lots


@dataclass(frozen=True)
class _Lottery:
    salt: int
    relations: NDArray[np.int64] | None  # that may be held out
    count: int  # of all relations

    def lots(self, rows: Rows) -> Lots:
        low = np.minimum(rows[:, 0], rows[:, 2]).astype(np.uint64)
        low <<= 32
        low |= np.maximum(rows[:, 0], rows[:, 2]).astype(np.uint64)
        low ^= np.uint64(self.salt)
        lots = mix(mix(low) + rows[:, 1].astype(np.uint64))
        if self.relations is not None:
            lots[~np.isin(rows[:, 1], self.relations)] = _KEPT
        return lots

    def anchor(self, part: Range) -> _Anchors:
        by_relation, forward = np.zeros(self.count, np.uint64), part.triples("train")
        candidates = int((self.lots(forward) != _KEPT).sum())
        rows = distinct(np.concatenate([forward, part.read(part.spans[MIRRORED])]))
        del forward
        lots, firsts = self.lots(rows), np.flatnonzero(starts(rows[:, 0]))
        np.maximum.at(by_relation, rows[:, 1], lots)
        highest, edges = np.maximum.reduceat(lots, firsts), {}
        if len(rows):
            edges = {int(rows[at, 0]): int(highest[at]) for at in (0, -1)}
            highest[[0, -1]] = _KEPT
        rows = rows[(lots == highest.repeat(np.diff(firsts, append=len(rows)))) & (lots != _KEPT)]
        del lots, firsts, highest
        both = np.concatenate([rows, rows[:, ::-1]])
        run = write_rows(part.scratch, f"{part.number}.anchors", both)
        return _Anchors(candidates, run, edges, by_relation)


@dataclass(frozen=True)
class Division:
    """The hold-out, as one range needs to know it."""

    lottery: _Lottery
    part: Range
    anchors: list[Span]
    edge_anchors: Lots
    relation_anchors: Lots
    bounds: dict[str, tuple[int, int]]

    def _taken(self) -> Lots:
        anchored = self.lottery.lots(self.part.read(self.anchors))
        return np.sort(np.concatenate([anchored, self.edge_anchors, np.array([_KEPT])]))

    def _spare(self, rows: Rows, lots: Lots) -> NDArray[np.bool_]:
        taken, order = self._taken(), np.argsort(lots)  # a search in order is far faster
        spare = self.relation_anchors[rows[:, 1]] != lots
        lots = lots[order]
        spare[order[taken[taken.searchsorted(lots)] == lots]] = False
        return spare

    def write_spare(self) -> Slices:
        """The lots that can be held out, in bins."""
        rows = self.part.triples("train")
        lots = self.lottery.lots(rows)
        lots = np.sort(lots[self._spare(rows, lots)])
        cuts = lots.searchsorted(np.arange(1, 1 << _BIN_BITS, dtype=np.uint64) << 64 - _BIN_BITS)
        return write_slices(self.part.scratch, f"{self.part.number}.spare", np.split(lots, cuts))

    def divide(self, rows: Rows) -> dict[str, Rows]:
        """The range's training triples, or its mirror images, by the split that they go to."""
        lots = self.lottery.lots(rows)
        spare = lots <= np.uint64(max(high for _, high in self.bounds.values()))
        spare[spare] = self._spare(rows[spare], lots[spare])
        held = {
            split: spare & (lots >= np.uint64(low)) & (lots <= np.uint64(high))
            for split, (low, high) in self.bounds.items()
        }
        held["train"] = ~np.logical_or.reduce(list(held.values()))
        return {split: rows[mask] for split, mask in held.items()}


@dataclass(frozen=True)
class HoldOut:
    lottery: _Lottery
    anchors: list[Run]
    edge_anchors: Lots
    relation_anchors: Lots
    bounds: dict[str, tuple[int, int]]
    """The lowest and the highest lot of each split that is held out."""

    def of(self, part: Range) -> Division:
        spans, anchors = part.keys.spans(self.anchors), (self.edge_anchors, self.relation_anchors)
        return Division(self.lottery, part, spans, *anchors, self.bounds)


def _anchor(tasks: Tasks, shuffle: Shuffle, lottery: _Lottery) -> tuple[HoldOut, int]:
    """A plan that holds nothing out yet, and the number of triples that it chooses among."""
    candidates, runs, by_relation = 0, [], np.zeros(lottery.count, np.uint64)
    edges: dict[int, int] = {}
    for found in tasks.stream("anchor-entities", lottery.anchor, zip(shuffle.ranges())):
        candidates += found.candidates
        runs.append(found.run)
        by_relation = np.maximum(by_relation, found.by_relation)
        edges |= {entity: max(lot, edges.get(entity, 0)) for entity, lot in found.edges.items()}
    edge_anchors = np.array(list(edges.values()), np.uint64)
    return HoldOut(lottery, runs, edge_anchors, by_relation, {}), candidates


def _cut(
    scratch: Folder, spare: list[Slices], bins: NDArray[np.int64], wanted: int
) -> tuple[int, int]:
    """The lot of the `wanted`th spare triple, and how many have a lot no higher."""
    index = int(bins.cumsum().searchsorted(wanted))
    below = int(bins[:index].sum())
    found = b"".join(each.span(index, index + 1).read(scratch) for each in spare)
    lots = np.sort(np.frombuffer(found, np.uint64))
    lot = lots[wanted - below - 1]
    return int(lot), below + int(lots.searchsorted(lot, "right"))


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
    lottery = _Lottery(salt, _relation_ids(relations, split.relations), len(relations))
    plan, candidates = _anchor(tasks, shuffle, lottery)
    lots = tasks.map(
        "find-spare-triples", Division.write_spare, zip(map(plan.of, shuffle.ranges()))
    )
    bins = np.sum([np.diff(each.offsets) for each in lots], axis=0) // 8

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
            high, used = _cut(shuffle.scratch, lots, bins, used + wanted)
            bounds[name], low = (low, high), high + 1
    return replace(plan, bounds=bounds) if bounds else None
