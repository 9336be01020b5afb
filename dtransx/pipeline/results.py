"""The last stages: the metrics of the trained model, and then the report."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dtransx.cluster.executor import Executor
from dtransx.monitor.report import quality
from dtransx.monitor.report.quality import Ranked
from dtransx.monitor.report.write import write_report
from dtransx.pipeline.configure import RunPlan
from dtransx.pipeline.session import Session
from dtransx.scoring.cross_fit import CrossFit
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.evidence_tasks import rank_answers, sources_on_workers
from dtransx.scoring.known import known_triples, sample_step, split_batches
from dtransx.scoring.metrics import Totals
from dtransx.scoring.ranks import FILTERED
from dtransx.scoring.tasks import RANKED_AT_ONCE, rank_triples
from dtransx.scoring.typed import TypedEntities
from dtransx.store.arrays import read_arrays
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.manifest import CROSS_FIT, METRICS, Manifest
from dtransx.store.run import RunFolder


def _rank(
    executor: Executor,
    embedding: Embedding,
    graph: StoredGraph,
    split: str,
    evidence: Folder | None,
) -> tuple[Totals, Totals | None, Ranked]:
    """The sums of a split's ranks, by the vectors and with any evidence; and a sample."""
    answers, kept_answers = Totals(), []
    totals, step, done, kept = Totals(), sample_step(graph.count(split), quality.MOST_RANKED), 0, []
    for triples in split_batches(graph, split, RANKED_AT_ONCE):
        known = partial(known_triples, graph)
        rank = partial(rank_triples, executor, embedding, known, triples, f"rank-{split}")
        ranks = rank()
        totals.add(ranks)
        some = np.arange(-done % step, len(triples), step)
        kept.append((triples[some], ranks[some, :, FILTERED]))
        done += len(triples)
        if evidence:
            if typed := TypedEntities.of(graph):
                ranks = rank(typed)
            sources = sources_on_workers(embedding, graph, evidence)
            found = rank_answers(executor, graph, evidence, sources, triples, ranks[..., FILTERED])
            answers.add(np.stack([found, found], axis=-1))
            kept_answers.append(found[some])
    triples, ranks = map(np.concatenate, zip(*kept, strict=True))
    with_evidence = np.concatenate(kept_answers) if evidence else None
    return totals, answers if evidence else None, Ranked(triples, ranks, with_evidence)


def _cross_fitted(evidence: Folder, ranked: Ranked) -> tuple[Totals, Ranked]:
    """What the evidence stage has measured on the validation triples."""
    found, answers = read_arrays(evidence, CROSS_FIT, CrossFit), Totals()
    answers.add(np.stack([found.ranks, found.ranks], axis=-1))
    sample = found.ranks[:: sample_step(len(found.ranks), quality.MOST_RANKED)]
    return answers, replace(ranked, answers=sample, first=found.first)


def _training_metrics(run: RunFolder, manifest: Manifest, triples: int) -> dict[str, Any]:
    last, kept, result = (
        run.checkpoint(path).state for path in (manifest.last, manifest.kept, manifest.result)
    )
    return {
        "epochs": last["epoch"],
        "kept_epoch": kept["epoch"],
        "final_epochs": result["epoch"] - kept["epoch"],
        "loss": last["loss"],
        "seconds": last["seconds"],
        "triples_per_second": last["epoch"] * triples / last["seconds"] if last["seconds"] else 0.0,
    }


def evaluate(session: Session, plan: RunPlan, manifest: Manifest) -> dict[str, Ranked]:
    """Write ``metrics.json``. Returns a sample of each split's ranks, for the report."""
    session.monitor.stage("evaluating")
    run, graph = session.run, session.run.graph(manifest)
    entities, triples = len(graph.entities), graph.count("train")
    learned = triples + (graph.count("valid") if manifest.final else 0)
    metrics: dict[str, Any] = {
        "data": {"entities": entities, "relations": len(graph.relations), "train": learned},
        "training": _training_metrics(run, manifest, triples),
    }
    ranked, ties_unseen = {}, plan.settings.evaluation.unseen == "tie"
    evidence = run.folder / manifest.evidence if manifest.evidence else None
    # The result may have learned the validation triples, and the kept checkpoint has not.
    for split, path in (("valid", manifest.kept), ("test", manifest.result)):
        if split in graph.splits:
            session.monitor.step(f"{split}: ranking {graph.count(split):,} triples")
            embedding = Embedding(plan.recipe, run.checkpoint(path), session.needs_gpu)
            # The blend was fitted on the validation triples, so it must not rank them.
            blend = evidence if split == "test" else None
            rank = partial(_rank, session.executor, embedding, graph, split, blend)
            totals, answers, ranked[split] = session.retrying(rank)
            if split == "valid" and evidence and evidence.exists(CROSS_FIT):
                answers, ranked[split] = _cross_fitted(evidence, ranked[split])
            counts = graph.unseen(split), entities, ties_unseen
            metrics[split] = totals.summary(*counts)
            if answers:
                figures = {"filtered": answers.summary(*counts)["filtered"]}
                metrics.setdefault("answers", {})[split] = figures
    run.write_json(METRICS, metrics)
    return ranked


def report(session: Session, plan: RunPlan, ranked: dict[str, Ranked]) -> None:
    executor, run, monitor = session.executor, session.run, session.monitor
    write_report(executor, session.retrying, run, plan.layout, ranked, monitor)
