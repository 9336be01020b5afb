"""The second stage: the settings are resolved against the graph and the workers, into a plan."""

from dataclasses import dataclass, replace

from dtransx.config.settings import Settings
from dtransx.configurator.capacity import Capacity
from dtransx.configurator.forecast import Forecast
from dtransx.configurator.layout import Layout
from dtransx.models.recipes.recipe import Recipe
from dtransx.pipeline.evidence import plan_evidence
from dtransx.pipeline.request import Request
from dtransx.pipeline.session import Session
from dtransx.store.graph import StoredGraph
from dtransx.store.manifest import Manifest
from dtransx.triples.describe import counted, warnings
from dtransx.update.given import GivenVectors
from dtransx.update.origin import Origin
from dtransx.update.origin_rows import OriginRows


@dataclass(frozen=True)
class RunPlan:
    """All that the later stages need to know. Nothing in it is left to be chosen."""

    settings: Settings
    recipe: Recipe
    layout: Layout
    graph: StoredGraph
    origin: Origin | GivenVectors | None  # of a run that has yet to take its start values from it


def _describe(session: Session, plan: RunPlan) -> None:
    graph, monitor = plan.graph, session.monitor
    monitor.say(
        f"{counted(len(graph.entities), 'entity', 'entities')}, "
        f"{counted(len(graph.relations), 'relation')}, "
        f"{counted(graph.count('train'), 'training triple')}"
    )
    for warning in warnings(graph):
        monitor.warn(warning)
    if plan.origin:
        origin_rows = OriginRows.beside(graph.folder)
        monitor.say(origin_rows.describe())
        for warning in origin_rows.warnings(plan.settings.training.freeze):
            monitor.warn(warning)


def configure(session: Session, request: Request, manifest: Manifest) -> tuple[RunPlan, Manifest]:
    """A run that resumes keeps what was chosen when it began."""
    run, monitor, workers = session.run, session.monitor, session.workers()
    graph, settings, origin = run.graph(manifest), request.settings, None
    if manifest.last is None:
        has_machine = session.executor.local and not session.executor.is_share
        capacity = Capacity.local(workers) if has_machine else Capacity.of(workers)
        settings, origin = request.resolved(capacity, graph), request.start(graph)
    lack = None
    if manifest.evidence is None:
        stated = request.keys | {*manifest.stated}
        settings, lack = plan_evidence(settings, stated, graph, workers)
    recipe, layout = Recipe.of(settings, request.sources), Layout.of(settings, len(graph.entities))
    plan = RunPlan(settings, recipe, layout, graph, origin)
    _describe(session, plan)
    if manifest.last is None:
        monitor.say("\n".join(request.describe_recipe(settings, graph)))
    forecast = Forecast(settings, recipe, graph, workers)
    forecast.refuse(run.folder, request.keys, manifest)
    for warning in filter(None, (*forecast.warnings(), lack)):
        monitor.warn(warning)
    if notice := forecast.spill_notice():
        monitor.say(notice)

    manifest = replace(manifest, settings=settings.model_dump(mode="json"))
    if manifest.last:  # a new run replaces an old one only at its first checkpoint
        run.publish(manifest)
        monitor.keep_log(run)
        monitor.say(f"resuming from epoch {run.checkpoint(manifest.last).state['epoch']}")
    return plan, manifest
