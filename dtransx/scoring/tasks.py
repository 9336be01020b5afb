"""Ranking on an executor: each task scans a span of the entities for a batch of triples.

The counts of the spans add up exactly, so the ranks do not depend on how the work is cut.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from math import prod
from typing import Any

import numpy as np

from dtransx.cluster.executor import Executor, Handle, TaskGraph
from dtransx.cluster.gpu import workers_for
from dtransx.cluster.memory import in_turn, task_budget
from dtransx.grid import even_ranges
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.known import ANSWER_BYTES, TripleReader, answers_by_span
from dtransx.scoring.ranks import EncodedQueries, TripleQueries, count_better
from dtransx.scoring.scan import AllowedEntities, Span

RANKED_AT_ONCE = 1 << 18  # of a split; fixed, since the order of a sum shows in its last digits
_MOST_PER_TASK, _FEWEST_PER_TASK = 8192, 512  # triples
_FEWEST_ENTITIES = 100_000  # in a span, since each also reads all the known triples
_SCORES_PER_TASK = 1 << 33  # about a minute, which is what a lost worker costs
_VECTORS_PER_TRIPLE = 12  # held while its two queries are made


def rank_triples(
    executor: Executor,
    embedding: Embedding,
    known: TripleReader,
    triples: np.ndarray,
    name: str,
    allowed: AllowedEntities | None = None,
) -> np.ndarray:
    """The ranks that ``rank`` gives, with the triples shared among the workers by relation."""
    ranks = np.empty((len(triples), 2, 2))
    if not len(triples):
        return ranks
    workers = workers_for(executor, embedding.on_gpu)
    gpus = [each.address for each in workers if each.gpu]
    slots = len(gpus) or sum(each.threads for each in workers)
    share = task_budget(workers) // 4  # for the queries, and as much for their known answers

    entities, *shape = embedding.entities.shape
    most_triples = max(share // (_VECTORS_PER_TRIPLE * 4 * prod(shape)), 1)
    count, spans = _cut(len(triples), entities, slots, min(most_triples, _MOST_PER_TASK))
    batches = np.array_split(np.argsort(triples[:, 1], kind="stable"), count)

    ranking = _Ranking(embedding, known, share // ANSWER_BYTES, allowed)
    graph, scanners = TaskGraph(), cycle(gpus or [None])
    # A few batches at a time, since the queries of each wait in memory for all its spans.
    step = count if len(spans) == 1 else -(-2 * slots // len(spans))
    for first in range(0, count, step):
        some = batches[first : first + step]
        handles = [ranking.add_tasks(graph, name, scanners, triples[own], spans) for own in some]
        ranks[np.concatenate(some)] = np.concatenate(executor.run(handles, gpus))
    return ranks


def _cut(triples: int, entities: int, slots: int, most: int) -> tuple[int, list[range]]:
    """The number of batches, of ``most`` triples each at most, and the spans of entities.

    ``slots`` tasks run at once. Each batch reads the whole table, so a large table is cut into
    spans before the triples are cut any further.
    """
    batches, most_spans = -(-triples // most), entities // _FEWEST_ENTITIES
    if most_spans < 2:
        wanted = -(-batches // slots) * slots
        return max(min(wanted, triples // _FEWEST_PER_TASK), batches), [range(entities)]
    tasks_per_slot = -(-2 * triples * entities // (_SCORES_PER_TASK * slots))
    spans = min(-(-tasks_per_slot * slots // batches), most_spans)
    batches = max(batches, min(slots // spans, triples // _FEWEST_PER_TASK))
    return batches, even_ranges(entities, spans)


@dataclass(frozen=True)
class _Ranking:
    """What every task is sent, and the steps that tasks run."""

    embedding: Embedding
    known: TripleReader
    most_answers: int
    allowed: AllowedEntities | None

    def add_tasks(
        self,
        graph: TaskGraph,
        name: str,
        scanners: Iterator[str | None],
        triples: np.ndarray,
        spans: list[range],
    ) -> Handle:
        """The tasks that rank a batch. Each that scans goes to the next of the ``scanners``."""
        if len(spans) == 1:
            return graph(name, next(scanners), self._task(_Ranking.rank, triples))
        ids = np.unique(triples[:, ::2])
        parts = np.array_split(ids, min(len(spans), len(ids)))
        vectors = [graph(name, None, self._task(_Ranking.read, part)) for part in parts]
        queries = graph(name, None, self._task(_Ranking.encode, triples), *vectors)
        counts = [
            graph(name, next(scanners), self._task(_Ranking.count, span), queries) for span in spans
        ]
        return graph(name, None, partial(_add_up, triples), *counts)

    def _task(self, step: Callable[..., Any], argument: Any) -> Callable[..., Any]:
        return partial(_run_step, step, self, argument)

    def rank(self, triples: np.ndarray) -> np.ndarray:
        """All steps at once, for a table of one span."""
        queries, entities = TripleQueries.of(triples), range(len(self.embedding.entities))
        return queries.ranks(self.count(entities, queries.encode(self.embedding)))

    def read(self, ids: np.ndarray) -> np.ndarray:
        return self.embedding.entities[ids]

    def encode(self, triples: np.ndarray, *parts: np.ndarray) -> EncodedQueries:
        """``parts`` hold the vectors of the triples' entities, in order of id."""
        queries, ids = TripleQueries.of(triples), np.unique(triples[:, ::2])
        places = ids.searchsorted(np.stack([queries.given, queries.answers]))
        return queries.encode(self.embedding, np.vstack(parts)[places])

    def count(self, entities: range, queries: EncodedQueries) -> np.ndarray:
        given, roles = queries.ids.given, queries.ids.roles
        spans = answers_by_span(self.known, given, roles, entities, self.most_answers)
        return count_better(self.embedding, queries, (Span(*span, self.allowed) for span in spans))


@in_turn()
def _run_step(step: Callable[..., Any], ranking: _Ranking, *arguments: Any) -> Any:
    """Dask keeps a task's arguments as long as its result, so tables are read into a copy."""
    return step(replace(ranking, embedding=replace(ranking.embedding)), *arguments)


def _add_up(triples: np.ndarray, *counts: np.ndarray) -> np.ndarray:
    return TripleQueries.of(triples).ranks(np.sum(counts, axis=0))
