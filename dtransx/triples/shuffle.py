"""Third stage: chunks become sorted runs of ids, each triple as it is and as its mirror image.

The runs' pages show where to cut all triples into ranges of equal size, whatever the degrees: a hub
just spans several. A range has its triples beside the mirror images that sort among them. That is
all that sorting, counting and holding out need, so none of them looks at the whole graph.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dtransx.store.folder import Folder
from dtransx.triples import scratch as files
from dtransx.triples.chunks import Chunk
from dtransx.triples.rows import Rows, distinct
from dtransx.triples.scratch import Keys, Run, Span, write_slices
from dtransx.triples.sizes import row_memory
from dtransx.triples.tasks import Tasks
from dtransx.triples.vocabulary import Lookup, Vocabulary

MIRRORED = "mirrored"  # beside the splits: the training triples as (tail, relation, head)


def _keys(rows: Rows) -> NDArray[np.bytes_]:
    """One value for each row, which sorts as the row does."""
    return rows.astype(">i4", order="C").view("S12").ravel()


def write_rows(scratch: Folder, name: str, rows: Rows) -> Run:
    rows, page = distinct(rows), files.PAGE
    pages = (rows[start : start + page] for start in range(0, len(rows), page))
    return Run(write_slices(scratch, name, pages), _keys(rows[::page]), len(rows))


@dataclass(frozen=True)
class Range:
    """A task's share of the runs."""

    scratch: Folder
    number: int
    keys: Keys
    spans: dict[str, list[Span]]

    def read(self, spans: Iterable[Span]) -> Rows:
        found = [np.empty((0, 3), np.int32)]
        for span in spans:
            rows = np.frombuffer(span.read(self.scratch), np.int32).reshape(-1, 3)
            found.append(rows[self.keys.among(_keys(rows))].copy())
        return np.concatenate(found)

    def triples(self, *splits: str) -> Rows:
        """Sorted and distinct."""
        return distinct(self.read(span for split in splits for span in self.spans.get(split, ())))


@dataclass(frozen=True)
class Shuffle:
    scratch: Folder
    runs: dict[str, list[Run]]
    cuts: NDArray[np.bytes_]

    def ranges(self) -> Iterator[Range]:
        for number, keys in enumerate(Keys.between(self.cuts)):
            spans = {split: keys.spans(runs) for split, runs in self.runs.items()}
            yield Range(self.scratch, number, keys, spans)


def _ids(scratch: Folder, chunks: list[Span], entities: Lookup, relations: Lookup) -> Rows:
    found = []
    for span, ends, links in zip(
        chunks, entities.read(scratch), relations.read(scratch), strict=True
    ):
        places = np.frombuffer(span.read(scratch), np.int32).reshape(3, -1)
        found.append(np.column_stack([ends[places[0]], links[places[1]], ends[places[2]]]))
    return np.concatenate(found)


def _encode(
    scratch: Folder, number: int, split: str, chunks: list[Span], *lookups: Lookup
) -> dict[str, Run]:
    rows = _ids(scratch, chunks, *lookups)
    views = {split: rows, MIRRORED: rows[:, ::-1]} if split == "train" else {split: rows}
    return {name: write_rows(scratch, f"{number}.{name}", view) for name, view in views.items()}


def _groups(tasks: Tasks, chunks: list[Chunk]) -> Iterator[tuple[int, int]]:
    """Stretches of one split's chunks that a task sorts together."""
    total = sum(chunk.rows for chunk in chunks)
    most, first, rows = total / tasks.sizes.tasks(row_memory(total)), 0, 0
    for number, chunk in enumerate(chunks):
        if rows and (rows + chunk.rows > most or chunk.split != chunks[first].split):
            yield first, number
            first, rows = number, 0
        rows += chunk.rows
    yield first, len(chunks)


def shuffle(
    tasks: Tasks, scratch: Folder, chunks: list[Chunk], vocabularies: list[Vocabulary]
) -> Shuffle:
    """`chunks` are those of triples."""
    calls = []
    for first, stop in _groups(tasks, chunks):
        places = [chunk.places for chunk in chunks[first:stop]]
        lookups = [vocabulary.lookup(first, stop) for vocabulary in vocabularies]
        calls.append((scratch, first, chunks[first].split, places, *lookups))
    runs: dict[str, list[Run]] = {}
    for written in tasks.stream("encode-triples", _encode, calls):
        for split, run in written.items():
            runs.setdefault(split, []).append(run)
    every = [run for some in runs.values() for run in some]
    count = tasks.sizes.tasks(row_memory(sum(run.records for run in every)))
    firsts = np.sort(np.concatenate([run.firsts for run in every]))
    return Shuffle(scratch, runs, np.unique(firsts[np.arange(1, count) * len(firsts) // count]))
