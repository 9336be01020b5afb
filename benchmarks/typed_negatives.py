"""Whether negatives should come from the types that a relation has, by validation MRR.

It trains on $DTRANSX_DATA/hetionet-slice in this process, with the product's routines and with
negatives that are drawn here: for a share of the queries from their types, and else uniformly.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import arguments, hardware, header, row

from dtransx.cluster.executor import LocalExecutor
from dtransx.evidence.index import both_ways
from dtransx.grid import PARTITIONED, REPLICATED
from dtransx.kernels.corruption import FAILED
from dtransx.kernels.per_sample import Scratch
from dtransx.kernels.threads import ThreadPool, one_blas_thread
from dtransx.kernels.training import Hyperparameters, Rows
from dtransx.pipeline.request import Request
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.known import known_answers, split_triples
from dtransx.scoring.ranks import FILTERED, TripleQueries, count_better
from dtransx.scoring.scan import Span
from dtransx.scoring.typed import TypedEntities
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.trainer.plan import RateSchedule

RECIPES = {"default": ["regularizer.weight=0.05"], "rotate": ["model=rotate"]}
SHARES, SPLITS, EPOCHS = (0, 0.5, 1), 3, 20


def batches(
    graph: StoredGraph, edges: np.ndarray, share: float, size: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """An epoch's edges, in batches that have one pool of negatives."""
    fits = [graph.types.fit(role, slice(None)) for role in range(2 * len(graph.relations))]
    pools, pool_of_role = np.unique([*fits, np.ones_like(fits[0])], axis=0, return_inverse=True)
    edges = rng.permutation(edges)
    chosen = pool_of_role[np.where(rng.random(len(edges)) < share, edges[:, 1], -1)]
    found = [
        (some, np.flatnonzero(pools[pool]))
        for pool, count in zip(*np.unique(chosen, return_counts=True), strict=True)
        for some in np.array_split(edges[chosen == pool], -(-count // size))
    ]
    return (found[at] for at in rng.permutation(len(found)))


def as_keys(edges: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """A number for each edge's query with each of its row of answers."""
    return edges[:, :1] << 40 | edges[:, 1:2] << 20 | answers


def train(request: Request, graph: StoredGraph, share: float) -> Embedding:
    compiled, rng, tables = request.recipe.compiled, np.random.default_rng(0), {}
    for kind, labels in ((PARTITIONED, graph.entities), (REPLICATED, graph.relations)):
        rows = compiled.rows[kind].start(rng, len(labels))
        compiled.restore[kind](rows, np.arange(len(rows)))
        tables[kind] = Rows(rows, np.ones(len(rows), np.float32))
    edges, size = both_ways(split_triples(graph, "train")), request.settings.training.batch_size
    known, pieces = np.sort(as_keys(edges, edges[:, 2:]).ravel()), compiled.pieces
    schedule = RateSchedule.of(request.settings, (0, EPOCHS))
    step = partial(compiled.routine, *tables.values())
    with ThreadPool(1) as threads, one_blas_thread():
        for epoch in range(EPOCHS):
            rates = schedule.during(epoch).between(0.5, 0.5)
            for some, pool in batches(graph, edges, share, size, rng):
                samples = np.column_stack([some[:, 0], *np.divmod(some[:, 1], 2), some[:, 2]])
                hyper = Hyperparameters.of(pieces, len(pool))
                if compiled.shared:
                    drawn = rng.choice(pool, pieces.negatives)
                    step([(np.int32(samples), np.int32(drawn), 0.0)], size, rates, hyper, threads)
                else:
                    keys = as_keys(some, drawn := rng.choice(pool, (len(some), pieces.negatives)))
                    drawn[known.take(known.searchsorted(keys), mode="clip") == keys] = FAILED
                    step(np.int32(np.c_[samples, drawn]), rates, hyper, Scratch.of(pieces))
    vectors = (compiled.rows[kind].without_state(rows.values) for kind, rows in tables.items())
    return Embedding.of_arrays(request.recipe, *vectors)


def mrr_within_types(graph: StoredGraph, embedding: Embedding) -> float:
    learned, valid = split_triples(graph, "train"), split_triples(graph, "valid")
    queries = TripleQueries.of(valid[np.argsort(valid[:, 1], kind="stable")])
    known = known_answers([learned, valid], queries.given, queries.roles)
    span = Span(range(len(graph.entities)), known, TypedEntities(graph))
    better = count_better(embedding, queries.encode(embedding), [span])
    return np.mean(1 / queries.ranks(better)[..., FILTERED])


def main() -> None:
    options, files = (
        arguments(__doc__, list(RECIPES)),
        Path(os.environ["DTRANSX_DATA"], "hetionet-slice"),
    )
    data = {
        "train": files / "edges.tsv.gz",
        "types": files / "nodes.tsv.gz",
        "undirected": ["CrC", "DrD"],
    }
    print(hardware())
    header("Recipe", *(f"{share:.0%} typed" for share in SHARES))
    for name in options.only:
        found = []
        for seed in range(SPLITS):
            split = {"split": {"valid": 0.1, "seed": seed}}
            request = Request.of({"data": data | split}, [*RECIPES[name], *options.set])
            with TemporaryDirectory() as folder:
                graph = request.read(Folder(folder), LocalExecutor())
                found.append(
                    [mrr_within_types(graph, train(request, graph, each)) for each in SHARES]
                )
        row(name, *(f"{mrr:.3f}" for mrr in np.mean(found, axis=0)))


if __name__ == "__main__":
    main()
