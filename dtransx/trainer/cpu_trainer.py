"""Training one bucket with the threads of a node. No row has two writers, so there is no lock."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from dtransx.grid import PARTITIONED, REPLICATED
from dtransx.kernels.corruption import (
    FIRST_NEGATIVE,
    corrupt,
    shared_batches,
    shuffled,
    weight_columns,
)
from dtransx.kernels.per_sample import Scratch
from dtransx.kernels.rejection import Pool, first_rows
from dtransx.kernels.streams import stream
from dtransx.kernels.threads import ThreadPool
from dtransx.kernels.training import Hyperparameters, Rates, Rows
from dtransx.merger.rule import merge_copies
from dtransx.models.recipes.recipe import Recipe
from dtransx.shards.replica import LocalCopy
from dtransx.trainer.bucket import Bucket, StreamKey, sample_sources
from dtransx.trainer.schedule import deal, inner_parts, schedule

_LARGE_TABLE = 1 << 19  # bytes
_NUMBERS_PER_CALL = 1 << 17  # samples are made a stretch at a time, which stays in the cache


class Plan(Protocol):
    """What it needs of a ``TrainingPlan``. A trial has no more."""

    @property
    def recipe(self) -> Recipe: ...
    @property
    def batch_size(self) -> int: ...
    @property
    def hyperparameters(self) -> Hyperparameters: ...
    @property
    def head_shares(self) -> np.ndarray: ...


class CpuBucketTrainer:
    """The ``BucketTrainer`` that runs the recipe's compiled routine on a CPU."""

    def __init__(
        self,
        plan: Plan,
        bucket: Bucket,
        parameters: Mapping[str, Rows],
        threads: ThreadPool,
    ) -> None:
        self._plan, self._bucket, self._threads = plan, bucket, threads
        self._compiled = plan.recipe.compiled
        self._entities, self._relations = parameters[PARTITIONED], parameters[REPLICATED]

    def train(self, rates: Rates, key: StreamKey) -> float:
        bucket = self._bucket
        if not len(bucket.triples):
            return 0.0
        if self._compiled.shared:
            return self._shared(rates, key)
        if self._threads.size > 1:
            return self._tournament(rates, key)
        pool = first_rows(bucket.rows)
        return self._per_sample(bucket.records, pool, self._relations, rates, key)

    def _shared(self, rates: Rates, key: StreamKey) -> float:
        """Batches that share their negatives. The threads work on one batch together."""
        compiled, bucket = self._compiled, self._bucket
        largest = min(self._plan.batch_size, 2 * len(bucket.triples))
        sizes = largest, compiled.pieces.negatives
        sources = sample_sources(key)
        batches = shared_batches(bucket.records, bucket.pools, bucket.pool_of_row, sizes, sources)
        tables, hyperparameters = (self._entities, self._relations), self._plan.hyperparameters
        loss = compiled.routine(*tables, batches, largest, rates, hyperparameters, self._threads)
        return loss / 2  # both sides

    def _per_sample(
        self, triples: np.ndarray, pool: Pool, relations: Rows, rates: Rates, key: StreamKey
    ) -> float:
        """One thread's triples, each with its own negatives from ``pool``."""
        compiled, bucket, count = self._compiled, self._bucket, len(triples)
        width = FIRST_NEGATIVE + compiled.pieces.negatives
        stretch = max(_NUMBERS_PER_CALL // width, 1)
        buffer = np.empty((min(stretch, count), width + weight_columns(triples)), np.int32)
        scratch = Scratch.of(compiled.pieces)
        head_shares = self._plan.head_shares[bucket.relations]
        tables, hyperparameters = (self._entities, relations), self._plan.hyperparameters
        order = shuffled(count, stream(*key, "order"))
        loss = 0.0
        for first in range(0, count, stretch):
            chosen, source = order[first : first + stretch], stream(*key, "negatives", first)
            samples = buffer[: len(chosen)]
            corrupt(triples, chosen, head_shares, bucket.known, pool, source, samples)
            now = rates.between(first / count, (first + len(chosen)) / count)
            loss += compiled.routine(*tables, samples, now, hyperparameters, scratch)
        return loss

    def _tournament(self, rates: Rates, key: StreamKey) -> float:
        """The nodes' schedule again, with threads for nodes and runs of rows for blocks."""
        count, table = self._threads.size, self._relations.values
        self._bucket.index(self._threads)
        sub_buckets = self._bucket.sub_buckets
        runs, steps = sub_buckets.runs, schedule(2 * count, count)
        hands = deal(runs.count, 2 * count, stream(*key, "deal"))

        def train(thread: int, step: int) -> tuple[float, LocalCopy]:
            pair = steps[step][thread]
            assert pair, "no thread is idle where there are no spare hands"
            held = [hands[hand] for hand in pair]
            own, counts = sub_buckets.between(held, inner_parts(*pair), len(hands) - 1, len(table))
            together = sorted(held[0] + held[1])
            firsts = np.array(together, np.int64) * runs.block_rows
            pool = Pool(firsts, runs.block_rows, sum(map(runs.size, together)))
            ids, copy = np.flatnonzero(counts), np.empty_like(table)
            copy[ids] = table[ids]
            now = rates.between(step / len(steps), (step + 1) / len(steps))
            relations = self._relations._replace(values=copy)
            loss = self._per_sample(own, pool, relations, now, (*key, step, thread))
            return loss, LocalCopy(ids, copy[ids], counts[ids])

        total = 0.0
        for step in range(len(steps)):
            losses, copies = zip(*self._threads.each(train, step), strict=True)
            self._merge(copies)
            total += sum(losses)
        return total

    def _merge(self, copies: Sequence[LocalCopy]) -> None:
        """Merge the threads' relations in place. The threads share a large table's rows."""
        table = self._relations.values
        parts = self._threads.size if table.nbytes > _LARGE_TABLE else 1

        def merge(part: int) -> None:
            start, stop = len(table) * part // parts, len(table) * (part + 1) // parts
            own = [copy.within(start, stop) for copy in copies]
            table[start:stop] = merge_copies(self._compiled, REPLICATED, table[start:stop], own)

        if parts > 1:
            self._threads.each(merge)
        else:
            merge(0)
