"""PyKEEN's side, through its own loader, training loops and evaluator."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from driver import Snapshots, answer
from pykeen.constants import TARGET_TO_INDEX
from pykeen.evaluation import RankBasedEvaluator
from pykeen.losses import CrossEntropyLoss, NSSALoss
from pykeen.models import RGCN, ComplEx, ConvE, Model, RotatE, TransE
from pykeen.nn.init import PretrainedInitializer
from pykeen.training import LCWATrainingLoop, SLCWATrainingLoop
from pykeen.training.callbacks import TrainingCallback
from pykeen.triples import TriplesFactory

_WARM_BATCHES = 3
_EVALUATION_BATCH = {"transe": 2, "complex": 256}  # TransE holds every difference in memory
_QUIET: dict[str, Any] = {"use_tqdm": False}


class _TimeIsUpError(Exception):
    pass


class _Stopwatch(TrainingCallback):
    """The end of each batch. It stops the training once enough of them have been timed."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.perf_counter) -> None:
        super().__init__()
        self._seconds, self._clock = seconds, clock
        self.ends: list[float] = []

    def post_batch(self, **_: Any) -> None:
        self.ends.append(self._clock())
        if self.ends[-1] - self.ends[:_WARM_BATCHES][-1] > self._seconds:
            raise _TimeIsUpError

    @property
    def batch_seconds(self) -> float:
        timed = self.ends[_WARM_BATCHES - 1 :]
        return (timed[-1] - timed[0]) / (len(timed) - 1)


class _Saver(TrainingCallback):
    def __init__(self, snapshots: Snapshots) -> None:
        super().__init__()
        self._snapshots = snapshots

    def post_epoch(self, **_: Any) -> None:
        entities, relations = (
            tables[0](indices=None).detach().numpy()
            for tables in (self.model.entity_representations, self.model.relation_representations)
        )
        self._snapshots.save(entities, relations=relations[::2], inverse_relations=relations[1::2])


class _Unfiltered(RankBasedEvaluator):
    """PyKEEN 1.11 picks out the true answers' scores only when it filters, and fails without."""

    def process_scores_(
        self, hrt_batch: torch.Tensor, target: str, scores: torch.Tensor, **_: Any
    ) -> None:
        true = scores.gather(1, hrt_batch[:, [TARGET_TO_INDEX[target]]])
        super().process_scores_(hrt_batch, target, scores, true)


def _read(files: list[str], inverse: bool = False) -> tuple[TriplesFactory, list[torch.Tensor]]:
    """Ids follow the order of the labels."""
    train = TriplesFactory.from_path(files[0], create_inverse_triples=inverse)
    labels = {"entity_to_id": train.entity_to_id, "relation_to_id": train.relation_to_id}
    others = [TriplesFactory.from_path(file, **labels).mapped_triples for file in files[1:]]
    return train, [train.mapped_triples, *others]


def throughput(
    files: list[str], dim: int, negatives: int, batch_size: int, seconds: float
) -> dict[str, float]:
    """RotatE on the whole graph, for as many batches as take ``seconds``."""
    train, _ = _read(files[:1])
    loss = NSSALoss(margin=6, adversarial_temperature=1)
    model = RotatE(triples_factory=train, embedding_dim=dim // 2, loss=loss, random_seed=0)
    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=train,
        optimizer=torch.optim.Adagrad(model.parameters(), lr=0.1, fused=True),
        negative_sampler_kwargs={"num_negs_per_pos": negatives},
        automatic_memory_optimization=False,
    )
    watch = _Stopwatch(seconds)
    with suppress(_TimeIsUpError):
        loop.train(train, 1000, batch_size, drop_last=True, callbacks=[watch], **_QUIET)
    return {"epoch_seconds": watch.batch_seconds * train.num_triples / batch_size}


