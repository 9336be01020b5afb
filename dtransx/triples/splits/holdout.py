"""Make the splits: decide how many triples to hold out, take them, and look for leaks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from dtransx.cluster.executor import Executor
from dtransx.config.data import Split
from dtransx.errors import InputError
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.labels import Labels
from dtransx.triples.shuffle.pairs import MOST_LINKS
from dtransx.triples.shuffle.ranges import HashRange, SortedRuns
from dtransx.triples.shuffle.scratch import SortedRun
from dtransx.triples.splits.ancestry import Ancestry, old_entities, with_learned
from dtransx.triples.splits.copies import Copies
from dtransx.triples.splits.draws import (
    NEVER,
    THRESHOLDS,
    Drawing,
    Eligible,
    find_eligible,
    take_lowest,
)

UNASKED_SHARE, UNASKED_MOST = 0.05, 5000
FEWEST_TO_VALIDATE = 10  # fewer say nothing about when to stop


@dataclass(frozen=True)
class SplitRequest:
    split: Split
    given: set[str]
    """The splits that come in files of their own, and are taken as they are."""
    needs_validation: bool
    ancestry: Ancestry | None
    of_all_relations: bool = False
    """Whether validation triples that the user did not ask for ignore `split.relations`."""

    @property
    def unasked(self) -> bool:
        """Whether to hold out a few triples for validation that the user did not ask for."""
        return self.needs_validation and not self.split.valid and "valid" not in self.given

    @property
    def holds_out(self) -> bool:
        return bool(self.split.valid or self.split.test or self.unasked)

    @property
    def needs_pairs(self) -> bool:
        """Whether triples that link the same two entities must be compared."""
        return bool(self.holds_out or self.given or self.ancestry)


@dataclass
class Splits:
    held: SortedRuns = field(default_factory=dict)
    """The triples that leave training."""
    leaks: dict[str, Counter[str]] = field(default_factory=dict)
    """For each given split, how many of its triples training gives away."""
    learned_hashes: list[str] = field(default_factory=list)
    """The files that record what earlier runs learned."""
    summary: dict[str, Any] = field(default_factory=dict)


class _Supply(NamedTuple):
    candidates: int  # the training triples of the relations that may be held out
    unlearned: int  # of those, the ones that no earlier run has learned
    eligible: int  # of those, the ones that no entity or relation needs in training
    held_by_origin: int | None  # None unless the run is an update

    def usual(self, share: float) -> float:
        """That share of the new triples, and as many as the origin held out."""
        old = min(self.held_by_origin or 0, self.unlearned)
        return min(old + share * (self.unlearned - old), share * self.candidates)


def _count(amount: int | float, candidates: int) -> int:
    return max(1, round(amount * candidates)) if 0 < amount < 1 else int(amount)


def _most_held_out(split: Split, unasked: bool, candidates: int) -> int:
    asked = _count(split.test, candidates) + _count(split.valid, candidates)
    return asked + unasked * min(int(UNASKED_SHARE * candidates), UNASKED_MOST)


def _reduced(asked: dict[str, int], supply: _Supply) -> dict[str, int]:
    """Only an update may hold out fewer than were asked for."""
    total = sum(asked.values())
    if supply.held_by_origin is None or total >= supply.candidates:
        raise InputError(
            f"data.split: found no split that keeps every entity and relation in training: "
            f"{total:,} of {supply.candidates:,} triples are to be held out, and "
            f"{supply.eligible:,} can be spared (a triple goes with its mirror image and copies)"
        )
    most = min(supply.usual(total / supply.candidates), supply.eligible)
    sizes = {name: int(most * size / total) for name, size in asked.items()}
    if sizes["valid"] < min(asked["valid"], FEWEST_TO_VALIDATE):
        sizes["valid"] = 0
    return sizes


def _split_sizes(
    split: Split, unasked: bool, supply: _Supply
) -> tuple[dict[str, int], dict[str, int]]:
    """The size of each split, and the size asked for of those that come out smaller."""
    asked = {name: _count(getattr(split, name), supply.candidates) for name in ("test", "valid")}
    sizes = dict(asked) if sum(asked.values()) <= supply.eligible else _reduced(asked, supply)
    if unasked:
        size = min(int(supply.usual(UNASKED_SHARE)), UNASKED_MOST, supply.eligible - sizes["test"])
        sizes["valid"] = size if size >= FEWEST_TO_VALIDATE else 0
    return sizes, {name: size for name, size in asked.items() if sizes[name] < size}


def relation_ids(labels: Labels, wanted: Sequence[str], key: str) -> NDArray[np.int64]:
    """Of the relations that the setting `key` names."""
    ids = labels.resolve(wanted)
    if (ids < 0).any():
        known = ", ".join(map(repr, sorted(labels[:20]))) + (", ..." if len(labels) > 20 else "")
        raise InputError(
            f"{key}: no training triple has the relation "
            f"{wanted[int(ids.argmin())]!r}; the relations are {known}"
        )
    return ids


def _drawing(
    executor: Executor, graph: StoredGraph, request: SplitRequest, copies: Copies
) -> Drawing:
    salt = np.uint64(xxh3_64_intdigest(f"split {request.split.seed}".encode()))
    wanted = old = None
    if request.split.relations:
        wanted = relation_ids(graph.relations, request.split.relations, "data.split.relations")
    if request.ancestry and request.ancestry.missing:
        call = request.ancestry.origin, graph
        (old,) = executor.map("find-old-entities", old_entities, [call])
    return Drawing(salt, len(graph.entities), graph.relations.hashes(), wanted, copies, old)


def _enough_eligible(
    executor: Executor, parts: list[HashRange], request: SplitRequest, drawing: Drawing
) -> Eligible:
    """The eligible triples below the lowest threshold that has enough of them."""

    def needed(candidates: int) -> int:
        return _most_held_out(request.split, request.unasked, candidates) + MOST_LINKS

    sizes = drawing.copies.sizes
    candidates = int(sizes.sum() if drawing.wanted is None else sizes[drawing.wanted].sum())
    for threshold in THRESHOLDS:
        if threshold == NEVER or needed(candidates) < candidates * (threshold / NEVER):
            eligible = find_eligible(executor, parts, drawing, threshold)
            candidates = eligible.candidates
            if eligible.bins.sum() >= needed(candidates):
                break
    return eligible


def _hold_out(
    executor: Executor, parts: list[HashRange], request: SplitRequest, drawing: Drawing
) -> tuple[SortedRuns, dict[str, int]]:
    """The triples of each split, and the size asked for of those that come out smaller."""
    by_origin = request.ancestry.held_by_origin if request.ancestry else None

    def take(request: SplitRequest, drawing: Drawing) -> tuple[SortedRuns, int, dict[str, int]]:
        found = _enough_eligible(executor, parts, request, drawing)
        supply = _Supply(found.candidates, found.unlearned, int(found.bins.sum()), by_origin)
        sizes, asked = _split_sizes(request.split, request.unasked, supply)
        return *take_lowest(executor, parts[0].scratch, found, sizes), asked

    if not (request.unasked and request.of_all_relations) or drawing.wanted is None:
        held, _, asked = take(request, drawing)
        return held, asked
    # The test triples are drawn as ever, and then the validation triples from all that is left.
    held, above, asked = take(replace(request, needs_validation=False), drawing)
    second = replace(drawing, salt=~drawing.salt, wanted=None, earlier=(drawing, above))
    for name, runs in take(replace(request, split=Split()), second)[0].items():
        held.setdefault(name, []).extend(runs)
    return held, asked


def make_splits(
    executor: Executor,
    graph: StoredGraph,
    scratch: Folder,
    pairs: list[SortedRun],
    request: SplitRequest,
) -> Splits:
    """`pairs` are the triples of all splits, sorted by their pairs of entities."""
    splits = Splits()
    if not request.needs_pairs:
        return splits
    if request.ancestry:
        parts, splits.learned_hashes = with_learned(
            executor, graph, scratch, pairs, request.ancestry
        )
    else:
        parts = HashRange.share(executor, scratch, pairs)

    reported: dict[int, dict[str, Any]] = {}  # the relations that copy each other
    if request.holds_out:
        copies = Copies.find(executor, parts, graph, with_tests=False)
        drawing = _drawing(executor, graph, request, copies)
        splits.held, splits.summary["asked"] = _hold_out(executor, parts, request, drawing)
        if splits.held:
            reported = copies.describe(graph.relations, drawing.wanted, held=True)
    if request.given:
        copies = Copies.find(executor, parts, graph, with_tests=True)
        splits.leaks = {split: Counter() for split in request.given}
        for leaks in executor.stream("count-leaks", copies.count_leaks, zip(parts)):
            for split, total in splits.leaks.items():
                total.update(leaks[split])
        if any(total["copied_in_train"] for total in splits.leaks.values()):
            for key, copy in copies.describe(graph.relations, None, held=False).items():
                reported.setdefault(key, copy)
    splits.summary["copies"] = list(reported.values())
    return splits
