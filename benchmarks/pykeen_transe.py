"""PyKEEN's side of ``speed.py``. Run by the Python of an environment that has PyKEEN.

Trains TransE at the paper's settings on one thread, and prints its timings as JSON.
"""

import json
import logging
import sys
import time

import pykeen
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.losses import MarginRankingLoss
from pykeen.models import TransE
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import TriplesFactory

BATCH_SIZES = (1024, 4096, 16384, 65536)
EVALUATION_BATCH_SIZES = (1, 4, 16)
EPOCHS = 3


def triples_per_second(model: TransE, train: TriplesFactory, batch_size: int) -> float:
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=train,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.001),
        negative_sampler="bernoulli",
        negative_sampler_kwargs={"num_negs_per_pos": 1},
        automatic_memory_optimization=False,
    )
    start = time.perf_counter()
    loop.train(train, num_epochs=EPOCHS, batch_size=batch_size, use_tqdm=False)
    return EPOCHS * train.num_triples / (time.perf_counter() - start)


def evaluation_seconds(
    model: TransE, triples: torch.Tensor, known: list[torch.Tensor], batch_size: int
) -> float:
    start = time.perf_counter()
    RankBasedEvaluator().evaluate(
        model, triples, additional_filter_triples=known, batch_size=batch_size, use_tqdm=False
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    train = TriplesFactory.from_path(sys.argv[1])
    labels = {"entity_to_id": train.entity_to_id, "relation_to_id": train.relation_to_id}
    valid, test = (TriplesFactory.from_path(path, **labels).mapped_triples for path in sys.argv[2:])
    loss = MarginRankingLoss(margin=1.0)
    model = TransE(
        triples_factory=train, embedding_dim=100, scoring_fct_norm=1, loss=loss, random_seed=0
    )
    speeds = {size: triples_per_second(model, train, size) for size in BATCH_SIZES}
    known = [train.mapped_triples, valid]
    best = min(EVALUATION_BATCH_SIZES, key=lambda n: evaluation_seconds(model, test[:96], known, n))
    found = {
        "version": f"PyKEEN {pykeen.get_version()}, torch {torch.__version__}",
        "batch_size": max(speeds, key=lambda size: speeds[size]),
        "triples_per_second": max(speeds.values()),
        "evaluation_batch_size": best,
        "evaluation_seconds": evaluation_seconds(model, test, known, best),
    }
    print(json.dumps(found))
