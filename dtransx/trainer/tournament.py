"""A group's epochs, as calls on handles. There is no central copy: blocks go from node to node."""

from collections.abc import Sequence
from functools import partial

from dtransx.cluster.calls import Call, Handle, at_once
from dtransx.lanes.streams import stream
from dtransx.merger.replica import Parcel, Replica, open_loan, part_of
from dtransx.trainer.bucket import Meeting
from dtransx.trainer.job import Job
from dtransx.trainer.node import lend_relations, merge_step, train_node
from dtransx.trainer.schedule import deal, schedule, turn

_WHOLE_RELATIONS = 4 << 20  # bytes; picking rows out of a smaller table costs more than it saves


def meetings_of(job: Job, group: int, epoch: int) -> list[list[Meeting]]:
    """By step, the meetings that hold any block."""
    nodes = job.layout.pib.nodes[group]
    hands = deal(job.layout.grid.count, 2 * nodes, stream(job.seed, "deal", epoch, group))
    steps = schedule(len(hands), nodes)

    def meeting(step: int, node: int, a: int, b: int) -> Meeting:
        turns = turn(a, b), turn(b, a)
        return Meeting(group, node, step, len(steps), (hands[a], hands[b]), turns, len(hands) - 1)

    return [
        [
            meeting(step, node, *pair)
            for node, pair in enumerate(pairs)
            if pair and (hands[pair[0]] or hands[pair[1]])
        ]
        for step, pairs in enumerate(steps)
    ]


def train_epochs(
    call: Call, job: Job, replica: Replica, epochs: range, workers: Sequence[str | None]
) -> None:
    """Advance the replica's handles, with one call for each node and step."""
    group, is_first = replica.group, True
    table_bytes = 4 * job.recipe.built.rows["relation"].size * len(job.head_shares)
    alone = job.layout.pib.nodes[group] == 1
    for together in [epochs] if alone else (range(epoch, epoch + 1) for epoch in epochs):
        for meetings in meetings_of(job, group, together.start):
            home, results = replica.relations.worker, []
            for meeting in meetings:
                worker, relations = workers[meeting.node], replica.relations
                if worker != home and table_bytes > _WHOLE_RELATIONS:
                    lend = partial(lend_relations, job, meeting)
                    relations = call(f"lend-relations-group{group}", home, lend, relations)
                loan = replica.lend(call, meeting.blocks, worker)
                train = partial(train_node, job, meeting, together, loan.sources)
                name = f"train-group{group}-node{meeting.node}"
                result = call(name, worker, train, relations, *loan.handles)
                for block in meeting.blocks:
                    replica[block] = result
                if worker != workers[0]:
                    name = f"return-relations-group{group}"
                    result = part_of(call, name, result, "touched", "tallies")
                results.append(result)
            merge, name = partial(merge_step, job, is_first), f"merge-relations-group{group}"
            replica.relations = call(name, workers[0], merge, replica.relations, *results)
            is_first = False


def _train_group(
    job: Job, group: int, epochs: range, sources: dict[int, int], relations: Parcel, *lent: Parcel
) -> Parcel:
    start = Handle(Parcel(open_loan(sources, lent)))
    replica = Replica(job.layout.pib, group, [start] * len(sources), Handle(relations))
    train_epochs(at_once, job, replica, epochs, [None] * job.layout.pib.nodes[group])
    blocks = {block: handle.value.blocks[block] for block, handle in enumerate(replica.blocks)}
    merged = replica.relations.value
    return Parcel(blocks, merged.relations, tallies=merged.tallies)


def train_epochs_in_one_call(
    call: Call, job: Job, replica: Replica, epochs: range, worker: str | None
) -> None:
    """The same bits as ``train_epochs``, for a group whose nodes would only take turns."""
    group, blocks = replica.group, range(job.layout.grid.count)
    loan = replica.lend(call, blocks, worker)
    train = partial(_train_group, job, group, epochs, loan.sources)
    result = call(f"train-group{group}", worker, train, replica.relations, *loan.handles)
    for block in blocks:
        replica[block] = result
    name = f"return-relations-group{group}"
    replica.relations = part_of(call, name, result, "relations", "tallies")
