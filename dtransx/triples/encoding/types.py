"""Join the table of types with the entities, and find the types of each relation's two ends."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtransx.cluster.executor import Executor
from dtransx.errors import InputError
from dtransx.store.arrays import read_arrays, write_arrays
from dtransx.store.folder import Folder
from dtransx.store.graph import FINAL_TYPES, INHERITED, TYPES, TYPES_INDEX, StoredGraph
from dtransx.store.labels import Labels, hash_labels
from dtransx.store.types import UNTYPED, EntityTypes, TypeSets
from dtransx.triples.encoding.role_types import Ends, types_of_roles
from dtransx.triples.reading.chunks import NAMES, Chunk
from dtransx.triples.reading.counts import escape
from dtransx.triples.rows import mix, starts
from dtransx.triples.shuffle.ranges import HashRange

MOST_SETS = 1_000_000
_MANY_TYPES = 20  # in a toy graph, fewer may well have one entity each
_SETS = "type-sets.npz"


class _Matched(NamedTuple):
    """The entities of one range of hashes that have a type."""

    ids: NDArray[np.int32]
    places: NDArray[np.int32]  # of each one's types, among `sets`
    sets: list[tuple[str, ...]]
    others: int  # labels that are no entity


def _match(entities: Labels, part: HashRange) -> _Matched:
    table = part.read(NAMES)
    ids = entities.find(table["label"])
    others = len(table["hash"].filter(ids < 0).unique())
    types = table["name"].filter(ids >= 0).combine_chunks().dictionary_encode()
    keys = np.unique(ids[ids >= 0] << 32 | types.indices.to_numpy())
    ids, codes = keys >> 32, keys & 0xFFFFFFFF
    bounds = np.append(np.flatnonzero(starts(ids)), len(ids))
    sums = np.add.reduceat(mix(hash_labels(types.dictionary))[codes], bounds[:-1])
    _, examples, places = np.unique(sums, return_index=True, return_inverse=True)
    names = types.dictionary.to_pylist()
    sets = [
        tuple(sorted(names[code] for code in codes[bounds[at] : bounds[at + 1]])) for at in examples
    ]
    return _Matched(ids[bounds[:-1]].astype(np.int32), places.astype(np.int32), sets, others)


def _number_sets(
    executor: Executor, entities: Labels, scratch: Folder, chunks: list[Chunk]
) -> tuple[TypeSets, list[str], int]:
    """Also returns the types' names, and how many labels of the table are no entity."""
    parts = HashRange.share(executor, scratch, [chunk.labels["types"] for chunk in chunks])
    numbers: dict[tuple[str, ...], int] = {("",): UNTYPED}
    of_entity, others = np.zeros(len(entities), np.uint32), 0
    for found in executor.stream("match-types", _match, ((entities, part) for part in parts)):
        own = [numbers.setdefault(each, len(numbers)) for each in found.sets]
        of_entity[found.ids] = np.array(own, np.uint32)[found.places]
        others += found.others
        if len(numbers) > MOST_SETS:
            raise InputError(
                f"data.types: the entities have over {MOST_SETS:,} combinations of types; "
                "is the right column read as the type?"
            )
    names = sorted({name for each in numbers for name in each})
    codes = {name: code for code, name in enumerate(names)}
    members = np.array([codes[name] for each in numbers for name in each], np.int64)
    of_entity = of_entity.astype(np.min_scalar_type(len(numbers)))
    return TypeSets(of_entity, np.cumsum([0, *map(len, numbers)]), members), names, others


def _count_ends(graph: StoredGraph, scratch: Folder, split: str, part: int) -> Ends:
    sets, triples = read_arrays(scratch, _SETS, TypeSets), graph.read(split, part)
    roles = 2 * triples[:, 1:2].astype(np.int64) | np.array([1, 0])
    return Ends(*np.unique(roles << 32 | sets.of_entity[triples[:, ::2]], return_counts=True))


def _count_misfits(graph: StoredGraph, split: str, part: int) -> int:
    return int((~graph.types.fit_triples(graph.read(split, part))).sum())


def _refuse_other_table(graph: StoredGraph, names: list[str], sizes: np.ndarray) -> None:
    """Names, read as types, would let a query have only the answers that training has seen."""
    sizes = sizes[UNTYPED + 1 :]
    if not len(sizes):
        raise InputError(
            "data.types: none of its ids is an entity in training, such as "
            f"'{escape(graph.entities[0])}'; does it need a prefix, or other columns?"
        )
    if len(sizes) >= _MANY_TYPES and (sizes == 1).sum() > 0.9 * sizes.sum():
        raise InputError(
            "data.types: nearly every entity has a type of its own, such as "
            f"'{escape(names[1 + int(sizes.argmin())])}'; is the right column read as the type?"
        )


def store_types(
    executor: Executor, graph: StoredGraph, scratch: Folder, chunks: list[Chunk]
) -> None:
    """Add them to a graph that has all else. Only learned triples decide a role's types."""
    sets, names, others = _number_sets(executor, graph.entities, scratch, chunks)
    owners, types = sets.expand(np.arange(sets.size))
    sizes = np.bincount(types, np.bincount(sets.of_entity, minlength=sets.size)[owners])
    _refuse_other_table(graph, names, sizes)
    write_arrays(scratch, _SETS, sets)
    stages = {TYPES: ("train", INHERITED), FINAL_TYPES: ("valid",)}
    ends = Ends(np.empty(0, np.int64), np.empty(0))
    for name in stages if graph.has_unasked_validation else [TYPES]:
        calls = ((graph, scratch, *part) for part in graph.parts_of(*stages[name]))
        ends = reduce(Ends.join, executor.stream("count-types", _count_ends, calls), ends)
        of_roles, strays = types_of_roles(sets, ends, sizes)
        write_arrays(graph.folder, name, EntityTypes(sets, of_roles))
    final = StoredGraph(graph.folder, valid_is_learned=graph.has_unasked_validation)
    tested = [(final, *part) for part in graph.parts_of("test")]
    summary: dict[str, Any] = {
        "names": names,
        "sizes": sizes.astype(int).tolist(),
        "others": others,
        "strays": strays,
        "test_misfits": sum(executor.stream("check-types", _count_misfits, tested)),
    }
    graph.folder.write_json(TYPES_INDEX, summary)
