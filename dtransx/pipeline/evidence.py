"""The evidence stage: count rules in the graph, and fit their blend with the vectors."""

from collections.abc import Sequence
from dataclasses import replace

from dask.utils import format_bytes

from dtransx.cluster.memory import least_limit
from dtransx.cluster.worker import Worker
from dtransx.config.settings import Settings
from dtransx.errors import InputError
from dtransx.evidence.index import MOST_TRIPLES, index_bytes
from dtransx.models.recipes.recipe import Recipe
from dtransx.pipeline.session import Session
from dtransx.scoring.cross_fit import cross_fit
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.evidence import Classifiers
from dtransx.scoring.evidence_tasks import (
    MOST_QUERIES,
    fit_classifiers,
    sources_on_workers,
    write_rules,
)
from dtransx.store.arrays import read_arrays, write_arrays
from dtransx.store.graph import INHERITED, StoredGraph
from dtransx.store.manifest import CLASSIFIERS, CROSS_FIT, EVIDENCE_INDEX, RULES, Manifest

_TASK_BYTES, _QUERY_BYTES = 100 << 20, 16 << 10  # beside the index; and while the blend is fitted
_ENOUGH_FOR_UPDATE = 1000  # validation triples, to replace a blend that was fitted on more
_VECTORS_ALONE = "predictions will have the vectors' order, and no probability or reason"


def _origin_fitted_on(graph: StoredGraph) -> int:
    """The validation triples behind the blend that an update may keep, or 0 if there is none."""
    has_one = graph.folder.exists(EVIDENCE_INDEX)
    return graph.folder.read_json(EVIDENCE_INDEX)["fitted_on"] if has_one else 0


def _keeps_origin_blend(graph: StoredGraph) -> bool:
    return graph.count("valid") < min(_origin_fitted_on(graph) / 2, _ENOUGH_FOR_UPDATE)


def _shortfall(graph: StoredGraph, workers: Sequence[Worker]) -> str | None:
    triples = sum(map(graph.count, ("train", "valid", INHERITED)))
    if triples > MOST_TRIPLES:
        return f"evidence works on at most {MOST_TRIPLES:,} triples"
    fitting = _QUERY_BYTES * min(2 * graph.count("valid"), MOST_QUERIES)
    need = least_limit(max(index_bytes(len(graph.entities), triples) + _TASK_BYTES, fitting))
    has = min((each.memory for each in workers if each.memory), default=need)
    if has < need:
        return (
            f"for evidence, each worker needs a memory limit of {format_bytes(need)}, and one has "
            f"{format_bytes(has)} (cluster.memory_limit)"
        )
    return None


def plan_evidence(
    settings: Settings, stated: set[str], graph: StoredGraph, workers: Sequence[Worker]
) -> tuple[Settings, str | None]:
    """The settings, without evidence if that is only a default and cannot be had; and why not."""
    if not settings.evidence:
        return settings, None
    is_asked = "evidence" in stated
    if lack := _shortfall(graph, workers):
        if is_asked:
            raise InputError(f"the run does not fit: {lack}; or set evidence to false")
        advice = ""
    elif not graph.count("valid") and not _origin_fitted_on(graph):
        lack, advice = "there are no validation triples to fit evidence on", ""
        if settings.training.epochs is not None and not is_asked:
            advice = "; evidence: true holds some out, and learns them in the end"
    else:
        return settings, None
    return settings.model_copy(
        update={"evidence": is_asked}
    ), f"{lack}, so {_VECTORS_ALONE}{advice}"


def describe_evidence(settings: Settings, graph: StoredGraph) -> str:
    """The line that ``check`` prints."""
    if settings.evidence and _keeps_origin_blend(graph):
        return "evidence: rules are counted anew, and the blend of training.start_from is kept"
    if settings.evidence and graph.count("valid"):
        return f"evidence: rules, and a blend fitted on {graph.count('valid'):,} validation triples"
    return "evidence: none"


def _gather(session: Session, recipe: Recipe, manifest: Manifest) -> str | None:
    """The path of new evidence, or None if there is nothing to fit it on."""
    run, executor, path = session.run, session.executor, session.run.fresh("evidence")
    folder, scratch = run.folder / path, run.folder / run.fresh("scratch")
    before, after = run.graph(replace(manifest, final=None)), run.graph(manifest)

    fit, fitted_on = None, before.count("valid")
    if fitted_on and not _keeps_origin_blend(before):
        # Neither these vectors nor these rules have seen a validation triple.
        session.monitor.step("counting rules in the graph")
        write_rules(executor, before, scratch)
        session.monitor.step(f"fitting their blend on {fitted_on:,} validation triples")
        kept = Embedding(recipe, run.checkpoint(manifest.kept))
        sources = sources_on_workers(kept, before, scratch)
        fit = fit_classifiers(executor, before, sources, scratch)
        if fit and not before.count("test"):
            session.monitor.step("measuring the answers by cross-fitting")
            measured = cross_fit(executor, before, kept, sources, fit, scratch)
            write_arrays(folder, CROSS_FIT, measured)
    if fit:
        classifiers = fit.classifiers
    else:
        if not (fitted_on := _origin_fitted_on(before)):
            return None
        session.monitor.say("few triples are new to training.start_from, so its blend is kept")
        classifiers = read_arrays(before.folder, CLASSIFIERS, Classifiers)

    if before.learned == after.learned and scratch.exists(RULES):
        folder.write(RULES, scratch.read(RULES))
    else:
        session.monitor.step("counting rules in all the learned triples")
        write_rules(executor, after, folder)
    write_arrays(folder, CLASSIFIERS, classifiers)
    folder.write_json(EVIDENCE_INDEX, {"fitted_on": fitted_on})
    folder.sync()
    return path


def gather_evidence(session: Session, recipe: Recipe, manifest: Manifest) -> Manifest:
    """The manifest gains its evidence, if there are triples to fit it on."""
    graph = session.run.graph(manifest)
    if not graph.count("valid") and not _origin_fitted_on(graph):
        return manifest
    session.monitor.stage("gathering evidence")
    session.run.sweep("scratch")
    path = session.retrying(lambda: _gather(session, recipe, manifest), "scratch")
    if path is None:
        lack = "too few validation triples are among the best answers to fit evidence on"
        session.monitor.warn(f"{lack}, so {_VECTORS_ALONE}")
        return manifest
    session.run.publish(manifest := replace(manifest, evidence=path))
    session.run.sweep("scratch", "evidence")
    return manifest
