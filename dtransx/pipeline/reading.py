"""The first stage: the input is read and stored as a graph, once however often the run is begun."""

import json
from dataclasses import replace
from functools import partial

from dask.utils import format_bytes

from dtransx.cluster.memory import IDLE_BYTES, LEAST_BUDGET
from dtransx.cluster.worker import Worker
from dtransx.errors import InputError
from dtransx.pipeline.request import Request
from dtransx.pipeline.session import Session
from dtransx.store.manifest import Manifest
from dtransx.version import __version__


def _graph_cache_key(request: Request, manifest: Manifest) -> str:
    """All that ``Request.read`` depends on."""
    training, inputs = request.settings.training, manifest.inputs
    files = [file | {"stamp": None} for file in inputs["files"]]
    parts = [__version__, inputs["settings"], files, request.needs_validation]
    parts += [request.settings.evidence]
    if training.start_from is not None:
        parts += [manifest.origin, training.start_run, training.freeze]
        parts += [training.seed, request.recipe.text]
    return json.dumps(parts, sort_keys=True)


def _refuse_tiny_workers(workers: list[Worker]) -> None:
    """The plan would refuse them too, but only after the reading that they may not survive."""
    need, limits = IDLE_BYTES + LEAST_BUDGET, [each.memory for each in workers]
    if all(0 < limit < need for limit in limits):
        raise InputError(
            f"the run does not fit: for reading alone, a worker needs a memory limit of "
            f"{format_bytes(need)}, and has {format_bytes(max(limits))}; raise "
            "cluster.memory_limit (on a cluster of your own, --memory-limit) to what "
            "dtransx check asks for"
        )


def read_graph(session: Session, request: Request, manifest: Manifest) -> Manifest:
    """For a run that has no checkpoint. ``manifest`` has its inputs, and gains its graph."""
    if request.origin:
        manifest = replace(manifest, origin={"checkpoint": request.origin.checkpoint.name})
    session.monitor.stage("reading the data")
    _refuse_tiny_workers(session.workers())
    read = partial(request.read, executor=session.executor)
    made_of = _graph_cache_key(request, manifest)
    earlier = session.run.unpublished().get("graph")
    path = session.retrying(partial(session.run.read_once, manifest.inputs, made_of, read), "graph")
    if path == earlier:
        session.monitor.say("the data is unchanged since an earlier attempt read it")
    return replace(manifest, graph=path)
