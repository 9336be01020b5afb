"""PyTorch-BigGraph's side, through its own importer, trainer and filtered evaluator."""

import logging
import re
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import attr
from driver import Snapshots, answer
from torchbiggraph.config import ConfigSchema, parse_config
from torchbiggraph.converters.import_from_tsv import convert_input_data
from torchbiggraph.eval import do_eval_and_report_stats
from torchbiggraph.filtered_eval import FilteredRankingEvaluator
from torchbiggraph.graph_storages import ENTITY_STORAGES, RELATION_TYPE_STORAGES
from torchbiggraph.model import make_model
from torchbiggraph.train import train_and_report_stats
from torchbiggraph.types import Side

_EVALUATION_BATCH = 100


class _EpochTimes(logging.Handler):
    """Its own figure for each epoch, which leaves out loading, shuffling and the checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"Processed \d+ edges in ([\d.]+) s .*io:", record.getMessage()):
            self.seconds.append(float(found[1]))


def _imported(files: list[str], store: str, folder: str, **settings: Any) -> ConfigSchema:
    """The importer does nothing if ``store`` already has the graph."""
    relation = {"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}
    config = parse_config(
        {
            "entity_path": f"{store}/entities",
            "edge_paths": [f"{store}/{Path(file).stem}" for file in files],
            "checkpoint_path": f"{folder}/model",
            "entities": {"all": {"num_partitions": 1}},
            "relations": [relation],
            "dynamic_relations": True,
            "global_emb": False,
            "comparator": "dot",
            "loss_fn": "softmax",
            "eval_fraction": 0,
            "hogwild_delay": 0,
        }
        | settings
    )
    convert_input_data(
        config.entities,
        config.relations,
        config.entity_path,
        config.edge_paths,
        [Path(file) for file in files],
        lhs_col=0,
        rhs_col=2,
        rel_col=1,
        dynamic_relations=True,
    )
    return config


def _train(config: ConfigSchema, folder: str) -> Snapshots:
    config = attr.evolve(config, edge_paths=config.edge_paths[:1])
    entities = ENTITY_STORAGES.make_instance(config.entity_path).load_names("all", 0)
    relations = RELATION_TYPE_STORAGES.make_instance(config.entity_path).load_names()
    model, snapshots = make_model(config), Snapshots(folder, entities, relations)
    for _ in train_and_report_stats(config, model):
        forward, backward = (
            each.real.detach().numpy() + 1j * each.imag.detach().numpy()
            for each in (model.lhs_operators[0], model.rhs_operators[0])
        )
        vectors = model.get_embeddings("all", Side.LHS).detach().numpy()
        snapshots.save(vectors, relations=forward, inverse_relations=backward)
    return snapshots


def throughput(files: list[str], folder: str, **settings: Any) -> dict[str, float]:
    """The first epoch also waits for the workers to start, and so is left out."""
    logger, epochs = logging.getLogger("torchbiggraph"), _EpochTimes()
    logger.setLevel(logging.INFO)
    logger.addHandler(epochs)
    _train(_imported(files[:1], f"{Path(files[0]).parent}/imported", folder, **settings), folder)
    return {"epoch_seconds": sum(epochs.seconds[1:]) / len(epochs.seconds[1:])}


def whole(files: list[str], folder: str, **settings: Any) -> dict[str, Any]:
    """Trains on the first file, and evaluates on the last."""
    config = _imported(files, folder, folder, **settings)
    imported, snapshots, trained = time.perf_counter(), _train(config, folder), time.perf_counter()
    ranking = attr.evolve(
        config,
        edge_paths=config.edge_paths[-1:],
        relations=[attr.evolve(config.relations[0], all_negs=True)],
        num_uniform_negs=0,
        num_batch_negs=0,
        batch_size=_EVALUATION_BATCH,
    )
    evaluator = FilteredRankingEvaluator(ranking, config.edge_paths)
    *_, (_, _, stats) = do_eval_and_report_stats(ranking, evaluator=evaluator)
    return {"mrr": stats.metrics["mrr"], "training": trained - imported} | snapshots.times()


def versions() -> str:
    return f"PyTorch-BigGraph {version('torchbiggraph')} on torch {version('torch')}"


if __name__ == "__main__":
    answer(throughput, whole, versions)
