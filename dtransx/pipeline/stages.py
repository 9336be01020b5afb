"""A run's stages, in order. Each publishes its result, so the same command resumes after any."""

from collections.abc import Sequence
from dataclasses import replace

from distributed import Client

from dtransx.config.stated import Config
from dtransx.errors import InputError
from dtransx.monitor.history import OnEpoch
from dtransx.monitor.progress import Monitor
from dtransx.pipeline.configure import RunPlan, configure
from dtransx.pipeline.evidence import gather_evidence
from dtransx.pipeline.reading import read_graph
from dtransx.pipeline.recovery import advising_how_to_resume
from dtransx.pipeline.request import Request
from dtransx.pipeline.results import evaluate, report
from dtransx.pipeline.resume import begin_or_resume
from dtransx.pipeline.session import Session, start_session
from dtransx.pipeline.training import train, train_final_pass
from dtransx.pipeline.trials import run_trials
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.model import TrainedModel
from dtransx.store.manifest import Manifest
from dtransx.store.run import RunFolder


def plan_run(session: Session, request: Request, manifest: Manifest) -> tuple[RunPlan, Manifest]:
    # Files become a stored graph: a vocabulary, and each split as triples of ids.
    if manifest.graph is None:
        manifest = read_graph(session, request, manifest)

    # The graph and the workers decide the layout. A run that would not fit is refused here.
    plan, manifest = configure(session, request, manifest)

    # Short trials on validation triples choose the regularizer's weight, unless it is stated.
    if manifest.last is None and request.needs_trials(plan.graph):
        plan, manifest = run_trials(session, request, plan, manifest)
    return plan, manifest


def run_stages(
    session: Session, request: Request, manifest: Manifest, on_epoch: OnEpoch | None = None
) -> None:
    plan, manifest = plan_run(session, request, manifest)

    # The groups train on their shares and are merged, round after round, with validation.
    manifest = train(session, plan, manifest, on_epoch)

    # Triples that were held out only for early stopping are learned too.
    if manifest.needs_final and manifest.final is None:
        manifest = train_final_pass(session, plan, manifest)

    # Rules are counted in the graph, and blended with the vectors, for probabilities and reasons.
    if plan.settings.evidence and manifest.evidence is None:
        manifest = gather_evidence(session, plan.recipe, manifest)

    # metrics.json is written first, so a report that fails still leaves a finished run.
    ranked = evaluate(session, plan, manifest)
    report(session, plan, ranked)


def run(
    config: Config,
    overrides: Sequence[str] = (),
    client: Client | None = None,
    overwrite: bool = False,
    on_epoch: OnEpoch | None = None,
) -> TrainedModel:
    if on_epoch is not None and not callable(on_epoch):
        raise InputError(f"on_epoch should be a function, not {type(on_epoch).__name__}")
    request = Request.of(config, overrides)
    request.refuse_early(client is not None)
    folder, monitor = RunFolder.at(request.settings.output), Monitor()
    with folder.claim(monitor.say, overwrite), advising_how_to_resume(folder, overwrite), monitor:
        for finding in request.try_user_pieces():
            monitor.warn(finding)
        if request.settings.search:
            monitor.say("the search section is for dtransx search; this is one run without it")
        request, manifest, is_finished = begin_or_resume(request, folder, overwrite)
        if is_finished:
            monitor.say(f"the run in {folder.folder} is already finished")
        else:
            with start_session(client, request.settings, folder, manifest, monitor) as session:
                run_stages(session, request, replace(manifest, machine=session.machine), on_epoch)
            monitor.say(f"the run is in {folder.folder}")
    return TrainedModel(LoadedRun(folder.folder.path, trust_code=True))
