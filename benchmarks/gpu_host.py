"""What can be measured of the GPU code with no GPU. It needs the test-cuda extra.

    git worktree add ../release ecee759
    python benchmarks/gpu_host.py --release ../release

``launches`` times the host's share of an epoch of the default recipe, beside the release's. Kernels
are compiled and their arguments packed, but nothing runs, and CuPy's and the driver's own time is
left out. ``waves`` trains on a CPU with the kernels of a GPU, and with its own.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from common import PIPELINES, command_line, hardware, header, row, split_files

from dtransx.grid import Grid
from dtransx.kernels.streams import stream
from dtransx.kernels.threads import ThreadPool
from dtransx.kernels.training import Hyperparameters, Rows
from dtransx.pipeline.request import Request
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.ranks import FILTERED, rank
from dtransx.trainer.bucket import Assignment, Bucket
from dtransx.trainer.cpu_trainer import CpuBucketTrainer
from dtransx.trainer.plan import RateSchedule

ROOT = PIPELINES.parent.resolve()
SIZES = {"FB15k-237": (14_505, 237, 272_115), "WN18RR": (40_559, 11, 86_835)}
LAST = 20  # under a constant rate the MRR wanders, so it is the mean over the last fifth of a run
SHORT = "training.epochs=100"
# A graph, a config, the number of seeds, and changes to the config
WAVES = [
    ("wn18", "transe-wn18", 8, []),
    ("wn18", "transe-wn18", 1, ["optimizer.lr=0.01", SHORT]),
    ("fb15k237", "transe-fb15k", 1, [SHORT]),
    ("fb15k237", "transe-fb15k", 1, ["optimizer.name=adam", SHORT]),
    ("fb15k237", "adversarial-transe-fb15k237", 1, ["training.epochs=3"]),
]


def host_seconds(code: Path) -> list[dict[str, float]]:
    script = [sys.executable, str(Path(__file__).with_name("gpu_launches.py"))]
    command, environment = [*script, json.dumps([*SIZES.values()])], {"PYTHONPATH": str(code)}
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def launches(release: Path) -> None:
    header("Size of", "Release: launches", "ms", "Now: launches", "ms", "Share")
    for name, *both in zip(SIZES, host_seconds(release), host_seconds(ROOT), strict=True):
        cells = (cell for own in both for cell in (own["launches"], f"{own['seconds'] * 1e3:.1f}"))
        row(name, *cells, f"{both[1]['seconds'] / both[0]['seconds']:.2f}")


def numbered(graph: str) -> list[np.ndarray]:
    """The train, valid and test triples as ids."""
    read = {"sep": "\t", "header": None, "dtype": str, "na_filter": False}
    splits = [pd.read_csv(path, **read).to_numpy() for path in split_files(graph).values()]
    labels = np.vstack(splits)
    ids = np.empty(labels.shape, np.int32)
    ids[:, ::2] = pd.factorize(labels[:, ::2].ravel())[0].reshape(-1, 2)
    ids[:, 1] = pd.factorize(labels[:, 1])[0]
    return np.split(ids, np.cumsum([len(split) for split in splits[:-1]]))


def head_shares(train: np.ndarray) -> np.ndarray:
    """For Bernoulli negatives."""
    distinct = pd.DataFrame(train).groupby(1).nunique()
    return (distinct[2] / (distinct[0] + distinct[2])).to_numpy(np.float32)


def valid_mrr(
    asked: Request, splits: list[np.ndarray], trainer: Any, place: Any, fetch: Any
) -> float:
    """After training on one node. ``place`` and ``fetch`` move rows to its device and back."""
    compiled, settings, (train, valid, _) = asked.recipe.compiled, asked.settings, splits
    counts = max(split[:, ::2].max() for split in splits) + 1, train[:, 1].max() + 1
    seed, epochs, tables = settings.training.seed, settings.training.epochs, {}
    for (kind, layout), count in zip(compiled.rows.items(), counts, strict=True):
        rows = layout.start(np.random.default_rng(stream(seed, kind)), count)
        compiled.restore[kind](rows, np.arange(count))
        tables[kind] = place(Rows(rows, np.ones(count, np.float32)))
    is_uniform = settings.negatives.corrupt == "uniform"
    plan = SimpleNamespace(
        recipe=asked.recipe,
        hyperparameters=Hyperparameters.of(compiled.pieces, counts[0]),
        batch_size=settings.training.batch_size,
        head_shares=np.full(counts[1], 0.5, np.float32) if is_uniform else head_shares(train),
    )
    grid = Grid(int(counts[0]), int(counts[0]))
    rates = RateSchedule.of(
        settings, (0, epochs) if settings.optimizer.schedule == "linear" else None
    )
    bucket = Bucket.of(train.copy(), grid, Assignment.only([0], []), 1)
    training = trainer(plan, bucket, tables, ThreadPool(1))
    spacing, mrrs = max(epochs // 100, 1), []
    measured = [epochs] if rates.decay else range(epochs, 0, -spacing)[:LAST]
    for epoch in range(epochs):
        training.train(rates.during(epoch), (seed, epoch))
        if epoch + 1 in measured:
            own = (compiled.rows[kind].without_state(fetch(tables[kind].values)) for kind in tables)
            ranks = rank(Embedding.of_arrays(asked.recipe, *own), valid, [train, valid])
            mrrs.append((1 / ranks[..., FILTERED]).mean())
    return float(np.mean(mrrs))


def on_a_cpu(asked: Request, splits: list[np.ndarray]) -> float:
    return valid_mrr(asked, splits, CpuBucketTrainer, lambda rows: rows, np.asarray)


def emulated(asked: Request, splits: list[np.ndarray]) -> float:
    from dtransx.cuda.arrays import download, upload
    from dtransx.trainer.cuda_trainer import CudaBucketTrainer
    from tests.cuda.emulator import emulating

    with emulating():
        return valid_mrr(asked, splits, CudaBucketTrainer, upload, download)


def waves(overrides: list[str]) -> None:
    header("Graph", "Config", "Changes", "Seeds", "MRR: CPU", "Emulated GPU", "Difference")
    for graph, config, seeds, changes in WAVES:
        path, splits = PIPELINES / f"{config}.yaml", numbered(graph)
        asked = [
            Request.of(path, [*changes, f"training.seed={n}", *overrides]) for n in range(seeds)
        ]
        cpu, gpu = (
            np.mean([train(own, splits) for own in asked]) for train in (on_a_cpu, emulated)
        )
        figures = f"{cpu:.3f}", f"{gpu:.3f}", f"{gpu - cpu:+.3f}"
        row(graph, config, " ".join(changes), seeds, *figures)


if __name__ == "__main__":
    sys.path.append(str(ROOT))  # for the tests' stand-ins
    parser = command_line(__doc__, ["launches", "waves"])
    parser.add_argument("--release", type=Path, help="a checkout of the release")
    args = parser.parse_args()
    if "launches" in args.only and not args.release:
        parser.error("launches needs --release")
    print(hardware())
    if "launches" in args.only:
        launches(args.release.resolve())
    if "waves" in args.only:
        waves(args.set)
