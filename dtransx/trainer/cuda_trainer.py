"""Training one bucket on a GPU. The host waits for it once for each long stretch of samples."""

from collections.abc import Mapping
from functools import cached_property

from dtransx.cuda.arrays import upload
from dtransx.cuda.corruption import (
    BatchInputs,
    SampleInputs,
    draw_batches,
    draw_samples,
    known_on_device,
)
from dtransx.grid import PARTITIONED, REPLICATED
from dtransx.kernels.corruption import FIRST_NEGATIVE
from dtransx.kernels.rejection import first_rows
from dtransx.kernels.streams import Bits
from dtransx.kernels.threads import ThreadPool
from dtransx.kernels.training import Rates, Rows
from dtransx.trainer.bucket import Bucket, StreamKey, sample_sources
from dtransx.trainer.plan import TrainingPlan

_NUMBERS_PER_CALL = 1 << 24


class CudaBucketTrainer:
    """The ``BucketTrainer`` that runs the recipe's compiled routine on a GPU, from one thread."""

    def __init__(
        self,
        plan: TrainingPlan,
        bucket: Bucket,
        parameters: Mapping[str, Rows],
        threads: ThreadPool,
    ) -> None:
        self._plan, self._bucket = plan, bucket
        self._compiled, self._hyperparameters = plan.recipe.compiled, plan.hyperparameters
        self._tables = parameters[PARTITIONED], parameters[REPLICATED]
        self._batch_size = min(plan.batch_size, 2 * len(bucket.triples))

    def train(self, rates: Rates, key: StreamKey) -> float:
        if not len(self._bucket.triples):
            return 0.0
        sources = sample_sources(key)
        if self._compiled.shared:
            return self._shared(rates, sources)
        return self._per_sample(rates, sources)

    @cached_property
    def _sample_inputs(self) -> SampleInputs:
        bucket = self._bucket
        triples = upload(bucket.records)
        head_shares = upload(self._plan.head_shares[bucket.relations])
        known = known_on_device(triples, (len(bucket.relations), bucket.rows))
        return SampleInputs(triples, head_shares, known, upload(first_rows(bucket.rows)))

    def _per_sample(self, rates: Rates, sources: tuple[Bits, Bits]) -> float:
        routine, count = self._compiled.cuda_routine, len(self._bucket.triples)
        negatives = self._compiled.pieces.negatives
        stretches = min(-(-count * (FIRST_NEGATIVE + negatives) // _NUMBERS_PER_CALL), count)
        loss = 0.0
        for at in range(stretches):
            span = range(at * count // stretches, (at + 1) * count // stretches)
            samples = draw_samples(self._sample_inputs, span, negatives, sources)
            now = rates.between(span.start / count, span.stop / count)
            loss += routine(*self._tables, samples, now, self._hyperparameters)
        return loss

    @cached_property
    def _batch_inputs(self) -> BatchInputs:
        bucket = self._bucket
        return BatchInputs.of(bucket.records, bucket.pools, bucket.pool_of_row, self._batch_size)

    def _shared(self, rates: Rates, sources: tuple[Bits, Bits]) -> float:
        routine, count = self._compiled.cuda_routine, len(self._batch_inputs.plan)
        size, negatives = self._batch_size, self._compiled.pieces.negatives
        per_wave = routine.batches_per_wave(self._bucket.rows, size, count)
        numbers_per_wave = per_wave * (10 * size + 3 * negatives)  # of samples, and of their order
        waves = -(-count // per_wave)
        waves_per_call = max(_NUMBERS_PER_CALL // numbers_per_wave, 1)
        loss = 0.0
        for first in range(0, waves, waves_per_call):
            stop = min(first + waves_per_call, waves)
            span = range(first * per_wave, stop * per_wave)
            batches = draw_batches(self._batch_inputs, span, (size, negatives), sources)
            now = rates.between(first / waves, stop / waves)
            loss += routine(*self._tables, batches, per_wave, now, self._hyperparameters)
        return loss / 2  # both sides
