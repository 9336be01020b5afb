"""Training one bucket with the threads of a node. No row has two writers, so there is no lock."""

from dataclasses import dataclass

import numpy as np

from dtransx.lanes.cache import kernel
from dtransx.lanes.streams import stream
from dtransx.layout import Grid
from dtransx.merger.rule import Touched, merge_touched
from dtransx.routines.parts import Rates, Rows
from dtransx.routines.per_sample import Scratch
from dtransx.routines.team import Team
from dtransx.sampling.corruption import FIRST_NEGATIVE, corrupt, shared_batches, shuffled
from dtransx.sampling.rejection import Pool, first_rows
from dtransx.trainer.bucket import Bucket
from dtransx.trainer.job import Job
from dtransx.trainer.schedule import deal, meetings, schedule

_RUNS_PER_HAND = 4
_NUMBERS_PER_CALL = 1 << 17  # samples are made a stretch at a time, which stays in the cache

Place = tuple[int | str, ...]


@kernel
def _sort_by_meeting(
    triples: np.ndarray,
    hand_of_run: np.ndarray,
    run_rows: int,
    between: np.ndarray,
    inside: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The triples in the order of their meetings, and where each meeting starts."""
    meeting, starts = np.empty(len(triples), np.uint32), np.zeros(between.max() + 2, np.int64)
    for n in range(len(triples)):
        one = hand_of_run[np.uint32(triples[n, 0]) // np.uint32(run_rows)]
        other = hand_of_run[np.uint32(triples[n, 2]) // np.uint32(run_rows)]
        own = inside[one, np.uint32(n) % np.uint32(inside.shape[1])]
        meeting[n] = own if one == other else between[one, other]
        starts[meeting[n] + 1] += 1
    starts = np.cumsum(starts)
    out, cursors = np.empty_like(triples), starts.copy()
    for n in range(len(triples)):
        for column in range(3):
            out[cursors[meeting[n]], column] = triples[n, column]
        cursors[meeting[n]] += 1
    return out, starts


@dataclass(frozen=True)
class Seat:
    """What a node holds in one step. Training changes its rows in place."""

    job: Job
    bucket: Bucket
    entities: Rows
    relations: Rows
    team: Team

    def train(self, rates: Rates, place: Place) -> float:
        """Train every triple once, and return the summed loss."""
        if not len(self.bucket.triples):
            return 0.0
        if self.job.recipe.built.shared:
            return self._shared(rates, place)
        if self.team.size > 1:
            return self._tournament(rates, place)
        pool = first_rows(self.bucket.rows)
        return self._per_sample(self.bucket.triples, pool, self.relations, rates, place)

    def _shared(self, rates: Rates, place: Place) -> float:
        built, bucket = self.job.recipe.built, self.bucket
        largest = min(self.job.batch_size, 2 * len(bucket.triples))
        sizes = largest, built.pieces.negatives
        sources = stream(*place, "order"), stream(*place, "negatives")
        batches = shared_batches(bucket.triples, bucket.pools, bucket.pool_of_row, sizes, sources)
        tables = self.entities, self.relations
        both_sides = built.routine(*tables, batches, largest, rates, self.job.numbers, self.team)
        return both_sides / 2

    def _per_sample(
        self, triples: np.ndarray, pool: Pool, relations: Rows, rates: Rates, place: Place
    ) -> float:
        built, count = self.job.recipe.built, len(triples)
        width = FIRST_NEGATIVE + built.pieces.negatives
        stretch = max(_NUMBERS_PER_CALL // width, 1)
        room, scratch = np.empty((min(stretch, count), width), np.int32), Scratch.of(built.pieces)
        head_shares, numbers = self.job.head_shares[self.bucket.relations], self.job.numbers
        order, loss = shuffled(count, stream(*place, "order")), 0.0
        for first in range(0, count, stretch):
            chosen, source = order[first : first + stretch], stream(*place, "negatives", first)
            samples = room[: len(chosen)]
            corrupt(triples, chosen, head_shares, self.bucket.known, pool, source, samples)
            now = rates.between(first / count, (first + len(chosen)) / count)
            loss += built.routine(self.entities, relations, samples, now, numbers, scratch)
        return loss

    def _tournament(self, rates: Rates, place: Place) -> float:
        """The nodes' schedule again, with runs of rows for blocks and threads for seats."""
        seats, bucket = self.team.size, self.bucket
        runs = Grid.cut(bucket.rows, 2 * seats * _RUNS_PER_HAND)
        hands = deal(runs.count, 2 * seats, stream(*place, "deal"))
        hand_of_run = np.empty(runs.count, np.int64)
        for hand, own in enumerate(hands):
            hand_of_run[own] = hand
        belongs = meetings(2 * seats, seats)
        triples, starts = _sort_by_meeting(bucket.triples, hand_of_run, runs.block_rows, *belongs)
        steps, loss, _ = schedule(2 * seats, seats), 0.0, bucket.known  # before threads race for it

        def train(thread: int, step: int) -> tuple[float, Touched]:
            own = triples[starts[step * seats + thread] : starts[step * seats + thread + 1]]
            held = sorted(run for hand in steps[step][thread] or () for run in hands[hand])
            firsts = np.array(held, np.int64) * runs.block_rows
            pool = Pool(firsts, runs.block_rows, sum(map(runs.size, held)))
            counts = np.bincount(own[:, 1])
            ids, copy = np.flatnonzero(counts), np.empty_like(self.relations.values)
            copy[ids] = self.relations.values[ids]
            now = rates.between(step / len(steps), (step + 1) / len(steps))
            relations = self.relations._replace(values=copy)
            value = self._per_sample(own, pool, relations, now, (*place, step, thread))
            return value, Touched(ids, copy[ids], counts[ids])

        for step in range(len(steps)):
            values, copies = zip(*self.team.each(train, step), strict=True)
            start = self.relations.values
            start[:] = merge_touched(self.job.recipe.built, start, copies)
            loss += sum(values)
        return loss
