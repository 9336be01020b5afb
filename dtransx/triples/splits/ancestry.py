"""The triples of the runs that an update comes from.

What they learned must never be held out, so it joins the pairs, by the hashes of its labels. Those
hashes that this run's own triples do not cover are stored with its graph, for its own updates.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dtransx.cluster.executor import Executor
from dtransx.store.folder import Folder
from dtransx.store.graph import (
    INHERITED,
    INHERITED_HELD_OUT,
    LEARNED_HASHES,
    StoredGraph,
    write_learned_hashes,
)
from dtransx.store.labels import Labels, hash_labels
from dtransx.triples.rows import Rows, mix, with_mirrors
from dtransx.triples.shuffle.pairs import (
    TRAIN,
    Hashes,
    by_hash,
    column,
    hash_pairs,
    read_pairs,
    write_pairs,
)
from dtransx.triples.shuffle.ranges import HashRange, SortedRuns, TaskSizes, pair_memory, write_rows
from dtransx.triples.shuffle.scratch import Slices, SortedRun, write_hashed, write_slices

Parts = Sequence[tuple[str, int]]  # of a stored graph: the split, and the part's number


@dataclass(frozen=True)
class Ancestry:
    graphs: list[StoredGraph]  # the origin's, and those of earlier runs that it has no record of
    inherited: list[StoredGraph]  # those whose labels and triples a frozen update keeps
    missing: str | None = None  # an earlier run whose triples cannot be found

    @property
    def origin(self) -> StoredGraph:
        return self.graphs[0]

    @property
    def held_by_origin(self) -> int:
        return sum(map(self.origin.count, self.origin.unlearned))


def old_entities(origin: StoredGraph, ours: StoredGraph) -> np.ndarray:
    """A bit for each of our entities: whether the origin has it."""
    found = [origin.entities.find(page["label"]) >= 0 for page in ours.entities.pages()]
    return np.packbits(np.concatenate(found), bitorder="little")


def _write_per_label(
    scratch: Folder, name: str, labels: Labels, of: Callable[[pa.Array], np.ndarray]
) -> Slices:
    """An eight-byte number for each label, in a file, since they may not fit in memory."""
    return write_slices(scratch, name, (of(p["label"].combine_chunks()) for p in labels.pages()))


def _look_up(scratch: Folder, table: Slices, ids: np.ndarray, dtype: type) -> np.ndarray:
    found: np.ndarray = np.empty(ids.shape, dtype)
    pages = len(table.offsets) - 1
    for page in range(0, pages, 64):
        span = table.span(page, min(page + 64, pages))
        inside = (ids >= span.start // 8) & (ids < span.stop // 8)
        if inside.any():
            found[inside] = np.frombuffer(span.read(scratch), dtype)[ids[inside] - span.start // 8]
    return found


def _batches(executor: Executor, graph: StoredGraph, splits: Sequence[str]) -> Iterator[Parts]:
    """Each batch reads a number for every entity, so there are as few as memory allows."""
    parts = graph.parts_of(*splits)
    count = min(
        TaskSizes.of(executor).tasks(pair_memory(sum(map(graph.count, splits)))), len(parts)
    )
    return (parts[start::count] for start in range(count))


def _read(graph: StoredGraph, parts: Parts) -> Rows:
    return np.concatenate([graph.read(*part) for part in parts])


def _hash_triples(
    scratch: Folder, name: str, graph: StoredGraph, entities: Slices, parts: Parts
) -> SortedRun:
    rows = _read(graph, parts)
    pairs, direction = hash_pairs(*_look_up(scratch, entities, rows[:, ::2], np.uint64).T)
    table = pa.table(
        [pairs, graph.relations.hashes()[rows[:, 1]], direction], schema=LEARNED_HASHES
    )
    return write_hashed(scratch, name, by_hash(table))


def _copy_hashes(scratch: Folder, name: str, graph: StoredGraph, part: int) -> SortedRun:
    return write_hashed(scratch, name, by_hash(graph.read_learned_hashes(part)))


def _hash_learned(executor: Executor, scratch: Folder, ancestry: Ancestry) -> list[SortedRun]:
    """Every triple that the earlier runs learned, in the form of `LEARNED_HASHES`."""
    runs = []
    for number, graph in enumerate(ancestry.graphs):
        stem = f"learned-{number}"
        call = scratch, f"{stem}.hashes", graph.entities, hash_labels
        (entities,) = executor.map("hash-origin", _write_per_label, [call])
        batches = enumerate(_batches(executor, graph, graph.learned))
        own = [(scratch, f"{stem}-{n}.own", graph, entities, parts) for n, parts in batches]
        older = [
            (scratch, f"{stem}-{n}.older", graph, n) for n in range(graph.learned_hash_parts or 0)
        ]
        runs += executor.map("hash-learned", _hash_triples, own)
        runs += executor.map("hash-learned", _copy_hashes, older)
    return runs


def _identities(pairs: Hashes, relations: Hashes, direction: np.ndarray) -> Hashes:
    return mix(mix(pairs + direction.astype(np.uint64)) + relations)


def _join_learned(
    folder: Folder, relations: Hashes, learned: HashRange, own: HashRange
) -> tuple[SortedRun, list[str]]:
    """The learned triples as pairs, and the files that keep those that training lacks."""
    table, ours = learned.read(LEARNED_HASHES), read_pairs(own)
    ours = ours.filter(column(ours, "source") == TRAIN)
    pairs, hashes, direction = (column(table, name) for name in LEARNED_HASHES.names)
    theirs, firsts = np.unique(_identities(pairs, hashes, direction), return_index=True)
    trained = _identities(
        column(ours, "hash"), relations[column(ours, "relation")], column(ours, "direction")
    )
    files = write_learned_hashes(folder, own.number, table.take(firsts[~np.isin(theirs, trained)]))
    ids = relations.searchsorted(hashes).clip(max=len(relations) - 1)
    kept = relations[ids] == hashes
    rows = np.zeros((kept.sum(), 3), np.int32)  # the ends are not needed, and may have no id
    rows[:, 1] = ids[kept]
    name = f"{own.number}.learned"
    return write_pairs(own.scratch, name, "learned", rows, pairs[kept], direction[kept]), files


def with_learned(
    executor: Executor,
    graph: StoredGraph,
    scratch: Folder,
    pairs: list[SortedRun],
    ancestry: Ancestry,
) -> tuple[list[HashRange], list[str]]:
    """The pairs in ranges, joined by what earlier runs learned; and the files that record that."""
    learned = _hash_learned(executor, scratch, ancestry)
    parts = HashRange.share(executor, scratch, pairs + learned)
    relations = graph.relations.hashes()
    calls = [(graph.folder, relations, part.within(learned), part.within(pairs)) for part in parts]
    joined, files = list(pairs), []
    for run, written in executor.stream("join-learned-triples", _join_learned, calls):
        joined.append(run)
        files += written
    return [part.within(joined) for part in parts], files


def _renumber(
    scratch: Folder,
    name: str,
    origin: StoredGraph,
    ids: tuple[Slices, Slices],
    undirected: np.ndarray,
    parts: Parts,
) -> SortedRun:
    rows, (entities, relations) = _read(origin, parts), ids
    rows[:, ::2] = _look_up(scratch, entities, rows[:, ::2], np.int64)
    rows[:, 1] = _look_up(scratch, relations, rows[:, 1], np.int64)
    return write_rows(scratch, name, with_mirrors(rows, undirected))


def inherit_triples(
    executor: Executor,
    scratch: Folder,
    ancestry: Ancestry,
    ours: StoredGraph,
    undirected: np.ndarray,
) -> SortedRuns:
    """The earlier triples in this run's ids, for a frozen update, which has all their labels."""
    runs: SortedRuns = {}
    for number, graph in enumerate(ancestry.inherited):
        calls = [
            (scratch, f"origin-{number}.{kind}", getattr(graph, kind), getattr(ours, kind).find)
            for kind in ("entities", "relations")
        ]
        ids = tuple(executor.map("renumber-origin", _write_per_label, calls))
        for name, splits in ((INHERITED, graph.learned), (INHERITED_HELD_OUT, graph.unlearned)):
            batches = enumerate(_batches(executor, graph, splits))
            work = [
                (scratch, f"{number}-{n}.{name}", graph, ids, undirected, parts)
                for n, parts in batches
            ]
            for run in executor.stream("renumber-origin", _renumber, work):
                runs.setdefault(name, []).append(run)
    return runs
