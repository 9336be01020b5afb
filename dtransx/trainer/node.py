"""The tasks that train: take two hands, train their bucket, and return new blocks."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from threading import Condition
from typing import NamedTuple

import numpy as np

from dtransx.cluster.allowance import give_back
from dtransx.layout import Grid
from dtransx.merger.replica import Parcel, Tally, open_loan
from dtransx.merger.rule import Touched, merge_replicas, merge_touched
from dtransx.recipes.user_files import pointing_into
from dtransx.routines.blas import one_blas_thread
from dtransx.routines.parts import Rows
from dtransx.routines.team import Team
from dtransx.trainer.bucket import Bucket, Meeting, meeting_triples
from dtransx.trainer.job import Job
from dtransx.trainer.room import Room, room_for
from dtransx.trainer.threads import Seat

_rooms: Counter[str] = Counter()  # that are in use in this process, by the run's graph
_left = Condition()


class Step(NamedTuple):
    """Where the bucket is the same in every epoch, one step takes many ``epochs``."""

    epochs: range
    meetings: list[Meeting]


@contextmanager
def _room(job: Job, group: int, sources: dict[int, int], lent: Sequence[Parcel]) -> Iterator[Room]:
    with _left:
        _rooms[str(job.graph)] += 1
    try:
        if job.store:
            give_back()  # the room may take all that there is
        yield room_for(job, group, open_loan(sources, lent))
    finally:
        with _left:
            _rooms.subtract([str(job.graph)])
            _left.notify_all()


def lend_relations(job: Job, meeting: Meeting, parcel: Parcel) -> Parcel:
    """Only the relations that a bucket touches, for a table too large to send whole."""
    counts = np.bincount(meeting_triples(job.weights.shares, meeting)[:, 1])
    ids = np.flatnonzero(counts)
    return Parcel(touched=Touched(ids, np.asarray(parcel.relations)[ids], counts[ids]))


def _meet(job: Job, meeting: Meeting, epochs: range, room: Room, relations: Parcel) -> Parcel:
    """Train one bucket. The entities stay in the room; the result has the relations."""
    table, group, blocks = room.take(meeting.blocks), meeting.group, meeting.blocks
    started = time.perf_counter()
    bucket = Bucket.of(meeting_triples(job.weights.shares, meeting), job.layout.grid, meeting)
    entities = Rows(table, np.concatenate([job.entity_boosts(group, block) for block in blocks]))
    if relations.relations is not None:
        touched = relations.relations[bucket.relations]
    else:
        assert relations.touched is not None
        touched = relations.touched.rows.copy()

    tallies = []
    with Team(job.layout.threads[group]) as team, one_blas_thread():
        seat = Seat(
            job, bucket, entities, Rows(touched, job.relation_boosts(bucket.relations)), team
        )
        for epoch in epochs:
            span = meeting.step / meeting.steps, (meeting.step + 1) / meeting.steps
            place = job.seed, epoch, group, meeting.step, meeting.node
            loss, now = seat.train(job.rates(epoch).between(*span), place), time.perf_counter()
            tallies.append(Tally(epoch, group, len(bucket.triples), loss, now - started))
            started = now
    return Parcel(touched=Touched(bucket.relations, touched, bucket.counts), tallies=tuple(tallies))


def train_node(
    job: Job,
    meeting: Meeting,
    epochs: range,
    sources: dict[int, int],
    relations: Parcel,
    *lent: Parcel,
) -> Parcel:
    with _room(job, meeting.group, sources, lent) as room:
        return replace(_meet(job, meeting, epochs, room, relations), blocks=room.leave())


def merge_step(job: Job, is_first: bool, start: Parcel, *results: Parcel) -> Parcel:
    """The nodes' relations as one table again. It carries the tallies since the first step."""
    copies = [result.touched for result in results if result.touched]
    merged = merge_touched(job.recipe.built, np.asarray(start.relations), copies)
    parcels = results if is_first else (start, *results)
    return Parcel(relations=merged, tallies=tuple(t for parcel in parcels for t in parcel.tallies))


def train_group(
    job: Job,
    group: int,
    steps: Sequence[Step],
    sources: dict[int, int],
    relations: Parcel,
    *lent: Parcel,
) -> Parcel:
    """Every node's meetings in turn, in one room."""
    with _room(job, group, sources, lent) as room:
        for step in steps:
            results = [_meet(job, each, step.epochs, room, relations) for each in step.meetings]
            relations = merge_step(job, step is steps[0], relations, *results)
        return replace(relations, blocks=room.leave())


def warm_up(job: Job) -> None:
    """Compile what training calls, so that the run's clock measures training."""
    with _left:  # Dask cannot stop the tasks of a failed attempt, and they need their memory
        _left.wait_for(lambda: not _rooms[str(job.graph)])
    built = job.recipe.built
    with pointing_into(*built.sources):
        rng = np.random.default_rng(0)
        rows = {kind: row.start(rng, 2) for kind, row in built.rows.items()}
        ones = np.ones(2, np.float32)
        for kind, values in rows.items():
            merge_replicas(built, kind, [values, values.copy()], np.stack([ones, ones]) / 2)
        entities, relations = (Rows(values, ones) for values in rows.values())
        meeting = Meeting(0, 0, 0, 1, ([0], [1]), (0, 0), 1)
        bucket = Bucket.of(np.array([[0, 0, 1]], np.int32), Grid(2, 1), meeting)
        for threads in {min(threads, 2) for threads in job.layout.threads}:
            with Team(threads) as team:
                Seat(job, bucket, entities, relations, team).train(job.rates(0), ())
