"""One trial: a short training on a sample, within one task, and the ranks that it reaches."""

from dataclasses import dataclass

import numpy as np

from dtransx.config.settings import Settings
from dtransx.errors import RunError
from dtransx.grid import PARTITIONED, REPLICATED, Grid
from dtransx.kernels.arithmetic import F
from dtransx.kernels.streams import stream
from dtransx.kernels.threads import ThreadPool, one_blas_thread
from dtransx.kernels.training import Hyperparameters, Rows
from dtransx.models.recipes.recipe import Recipe
from dtransx.models.recipes.user_files import pointing_into
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.ranks import FILTERED, rank
from dtransx.trainer.bucket import Assignment, Bucket
from dtransx.trainer.cpu_trainer import CpuBucketTrainer
from dtransx.trainer.plan import RateSchedule
from dtransx.tuning.sample import Sample
from dtransx.update.start_values import TableStarts

_TRIPLES, _MOST_EPOCHS = 400_000, 50  # that a trial trains on, in all


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    rates: RateSchedule
    batch_size: int
    seed: int
    sample: Sample
    starts: TableStarts | None
    freeze: bool

    @classmethod
    def of(
        cls, settings: Settings, sources: dict[str, str], sample: Sample, starts: TableStarts | None
    ) -> "Trial":
        """Its length does not follow ``training.epochs``, so a longer run would choose the same."""
        epochs = min(round(_TRIPLES / len(sample.train)), _MOST_EPOCHS)
        rates, training = RateSchedule.of(settings, (0, epochs)), settings.training
        recipe = Recipe.of(settings, sources)
        return cls(
            recipe, rates, training.batch_size, training.seed, sample, starts, training.freeze
        )

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters.of(self.recipe.compiled.pieces, self.sample.entities)

    @property
    def head_shares(self) -> np.ndarray:
        return np.full(self.sample.relations, 0.5, F)

    def _train(self) -> Embedding:
        compiled, sample, tables = self.recipe.compiled, self.sample, {}
        for kind, count in ((PARTITIONED, sample.entities), (REPLICATED, sample.relations)):
            rows = compiled.rows[kind].start(np.random.default_rng(stream(self.seed, kind)), count)
            compiled.restore[kind](rows, np.arange(count))
            tables[kind] = Rows(rows, np.ones(count, F))
        if self.starts:
            self.starts.copy_to(compiled.rows[PARTITIONED], tables[PARTITIONED].values)
            tables[PARTITIONED].boosts[self.starts.places] = not self.freeze
        grid, whole = Grid(sample.entities, sample.entities), Assignment.only([0], [])
        bucket = Bucket.of(sample.train.copy(), grid, whole, threads=1)
        with ThreadPool(1) as threads, one_blas_thread():
            trainer = CpuBucketTrainer(self, bucket, tables, threads)
            for epoch in range(*self.rates.decay or ()):
                trainer.train(self.rates.during(epoch), (self.seed, "trial", epoch))
        entities, relations = (
            compiled.rows[kind].without_state(rows.values) for kind, rows in tables.items()
        )
        return Embedding.of_arrays(self.recipe, entities, relations)

    def reciprocal_ranks(self) -> np.ndarray:
        """Of each of the sample's validation triples; all 0 if the training diverges."""
        train, valid = self.sample.train, self.sample.valid
        with pointing_into(*self.recipe.compiled.sources):
            embedding = self._train()
        try:
            ranks = rank(embedding, valid, [train, valid])
        except RunError:
            return np.zeros(len(valid))
        return (1 / ranks[..., FILTERED]).mean(axis=1)
