"""The bucket trainer: the one part of training that knows what a model computes.

Everything around it moves, merges and stores rows of float32 by their kind alone.
"""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from dtransx.config.settings import Device
from dtransx.cuda.arrays import upload
from dtransx.cuda.device_rows import AnyRows, on_device
from dtransx.kernels.threads import ThreadPool
from dtransx.kernels.training import Rates, Rows
from dtransx.neural.model import NeuralModel
from dtransx.trainer.bucket import Bucket, StreamKey
from dtransx.trainer.cpu_trainer import CpuBucketTrainer
from dtransx.trainer.lane_check import check_lanes
from dtransx.trainer.plan import TrainingPlan


class BucketTrainer(Protocol):
    """Trains one bucket's parameters in place.

    It is made by a call with ``(plan, bucket, parameters, threads)``. For each of the model's
    kinds, ``parameters`` has the rows that the bucket's triples name, with their optimizer's state,
    laid out as ``plan.recipe.compiled.rows[kind]`` says. They are NumPy's arrays on a CPU and
    CuPy's on a GPU. A row whose boost is 0 must keep its bits.
    """

    def train(self, rates: Rates, key: StreamKey) -> float:
        """Train every triple once, and return the summed loss. The bucket may be empty.

        Each triple's loss, with its penalty, is multiplied by any weight in ``bucket.records``.
        Random numbers come from ``stream(*key, ...)`` alone, so that a repeated task agrees.
        """


MakeTrainer = Callable[[TrainingPlan, Bucket, Mapping[str, Rows], ThreadPool], BucketTrainer]


def trainer_for(plan: TrainingPlan, device: Device) -> MakeTrainer:
    if isinstance(plan.recipe.compiled.model, NeuralModel):
        from dtransx.trainer.neural_trainer import NeuralBucketTrainer  # it imports PyTorch

        return NeuralBucketTrainer
    if device == "cuda":
        from dtransx.trainer.cuda_trainer import CudaBucketTrainer  # it imports numba-cuda

        return CudaBucketTrainer
    return CpuBucketTrainer


def trainable(device: Device, rows: AnyRows, boosts: np.ndarray) -> Rows:
    """Rows that are on the device already, as a bucket trainer takes them."""
    if device == "cuda":
        return Rows(on_device(rows), upload(boosts))
    return Rows(np.asarray(rows), boosts)


def index_ahead(plan: TrainingPlan, device: Device, bucket: Bucket) -> None:
    """Build any index that the trainer will want, for a bucket that many tasks will train."""
    if trainer_for(plan, device) is CpuBucketTrainer and not plan.recipe.compiled.shared:
        with ThreadPool(bucket.threads) as threads:
            bucket.index(threads)


def check_user_pieces(plan: TrainingPlan, device: Device) -> None:
    """Refuse a user's own pieces if the device's trainer would get them wrong."""
    compiled = plan.recipe.compiled
    if device == "cuda" and compiled.sources and not isinstance(compiled.model, NeuralModel):
        check_lanes(compiled)
