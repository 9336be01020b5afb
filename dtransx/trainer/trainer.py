"""The crew's side of training: it holds handles, and never a table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dtransx.cluster.calls import Graph, Handle, submit
from dtransx.cluster.capacity import place, seats
from dtransx.cluster.crew import Crew
from dtransx.layout import Grid
from dtransx.merger.reduce import merge_groups
from dtransx.merger.replica import Parcel, Replica, Tally, open_loan, part_of
from dtransx.store.checkpoint import Checkpoint, CheckpointWriter, Digests, Sheet
from dtransx.store.folder import Folder
from dtransx.trainer.job import Job
from dtransx.trainer.node import warm_up
from dtransx.trainer.tournament import train_epochs, train_epochs_in_one_call

Source = Callable[[str, Grid, int], np.ndarray]  # the rows of a kind and a block


def _load_shard(source: Source, grid: Grid, blocks: Sequence[int]) -> Parcel:
    return Parcel({block: source("entity", grid, block) for block in blocks})


def _load_relations(source: Source, grid: Grid) -> Parcel:
    return Parcel(relations=source("relation", grid, 0))


def _stored(
    checkpoint: Checkpoint, sheets: dict[str, Sheet], kind: str, _: Grid, block: int
) -> np.ndarray:
    return checkpoint.read(sheets[kind].columns, block)


def _save_blocks(writer: CheckpointWriter, sources: dict[int, int], *parcels: Parcel) -> Digests:
    digests: Digests = {}
    for block, rows in open_loan(sources, parcels).items():
        digests |= writer.write("entity", block, rows)
    return digests


def _save_relations(writer: CheckpointWriter, parcel: Parcel) -> Digests:
    return writer.write("relation", 0, np.asarray(parcel.relations))


class Trainer:
    """Call ``load`` or ``resume`` first. Each starts a new graph, with no history to replay."""

    def __init__(self, crew: Crew, job: Job, epochs_per_round: int) -> None:
        self._crew, self._job, self._epochs_per_round = crew, job, epochs_per_round
        self._groups, self._pib = job.weights.groups, job.layout.pib
        relations = len(job.head_shares)
        grids = {"entity": job.layout.grid, "relation": Grid(relations, relations)}
        self._sheets = {
            kind: Sheet(
                grids[kind], tuple(row.columns()), frozenset(c.name for c in row.parameters())
            )
            for kind, row in job.recipe.built.rows.items()
        }
        self._warm: set[str] = set()
        self.tasks = 0  # in the last call of train

    def _seat_nodes(self) -> None:
        workers, threads = self._crew.client.nthreads(), max(self._job.layout.threads)
        self._addresses = addresses = seats(workers, threads)
        self._seats = place(
            workers, self._pib.nodes, threads, self._job.weights.shares.sizes.tolist()
        )
        self._workers = [[addresses[seat] for seat in own] for own in self._seats]
        cold = {address for own in self._workers for address in own if address} - self._warm
        graph = Graph()
        self._gather([graph("compile", address, partial(warm_up, self._job)) for address in cold])
        self._warm |= cold

    def _gather(self, handles: list[Handle]) -> list[Any]:
        return self._crew.gather(submit(self._crew, handles))

    def load(self, source: Source) -> None:
        """Each node of the first group loads its shard, and lends it to the other groups."""
        self._seat_nodes()
        graph, group = Graph(), self._groups[0]
        workers, blocks = self._workers[group], []
        for rank, shard in enumerate(self._pib.shards(group)):
            if shard:
                load = partial(_load_shard, source, self._sheets["entity"].grid, shard)
                blocks += [graph(f"load-node{rank}", workers[rank], load, holds=len(shard))] * len(
                    shard
                )
        load = partial(_load_relations, source, self._sheets["relation"].grid)
        self._model = Replica(self._pib, group, blocks, graph("load-relations", workers[0], load))
        submit(self._crew, [*blocks, self._model.relations])

    def resume(self, checkpoint: Checkpoint) -> None:
        self.load(partial(_stored, checkpoint, self._sheets))

    def _train_group(
        self, graph: Graph, job: Job, group: int, own: list[int], epochs: range
    ) -> Replica:
        replica = Replica(job.layout.pib, group, self._model.blocks, self._model.relations)
        workers = [self._addresses[seat] for seat in own]
        if len(set(own)) == 1:
            train_epochs_in_one_call(graph, job, replica, epochs, workers[0])
        else:
            train_epochs(graph, job, replica, epochs, workers)
        return replica

    def _round(self, graph: Graph, epochs: range) -> list[Handle]:
        job = self._job
        if len(self._groups) > 1 and epochs.start < job.warmup_epochs:
            everyone = [seat for own in self._seats for seat in own]
            replicas = [self._train_group(graph, job.pooled(), 0, everyone, epochs)]
        else:
            replicas = [
                self._train_group(graph, job, g, self._seats[g], epochs) for g in self._groups
            ]
        self._model = merge_groups(
            graph, job.recipe, job.weights, self._pib, self._workers, self._model, replicas
        )
        return [part_of(graph, "tally", replica.relations, "tallies") for replica in replicas]

    def train(self, epochs: range) -> list[Tally]:
        """Submit these epochs as one graph, and wait for it. A lone group needs no rounds."""
        graph, tallies = Graph(), []
        length = self._epochs_per_round if len(self._groups) > 1 else len(epochs)
        for first in range(0, len(epochs), length):
            tallies += self._round(graph, epochs[first : first + length])
        futures = submit(self._crew, [*tallies, *self._model.blocks, self._model.relations])
        parcels = self._crew.gather(futures[: len(tallies)])
        self._crew.wait(futures)
        self.tasks = graph.tasks
        return [tally for parcel in parcels for tally in parcel.tallies]

    def save(self, folder: Folder) -> Callable[[dict[str, Any]], Checkpoint]:
        """Write each block on the worker that has it. The result adds the state, and finishes."""
        writer, graph, model = CheckpointWriter(folder, self._sheets), Graph(), self._model
        writer.begin()
        held: dict[str | None, list[int]] = {}
        for block, handle in enumerate(model.blocks):
            held.setdefault(handle.worker, []).append(block)
        save = partial(_save_relations, writer)
        handles = [graph("save-relations", model.relations.worker, save, model.relations)]
        for worker, blocks in held.items():
            loan = model.lend(graph, blocks, worker)
            save = partial(_save_blocks, writer, loan.sources)
            handles.append(graph("save-entities", worker, save, *loan.handles))
        digests = {key: value for part in self._gather(handles) for key, value in part.items()}
        return partial(writer.finish, digests)
