"""The stage that chooses the regularizer's weight, where the user has stated none."""

from dataclasses import replace
from functools import partial

import numpy as np

from dtransx.config.settings import Settings
from dtransx.configurator.forecast import sizes_of
from dtransx.kernels.streams import stream
from dtransx.pipeline.configure import RunPlan
from dtransx.pipeline.request import Request
from dtransx.pipeline.session import Session
from dtransx.store.manifest import Manifest
from dtransx.tuning.sample import sample_graph
from dtransx.tuning.trial import Trial
from dtransx.tuning.weight import search
from dtransx.update.given import GivenVectors
from dtransx.update.start_values import TableStarts

# A trial's model fits the least memory that a task has, so the choice is the same on any workers.
_MOST_BYTES = 64 << 20
_FEWEST_VALID = 30  # triples; with fewer, a choice would be chance


def _choose(session: Session, request: Request, plan: RunPlan) -> Settings:
    executor, settings, sizes = session.executor, plan.settings, sizes_of(plan.recipe, plan.graph)
    row_bytes, source = (sizes.entity_row, sizes.relation_row), stream(settings.training.seed)
    (sample,) = executor.map("sample", sample_graph, [(plan.graph, row_bytes, _MOST_BYTES, source)])
    default = settings.regularizer.options["weight"]
    if len(sample.valid) < _FEWEST_VALID:
        session.monitor.say(f"too few validation triples for trials: regularizer.weight {default}")
        return settings
    starts = None
    if isinstance(plan.origin, GivenVectors):
        (starts,) = executor.map("sample-vectors", TableStarts.of, [(plan.origin, sample.ids)])

    def try_weights(weights: list[float]) -> list[np.ndarray]:
        trials = (
            Trial.of(settings.with_weight(each), request.sources, sample, starts)
            for each in weights
        )
        found = executor.stream("trial", Trial.reciprocal_ranks, [(trial,) for trial in trials])
        return session.monitor.follow_trials("regularizer.weight", weights, found)

    weight, tried = search(default, try_weights)
    session.monitor.step(f"chose regularizer.weight {weight}")
    session.monitor.say(
        f"chose regularizer.weight {weight}; validation MRR in trials on {len(sample.train):,} "
        "triples: " + ", ".join(f"{mrr:.3f} at {each:.2g}" for each, mrr in tried.items())
    )
    return settings.with_weight(weight)


def run_trials(
    session: Session, request: Request, plan: RunPlan, manifest: Manifest
) -> tuple[RunPlan, Manifest]:
    """The choice is published with the first checkpoint. Until then, it is made again."""
    session.monitor.stage("choosing settings")
    settings = session.retrying(partial(_choose, session, request, plan))
    plan = replace(plan, settings=settings, recipe=replace(request, settings=settings).recipe)
    return plan, replace(manifest, settings=settings.model_dump(mode="json"))
