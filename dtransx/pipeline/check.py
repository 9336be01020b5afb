"""``check``: what a run would read, how it would be laid out, and what it would need."""

from collections.abc import Iterator, Sequence
from tempfile import TemporaryDirectory

from dtransx.cluster.dask_executor import DaskExecutor
from dtransx.cluster.executor import LocalExecutor
from dtransx.cluster.gpu import workers_for
from dtransx.config.settings import Settings
from dtransx.config.stated import Config
from dtransx.configurator.capacity import Capacity, local_workers, runs_at_once
from dtransx.configurator.forecast import Forecast
from dtransx.errors import InputError
from dtransx.pipeline.evidence import describe_evidence, plan_evidence
from dtransx.pipeline.request import Request
from dtransx.pipeline.search_request import NO_TEST, NO_VALIDATION, SearchRequest, missing_extra
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.run import RunFolder
from dtransx.triples.describe import describe
from dtransx.tuning.search.folder import SearchFolder
from dtransx.tuning.search.space import describe as describe_values
from dtransx.tuning.search.space import with_values
from dtransx.update.origin_rows import OriginRows


def _recipe(request: Request, settings: Settings, graph: StoredGraph) -> Iterator[str]:
    yield from request.describe_recipe(settings, graph)
    yield describe_evidence(settings, graph)
    if settings.training.start_from is not None:
        origin_rows = OriginRows.beside(graph.folder)
        yield origin_rows.describe()
        yield from (
            f"warning: {warning}" for warning in origin_rows.warnings(settings.training.freeze)
        )


def _search(asked: SearchRequest, graph: StoredGraph, capacity: Capacity) -> Iterator[str]:
    """Each choice, and each end of a range, is planned on a trial's share of the workers."""
    settings, workers = asked.request.settings, [*capacity.workers]
    if not settings.cluster.address:
        workers = local_workers(settings, asked.at_once)
    at_once = runs_at_once(settings, workers, asked.at_once)
    share, output = workers[::at_once], SearchFolder(settings.output).output
    yield from asked.describe(at_once)
    for example in asked.space.examples:
        request = Request.of(with_values(asked.config, example.values), ())
        try:
            resolved = request.resolved(Capacity.of(share), graph)
            Forecast(resolved, request.recipe, graph, share).refuse(output, request.keys, None)
        except InputError as error:
            yield f"warning: a trial with {describe_values(example.values)} would fail: {error}"
    if not graph.count("test"):
        yield f"warning: {NO_TEST}"
    if not graph.count("valid"):
        holds_out = "a search holds out validation triples, and its winner learns them in the end"
        yield f"warning: {NO_VALIDATION}" if settings.training.epochs is None else f"  {holds_out}"
    if problem := missing_extra():
        yield f"warning: {problem}"


def check(config: Config, overrides: Sequence[str] = ()) -> list[str]:
    """Reads the data in this process, into a temporary folder. Refuses what a run would."""
    request = Request.of(config, overrides)
    settings, cluster = request.settings, request.settings.cluster
    (run := RunFolder.at(settings.output)).refuse_lost_manifest()
    if findings := request.try_user_pieces():
        raise InputError(findings[0])
    search = SearchRequest.of(config, overrides) if settings.search else None
    if cluster.address:
        from dtransx.cluster.connect import connect

        with connect(settings, []) as client:
            executor = DaskExecutor(client, cluster.worker_names, cluster.wait_seconds)
            capacity = Capacity.of(workers_for(executor, settings.needs_gpu))
    else:
        capacity = Capacity.local(local_workers(settings))
    with TemporaryDirectory() as temporary:
        graph = request.read(Folder(temporary), LocalExecutor())
        settings = request.resolved(capacity, graph)
        settings, lack = plan_evidence(settings, request.keys, graph, capacity.workers)
        forecast = Forecast(settings, request.recipe, graph, capacity.workers)
        forecast.refuse(run.folder, request.keys, run.manifest())
        warnings = (f"warning: {warning}" for warning in (*forecast.warnings(), lack) if warning)
        return [
            *describe(graph),
            *_recipe(request, settings, graph),
            *forecast.describe(),
            *warnings,
            *(_search(search, graph, capacity) if search else ()),
        ]
