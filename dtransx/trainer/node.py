"""The task of one node in one step: take two hands, train their bucket, and return new blocks."""

import time

import numpy as np

from dtransx.layout import Grid
from dtransx.merger.replica import Parcel, Tally, open_loan
from dtransx.merger.rule import Touched, merge_replicas, merge_touched
from dtransx.recipes.user_files import pointing_into
from dtransx.routines.blas import one_blas_thread
from dtransx.routines.parts import Rows
from dtransx.routines.team import Team
from dtransx.trainer.bucket import Bucket, Meeting, meeting_triples
from dtransx.trainer.job import Job
from dtransx.trainer.threads import Seat


def lend_relations(job: Job, meeting: Meeting, parcel: Parcel) -> Parcel:
    """Only the relations that a bucket touches, for a table too large to send whole."""
    counts = np.bincount(meeting_triples(job.weights.shares, meeting)[:, 1])
    ids = np.flatnonzero(counts)
    return Parcel(touched=Touched(ids, np.asarray(parcel.relations)[ids], counts[ids]))


def train_node(
    job: Job,
    meeting: Meeting,
    epochs: range,
    sources: dict[int, int],
    relations: Parcel,
    *parcels: Parcel,
) -> Parcel:
    """A lone node meets the same bucket in every epoch, and so takes many ``epochs`` at once."""
    started, group, blocks = time.perf_counter(), meeting.group, meeting.blocks
    bucket = Bucket.of(meeting_triples(job.weights.shares, meeting), job.layout.grid, meeting)
    lent = open_loan(sources, parcels)
    table = np.concatenate([lent[block] for block in blocks])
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
    ends = np.cumsum([len(lent[block]) for block in blocks])
    trained = dict(zip(blocks, np.split(table, ends[:-1]), strict=True))
    return Parcel(trained, None, Touched(bucket.relations, touched, bucket.counts), tuple(tallies))


def merge_step(job: Job, is_first: bool, start: Parcel, *results: Parcel) -> Parcel:
    """The nodes' relations as one table again. It carries the tallies since the first step."""
    copies = [result.touched for result in results if result.touched]
    merged = merge_touched(job.recipe.built, np.asarray(start.relations), copies)
    parcels = results if is_first else (start, *results)
    return Parcel(relations=merged, tallies=tuple(t for parcel in parcels for t in parcel.tallies))


def warm_up(job: Job) -> None:
    """Compile what training calls, so that the run's clock measures training."""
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
