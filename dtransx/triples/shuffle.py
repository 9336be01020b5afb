"""Third stage: chunks become ids, and each triple goes to the ranges of its head and its tail.

A range then has every triple that touches its entities. That is all that sorting, counting,
finding mirror images and holding out need, so none of them looks at the whole graph.
"""

from dataclasses import dataclass

import numpy as np

from dtransx.store.folder import Folder
from dtransx.triples.chunks import CHUNK_ROWS, Chunk
from dtransx.triples.rows import Rows, distinct
from dtransx.triples.scratch import read_slice, scatter, write_slices
from dtransx.triples.tasks import Tasks
from dtransx.triples.vocabulary import Vocabulary


@dataclass(frozen=True)
class Shuffle:
    scratch: Folder
    chunks: list[Chunk]
    entities: Vocabulary
    relations: Vocabulary

    @property
    def ranges(self) -> int:
        return self.entities.ranges

    def run(self, tasks: Tasks) -> None:
        groups: list[list[int]] = [[]]
        rows = 0
        for number, chunk in enumerate(self.chunks):
            if rows >= CHUNK_ROWS // 2:
                groups.append([])
                rows = 0
            groups[-1].append(number)
            rows += chunk.rows
        tasks.map("encode-triples", self._encode, [(group,) for group in groups])

    def _encode(self, numbers: list[int]) -> None:
        for number in numbers:
            name = self.chunks[number].name
            heads, links, tails = (read_slice(self.scratch, f"{name}.rows", i) for i in range(3))
            entities, ranges = self.entities.chunk_ids(self.scratch, number)
            relations, _ = self.relations.chunk_ids(self.scratch, number)
            rows = np.column_stack([entities[heads], relations[links], entities[tails]])
            forward = scatter(rows, ranges[heads], self.ranges)
            mirrored = scatter(rows[:, ::-1], ranges[tails], self.ranges)
            write_slices(self.scratch, f"{name}.triples", forward + mirrored)

    def triples(self, split: str, part: int, *, mirrored: bool = False) -> Rows:
        """The sorted, distinct triples whose head is in this range.

        If `mirrored`, those whose tail is, as (tail, relation, head).
        """
        index = part + self.ranges * mirrored
        names = [f"{chunk.name}.triples" for chunk in self.chunks if chunk.split == split]
        pieces = [read_slice(self.scratch, name, index) for name in names]
        return distinct(np.concatenate([np.empty(0, np.int32), *pieces]).reshape(-1, 3))
