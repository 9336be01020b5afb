"""Whether a command continues the run in its output folder, and with which settings."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dtransx.config.settings import Settings
from dtransx.config.stated import PIECES, flatten
from dtransx.errors import InputError
from dtransx.pipeline.request import Request
from dtransx.pipeline.rounds import State
from dtransx.store.manifest import RESULTS, Manifest
from dtransx.store.run import RunFolder
from dtransx.triples.reading.fingerprint import changed

# These say where and how a run is watched, kept and judged, and cannot change its model. Data is
# compared by content instead, as are the user's own pieces.
_FREE = ("cluster", "output", "evaluation", "data")
_FREE_TRAINING = "checkpoint_seconds"
_ENDS = ("epochs", "patience")  # these say where training ends, and may extend a run
_ADVICE = "choose another output, or replace this run with --overwrite"


def _free(settings: Settings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in _FREE}


def _comparable(sections: dict[str, Any], sources: dict[str, str]) -> dict[str, Any]:
    flat = dict(flatten({key: value for key, value in sections.items() if key not in _FREE}))
    del flat[f"training.{_FREE_TRAINING}"]
    for key in (f"{kind}.name" for kind in PIECES):
        flat[key] = sources.get(flat[key], flat[key])
    return {"groups": len(sections["groups"])} | flat


def refuse_changed_origin(recorded: dict[str, Any] | None, settings: Settings) -> bool:
    """Like an input file, an origin may move but not change. Returns whether it is still there."""
    path = settings.training.start_run
    origin = RunFolder.at(path).manifest() if path and recorded else None
    if origin and recorded and Path(str(origin.result)).name != recorded["checkpoint"]:
        raise InputError(
            f"training.start_from: the model in {path} is not the one that the run in "
            f"{settings.output} started from; {_ADVICE}"
        )
    return origin is not None


def _follow_origin(before: Manifest, settings: Settings) -> Manifest:
    has_table = settings.training.start_table is not None  # which is compared as an input
    if not (refuse_changed_origin(before.origin, settings) or has_table):
        return before
    place = settings.training.model_dump(mode="json", include={"start_from"})
    training = before.settings["training"] | place
    return replace(before, settings=before.settings | {"training": training})


def _may_end_at(run: RunFolder, before: Manifest, epochs: int | None) -> bool:
    """Not before the checkpoint, nor at it if a tournament is under way."""
    state = State.of(run.checkpoint(before.last).state)
    return epochs is not None and (epochs > state.now or epochs == state.now == state.epoch)


def _changes(before: Manifest, request: Request) -> Iterator[tuple[str, Any, Any]]:
    """Each setting that differs, with its stored and its new value, the likeliest cause first."""
    # A run of an earlier format lacks some keys, and ran as their plain values say.
    stored = Settings.model_validate(
        {"evidence": False} | before.settings | _free(request.settings)
    )
    then = _comparable(stored.model_dump(mode="json"), before.sources)
    now = _comparable(request.settings.model_dump(mode="json"), request.sources)
    # A key that the user has never stated keeps its stored value, whatever today's default is.
    stated = {"groups", *request.keys, *before.stated}
    for key in sorted(now, key=lambda key: (key not in request.keys, not key.endswith(".name"))):
        is_left_to_the_run = now[key] is None and key.startswith(("groups.", "training.blocks"))
        if key in stated and then.get(key) != now[key] and not is_left_to_the_run:
            yield key, then.get(key), now[key]


def _continued(run: RunFolder, before: Manifest, request: Request) -> Settings:
    """The stored settings with what may change, or an error that names what may not."""
    settings, where = request.settings, request.settings.output
    training = before.settings["training"] | {
        _FREE_TRAINING: getattr(settings.training, _FREE_TRAINING)
    }
    evidence = before.settings.get("evidence", False)
    for key, was, wanted in _changes(before, request):
        if key == "evidence" and (not wanted or run.graph(before).count("valid")):
            evidence = wanted  # it comes after training, so it can be added or dropped
        elif key == "training.epochs" and _may_end_at(run, before, wanted):
            training["epochs"] = wanted
            if was is None and "training.keep" not in {*request.keys, *before.stated}:
                training["keep"] = "last"
        elif key == "training.patience" and wanted > was:
            training["patience"] = wanted
        elif wanted in request.sources.values() or was in before.sources.values():
            raise InputError(f"{key}: the code differs from what the run in {where} has; {_ADVICE}")
        else:
            raise InputError(f"{key} is {wanted}, but the run in {where} has {was}; {_ADVICE}")
    changes = _free(settings) | {"training": training, "evidence": evidence}
    return Settings(**(before.settings | changes))


class Start(NamedTuple):
    request: Request  # with the stored settings, if the run resumes
    manifest: Manifest  # of the run so far
    is_finished: bool


def begin_or_resume(
    request: Request, run: RunFolder, overwrite: bool, inputs: dict[str, Any] | None = None
) -> Start:
    """``inputs`` is the data's fingerprint, from a caller that has taken it."""
    before = None if overwrite else run.manifest()
    known = before.inputs if before else run.unpublished().get("inputs")
    inputs = inputs or request.inputs(known)
    if before is None:
        manifest = Manifest(stated=sorted(request.keys), sources=request.sources, inputs=inputs)
        return Start(request, manifest, is_finished=False)

    before = _follow_origin(before, request.settings)
    if name := changed(before.inputs, inputs):
        where = request.settings.output
        raise InputError(f"{name} has changed since the run in {where} read it; {_ADVICE}")
    settings, manifest = _continued(run, before, request), replace(before, inputs=inputs)
    request = Request(settings, before.sources, request.keys)
    is_same_evidence = settings.evidence == before.settings.get("evidence", False)
    manifest = manifest if is_same_evidence else replace(manifest, evidence=None)
    if any(before.settings["training"][key] != getattr(settings.training, key) for key in _ENDS):
        decay = None if settings.training.epochs is None else before.decay
        manifest = replace(
            manifest, decay=decay, finishing=None, final=None, diverged=False, evidence=None
        )
        return Start(request, manifest, is_finished=False)
    is_evaluated = settings.evaluation.model_dump(mode="json") == before.settings["evaluation"]
    is_evaluated &= is_same_evidence
    return Start(request, manifest, is_evaluated and all(map(run.folder.exists, RESULTS)))
