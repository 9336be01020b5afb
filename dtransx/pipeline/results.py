"""What a trained run ends with: its metrics, and then its report."""

from typing import Any

from dtransx.cluster.crew import Crew
from dtransx.config.settings import Settings
from dtransx.configurator.plan import Layout
from dtransx.evaluation.embedding import Embedding
from dtransx.evaluation.metrics import summarize
from dtransx.evaluation.ranks import FILTERED
from dtransx.evaluation.tasks import rank_triples, split_triples
from dtransx.monitor.progress import Monitor
from dtransx.monitor.report.quality import Ranked
from dtransx.monitor.report.write import write_report
from dtransx.recipes.recipe import Recipe
from dtransx.store.run import METRICS, Manifest, RunFolder


def write_results(
    crew: Crew, settings: Settings, run: RunFolder, manifest: Manifest, monitor: Monitor
) -> None:
    monitor.stage("evaluating")
    graph, state = run.graph(manifest), run.checkpoint(manifest.last).state
    embedding = Embedding(Recipe.of(settings, manifest.sources), run.checkpoint(manifest.result))
    entities, triples, seconds = len(graph.entities), graph.count("train"), state["seconds"]
    metrics: dict[str, Any] = {
        "data": {"entities": entities, "relations": len(graph.relations), "train": triples},
        "training": {
            "epochs": state["epoch"],
            "kept_epoch": embedding.checkpoint.state["epoch"],
            "loss": state["loss"],
            "seconds": seconds,
            "triples_per_second": state["epoch"] * triples / seconds if seconds else 0.0,
        },
    }
    ranked: dict[str, Ranked] = {}
    for name in ("valid", "test"):
        if name in graph.splits:
            held_out = split_triples(graph, name)
            ranks = rank_triples(crew, embedding, graph, held_out, f"rank-{name}")
            tie = settings.evaluation.unseen == "tie"
            metrics[name] = summarize(ranks, graph.unseen(name), entities, tie)
            ranked[name] = Ranked(held_out, ranks[..., FILTERED])
    # This finishes the run, so nothing that happens to the report can cost it.
    run.folder.write_json(METRICS, metrics)
    write_report(crew, run, Layout.of(settings, entities), ranked, monitor)
