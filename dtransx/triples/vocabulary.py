"""Second stage: labels get their ids, one range of hashes to a task.

Labels of the training triples, and bare ones, take the ids from 0, in the order of (hash, label).
Those that only validation or test have take the ids above, so that their triples can be counted
without repeats.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dtransx.config.data import SPLITS
from dtransx.errors import InputError
from dtransx.store.folder import Folder
from dtransx.store.labels import write_index, write_part
from dtransx.triples.chunks import Chunk
from dtransx.triples.scratch import read_hashed, read_slice, write_slices
from dtransx.triples.tasks import Tasks

KINDS = ("entities", "relations")
MAX_LABELS = 2**31 - 1


@dataclass(frozen=True)
class _Part:
    seen: int
    unseen: int
    named: int
    bare: int
    pages: list[list[int]]
    unseen_examples: list[str]


@dataclass(frozen=True)
class Vocabulary:
    """Where the ids of each range begin. Small, whatever the number of labels."""

    kind: str
    seen_starts: NDArray[np.int64]
    unseen_starts: NDArray[np.int64]
    named: int
    bare: int  # of the seen, those in no training triple
    unseen_examples: list[str]

    @property
    def ranges(self) -> int:
        return len(self.seen_starts) - 1

    @property
    def seen(self) -> int:
        return int(self.seen_starts[-1])

    @property
    def unseen(self) -> int:
        return int(self.unseen_starts[-1]) - self.seen

    def range_of(self, ids: NDArray[np.int32]) -> NDArray[np.int64]:
        starts = np.concatenate([self.seen_starts[:-1], self.unseen_starts[:-1]])
        return (starts.searchsorted(ids, "right") - 1) % self.ranges

    def chunk_ids(self, scratch: Folder, chunk: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """The id and the range of each label of a chunk."""
        pieces = []
        for part in range(self.ranges):
            ranks = read_slice(scratch, f"{self.kind}-{part}.ranks", chunk)
            seen, unseen = self.seen_starts[part] + ranks, self.unseen_starts[part] + ~ranks
            pieces.append(np.where(ranks >= 0, seen, unseen).astype(np.int32))
        return np.concatenate(pieces), np.repeat(np.arange(self.ranges), list(map(len, pieces)))


def _number(
    folder: Folder, scratch: Folder, chunks: list[Chunk], kind: str, part: int, parts: int
) -> _Part:
    """Store one range's labels, and tell each chunk their ranks in it (negative if unseen)."""
    holders = [chunk for chunk in chunks if chunk.split in SPLITS]
    holders += [chunk for chunk in chunks if chunk.split == kind]
    tables = [read_hashed(scratch, f"{chunk.name}.{kind}", part, parts) for chunk in holders]
    sizes = list(map(len, tables))
    occurrences = pa.concat_tables(tables)
    encoded = occurrences["label"].dictionary_encode().combine_chunks()
    codes = encoded.indices.to_numpy()
    hashes = np.empty(len(encoded.dictionary), np.uint64)
    hashes[codes] = occurrences["hash"].to_numpy()
    trained = np.zeros(len(hashes), bool)
    trained[codes[np.repeat([chunk.split == "train" for chunk in holders], sizes)]] = True
    in_triples = int(trained.sum())
    trained[codes[np.repeat([chunk.split == kind for chunk in holders], sizes)]] = True

    order = np.argsort(hashes)
    if (np.diff(hashes[order]) == 0).any():
        both = pa.table({"hash": hashes, "label": encoded.dictionary})
        order = pc.sort_indices(both, [("hash", "ascending"), ("label", "ascending")]).to_numpy()
    seen, unseen = order[trained[order]], order[~trained[order]]
    ranks = np.empty(len(hashes), np.int32)
    ranks[seen], ranks[unseen] = np.arange(len(seen)), ~np.arange(len(unseen))
    write_slices(scratch, f"{kind}-{part}.ranks", np.split(ranks[codes], np.cumsum(sizes)[:-1]))

    columns = {"label": encoded.dictionary.take(seen)}
    named = 0
    if sources := [f"{chunk.name}.names" for chunk in chunks if chunk.split == "names"]:
        names = pa.concat_tables(read_hashed(scratch, name, part, parts) for name in sources)
        columns["name"] = names["name"].take(pc.index_in(columns["label"], names["label"]))
        named = len(seen) - columns["name"].null_count
    pages = write_part(folder / kind, part, pa.table(columns), hashes[seen])
    examples = [label[:200] for label in encoded.dictionary.take(unseen[:3]).to_pylist()]
    return _Part(len(seen), len(unseen), named, len(seen) - in_triples, pages, examples)


def _number_range(
    folder: Folder, scratch: Folder, chunks: list[Chunk], part: int, parts: int
) -> dict[str, _Part]:
    return {kind: _number(folder, scratch, chunks, kind, part, parts) for kind in KINDS}


def build_vocabularies(
    tasks: Tasks, folder: Folder, scratch: Folder, chunks: list[Chunk], ranges: int
) -> list[Vocabulary]:
    """Store the labels of entities and of relations."""
    calls = [(folder, scratch, chunks, part, ranges) for part in range(ranges)]
    results = tasks.map("number-labels", _number_range, calls)
    vocabularies = []
    for kind in KINDS:
        parts = [result[kind] for result in results]
        seen = np.cumsum([0, *(part.seen for part in parts)])
        unseen = np.cumsum([seen[-1], *(part.unseen for part in parts)])
        if unseen[-1] > MAX_LABELS:
            raise InputError(f"data: {unseen[-1]:,} {kind} are over the limit of {MAX_LABELS:,}")
        pages = [page for part in parts for page in part.pages]
        write_index(folder / kind, pages, named=any(chunk.split == "names" for chunk in chunks))
        examples = [label for part in parts for label in part.unseen_examples][:3]
        named, bare = sum(part.named for part in parts), sum(part.bare for part in parts)
        vocabularies.append(Vocabulary(kind, seen, unseen, named, bare, examples))
    return vocabularies