def neural_epoch(file: str, model: dict[str, Any], optimizer: str, queries: int) -> float:
    """CPU seconds of an epoch on one thread, from its first steps. ``model`` is dtransx's section.

    Each model has the loop that is faster for it. ConvE's scores each distinct query once against
    all entities, and R-GCN's draws one negative for a triple.
    """
    torch.set_num_threads(1)
    is_conve = model["name"] == "conve"
    train, _ = _read([file], inverse=is_conve)  # R-GCN adds the inverse edges itself
    shared = {"triples_factory": train, "embedding_dim": model["dim"], "random_seed": 0}
    if is_conve:
        made = ConvE(**shared, output_channels=model["channels"], loss=CrossEntropyLoss())
        h, r, t = train.mapped_triples.numpy().T
        count = sum(len(np.unique(ends * train.num_relations + r)) for ends in (h, t))
        kind, size = LCWATrainingLoop, queries
    else:
        blocks = {"decomposition": "block", "decomposition_kwargs": {"num_blocks": model["blocks"]}}
        made = RGCN(**shared, **blocks, num_layers=model["layers"], loss=CrossEntropyLoss())
        kind, size, count = SLCWATrainingLoop, queries // 2, train.num_triples
    steps = {"adam": torch.optim.Adam, "adagrad": torch.optim.Adagrad}[optimizer]
    loop = kind(
        model=made,
        triples_factory=train,
        optimizer=steps(made.parameters(), fused=True),
        automatic_memory_optimization=False,
    )
    watch = _Stopwatch(8, time.process_time)
    with suppress(_TimeIsUpError):
        loop.train(train, 1000, size, drop_last=True, callbacks=[watch], **_QUIET)
    return watch.batch_seconds * count / size


def whole(
    files: list[str], folder: str, dim: int, epochs: int, batch_size: int, lr: float, scale: float
) -> dict[str, Any]:
    """ComplEx with inverse relations, against all entities. It is evaluated on the last file."""
    train, splits = _read(files, inverse=True)
    initial = {"std": scale}
    model = ComplEx(
        triples_factory=train,
        embedding_dim=dim // 2,
        loss=CrossEntropyLoss(),
        regularizer=None,
        entity_initializer=lambda table: torch.nn.init.normal_(table, **initial),
        relation_initializer=lambda table: torch.nn.init.normal_(table, **initial),
        random_seed=0,
    )
    loop = LCWATrainingLoop(
        model=model,
        triples_factory=train,
        optimizer=torch.optim.Adagrad(model.parameters(), lr=lr, fused=True),
        automatic_memory_optimization=False,
    )
    snapshots = Snapshots(folder, list(train.entity_to_id), list(train.relation_to_id))
    start = time.perf_counter()
    loop.train(train, epochs, batch_size, callbacks=[_Saver(snapshots)], **_QUIET)
    seconds, evaluator = time.perf_counter() - start, RankBasedEvaluator()
    mrr = _evaluate(evaluator, model, splits[-1], splits, "complex").get_metric("mrr")
    return {"mrr": mrr, "training": seconds} | snapshots.times()


def _evaluate(
    evaluator: RankBasedEvaluator,
    model: Model,
    triples: torch.Tensor,
    known: list[torch.Tensor],
    name: str,
) -> Any:
    size = _EVALUATION_BATCH[name]
    return evaluator.evaluate(model, triples, size, additional_filter_triples=known, **_QUIET)


def ranks(files: list[str], name: str, vectors: str, step: int) -> list[Any]:
    """By triple (each ``step``-th of the last file), side (tail, head) and kind (raw, filtered)."""
    tables = {key: torch.from_numpy(table) for key, table in np.load(vectors).items()}
    is_inverse = "inverse_relations" in tables
    train, splits = _read(files, is_inverse)
    if is_inverse:  # PyKEEN keeps each relation's inverse in the row after it
        twins = [tables["relations"], tables.pop("inverse_relations")]
        tables["relations"] = torch.stack(twins, dim=1).flatten(0, 1)
    dim = tables["entities"].shape[1]
    if name == "complex":
        tables = {key: torch.stack(table.chunk(2, dim=1), dim=2) for key, table in tables.items()}
        kind, options = ComplEx, {"embedding_dim": dim // 2, "regularizer": None}
    else:
        kind, options = TransE, {"embedding_dim": dim, "entity_constrainer": None}
    model = kind(
        triples_factory=train,
        entity_initializer=PretrainedInitializer(tables["entities"]),
        relation_initializer=PretrainedInitializer(tables["relations"]),
        random_seed=0,
        **options,
    )
    found = []
    for judge, filtered in ((_Unfiltered, False), (RankBasedEvaluator, True)):
        evaluator = judge(filtered=filtered, clear_on_finalize=False)
        _evaluate(evaluator, model, splits[-1][::step], splits, name)
        found.append([np.concatenate(evaluator.ranks[s, "realistic"]) for s in ("tail", "head")])
    return np.transpose(found).tolist()


def versions() -> str:
    return f"PyKEEN {version('pykeen')} on torch {version('torch')}"


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    answer(throughput, neural_epoch, whole, ranks, versions)
