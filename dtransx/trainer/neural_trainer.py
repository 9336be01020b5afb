"""Training one bucket of a neural model. The batches are made here, and ``neural/`` learns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from dtransx.configurator.shares import Shares
from dtransx.grid import DENSE, PARTITIONED, REPLICATED
from dtransx.kernels.corruption import shared_batches, shuffled
from dtransx.kernels.streams import Bits, stream
from dtransx.kernels.threads import ThreadPool
from dtransx.kernels.training import Rates, Rows
from dtransx.models.recipes.user_files import pointing_into
from dtransx.neural.edges import EncoderGraph
from dtransx.neural.inference import encode_entities
from dtransx.neural.learner import Learner, StepInputs
from dtransx.neural.model import NeuralModel
from dtransx.neural.step import Objective
from dtransx.trainer.bucket import Bucket, StreamKey, sample_sources
from dtransx.trainer.plan import TrainingPlan

# An encoder's step costs much the same for one batch as for many, but learning needs steps.
_STEPS_PER_EPOCH, _MOST_BATCHES = 64, 16
# A network forms a query once for all its answers in a batch. With too many, it learns less.
_MOST_ANSWERS, _FEWEST_QUERIES = 16, 32


def _model(plan: TrainingPlan) -> NeuralModel:
    model = plan.recipe.compiled.model
    assert isinstance(model, NeuralModel)
    return model


def _all_triples(shares: Shares) -> np.ndarray:
    """Those of all groups, so that an entity has the same neighbours in each."""
    blocks = range(shares.grid.count)
    return replace(shares, pooled=True).cells(0, blocks, blocks)[:, :3]


def encoder_step(triples: int, batch_size: int, batches: int | None) -> tuple[int, int]:
    """The size and the number of the batches in an encoder's step, on a graph of so many triples.

    A step hides its own triples. With most of a small graph in it, there would be no edges to learn
    from, so it has at most half as many samples as the graph has triples.
    """
    most = max(triples // 2, 1)
    size = min(batch_size, most)
    spare = 2 * triples // (size * _STEPS_PER_EPOCH)
    return size, min(batches or min(max(spare, 1), _MOST_BATCHES), most // size)


class NeuralBucketTrainer:
    """The ``BucketTrainer`` that runs PyTorch, on a CPU or a GPU."""

    def __init__(
        self,
        plan: TrainingPlan,
        bucket: Bucket,
        parameters: Mapping[str, Rows],
        threads: ThreadPool,
    ) -> None:
        compiled, model = plan.recipe.compiled, _model(plan)
        self._plan, self._bucket, self._threads = plan, bucket, threads.size
        objective = Objective(model, compiled.names, plan.hyperparameters)
        self._learner = Learner(objective, compiled.rows, parameters)
        self._graph, self._batch_size, self._batches_per_step = None, plan.batch_size, 1
        if model.encoder:
            self._graph = EncoderGraph(self._held_triples(), bucket.rows, model.encoder.neighbors)
            self._batch_size, self._batches_per_step = encoder_step(
                int(plan.shares.sizes.sum()), plan.batch_size, model.encoder.batches
            )

    def _held_triples(self) -> np.ndarray:
        """The graph, as far as the node has its rows.

        A group may lack a rare relation, and the bucket of ``compile_ahead`` has just two entities.
        """
        triples, bucket = _all_triples(self._plan.shares), self._bucket
        has_ends = np.maximum(triples[:, 0], triples[:, 2]) < bucket.rows
        triples = triples[has_ends & np.isin(triples[:, 1], bucket.relations)]
        triples[:, 1] = bucket.relations.searchsorted(triples[:, 1])
        return triples

    @cached_property
    def _queries(self) -> np.ndarray:
        """For both sides of each triple, a number that is the same for the same query."""
        h, r, t = self._bucket.triples.T.astype(np.int64)
        return np.column_stack([(2 * r) << 32 | h, (2 * r + 1) << 32 | t]).ravel()

    def _shuffled_in_runs(self, count: int, source: Bits) -> np.ndarray:
        """A random order of the samples, but with several of one query in a row."""
        order = shuffled(count, source)
        order = order[np.argsort(self._queries[order], kind="stable")]
        queries = self._queries[order]
        length = np.clip(self._plan.batch_size // _FEWEST_QUERIES, 1, _MOST_ANSWERS)
        runs = np.cumsum((np.arange(count) - queries.searchsorted(queries)) % length == 0) - 1
        return order[np.argsort(shuffled(runs[-1] + 1, ~source)[runs], kind="stable")]

    def _steps(self, rates: Rates, key: StreamKey) -> Iterator[StepInputs]:
        bucket, plan = self._bucket, self._plan
        sizes = self._batch_size, plan.recipe.compiled.pieces.negatives
        sources = sample_sources(key)
        # Runs would save an encoder nothing, and hide many edges of one entity at once.
        shuffle = shuffled if self._graph else self._shuffled_in_runs
        pools = bucket.pools, bucket.pool_of_row
        batches = shared_batches(bucket.records, *pools, sizes, sources, shuffle)
        while some := list(islice(batches, self._batches_per_step)):
            factor = rates.between(some[0][2], 1).first
            own = [(samples, negatives) for samples, negatives, _ in some]
            yield StepInputs(own, float(factor * rates.entity), float(factor * rates.relation))

    def train(self, rates: Rates, key: StreamKey) -> float:
        if not len(self._bucket.triples):
            return 0.0
        steps, seed = self._steps(rates, key), int(stream(*key, "network"))
        with pointing_into(*self._plan.recipe.compiled.sources):
            return self._learner.learn(steps, self._graph, self._threads, seed) / 2  # both sides


def encoded(plan: TrainingPlan, rows: Mapping[str, np.ndarray]) -> np.ndarray:
    """The entities' vectors, from the whole model's parameters by kind, and from all the edges."""
    model, features = _model(plan), rows[PARTITIONED]
    triples, threads = _all_triples(plan.shares), min(plan.layout.threads)
    dense = rows[DENSE][0] if DENSE in rows else np.empty(0, np.float32)
    with pointing_into(*plan.recipe.compiled.sources):
        return encode_entities(model, features, rows[REPLICATED], dense, triples, threads)
