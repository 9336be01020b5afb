"""Putting the report together. Whatever reads the graph or the model runs on the workers."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from importlib.metadata import version
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from dtransx.cluster.executor import Executor, TaskGraph
from dtransx.cluster.memory import in_turn
from dtransx.configurator.layout import Layout
from dtransx.evidence.index import index_bytes
from dtransx.kernels.threads import one_blas_thread
from dtransx.monitor.labels import display_names
from dtransx.monitor.pages import render
from dtransx.monitor.report import baseline, projection, quality, relations, reliability, samples
from dtransx.monitor.report.extent import Extent
from dtransx.monitor.report.quality import Ranked
from dtransx.scoring.loaded import LoadedRun
from dtransx.store.manifest import METRICS, REPORT
from dtransx.store.run import RunFolder
from dtransx.triples.describe import describe

if TYPE_CHECKING:  # workers import this module, and have no terminal to draw on
    from dtransx.monitor.progress import Monitor

_SETTINGS = ("model", "loss", "regularizer", "negatives", "optimizer", "training", "merge")
_KEPT_BYTES = 128  # for each triple and entity, in indexes and labels

Recover = Callable[[Callable[[], Any]], Any]  # calls it, and again if its work is lost
Part = Callable[[LoadedRun], Any]


@dataclass(frozen=True)
class _Failure:
    error: str
    trace: str

    @classmethod
    def of(cls, error: Exception) -> "_Failure":
        return cls(repr(error), "".join(traceback.format_exception(error)).rstrip())

    def tell(self, monitor: "Monitor", lack: str) -> None:
        monitor.warn(f"{lack}; the model and its metrics are safe: {self.error}")
        monitor.log(self.trace)


class _Shared:
    """The loaded run that the parts on a worker share, with its index of the graph."""

    def __init__(self, folder: str, final: bool, budget: int) -> None:
        self._arguments = folder, final, budget
        loaded = LoadedRun(folder, trust_code=True, final=final)
        graph = loaded.stored_graph
        rows = len(graph.entities) + sum(map(graph.count, graph.splits))
        size = 4 * prod(loaded.vectors("entity").shape) + _KEPT_BYTES * rows
        self.loaded = loaded.keeping_what_fits() if size < budget else loaded

    def __reduce__(self) -> tuple[Any, ...]:
        """Another worker loads its own, since this one fills up while it is in use."""
        return _Shared, self._arguments


def _make(part: Part, beside: int, shared: _Shared) -> Any:
    try:
        with in_turn(beside), one_blas_thread():
            return part(shared.loaded)
    except Exception as error:
        return _Failure.of(error)


def _baselines(ranked: dict[str, np.ndarray], budget: int, loaded: LoadedRun) -> dict[str, Any]:
    ranks = baseline.frequency_ranks(loaded.stored_graph, np.vstack([*ranked.values()]), budget)
    ends = np.cumsum([len(each) for each in ranked.values()])
    return dict(zip(ranked, np.split(ranks, ends[:-1]), strict=True))


class _Report:
    def __init__(
        self,
        executor: Executor,
        recovering: Recover,
        run: RunFolder,
        ranked: dict[str, Ranked],
        monitor: "Monitor",
    ) -> None:
        self._executor, self._recovering = executor, recovering
        self._run, self._monitor = run, monitor
        self._manifest, self._metrics = run.trained(), run.folder.read_json(METRICS)
        self._graph = run.graph(self._manifest)
        self._ranked = {name: each for name, each in ranked.items() if len(each.triples)}
        self._split = next((name for name in ("test", "valid") if name in self._ranked), "")

    def _parts(self) -> dict[str, Part]:
        triples = {name: each.triples for name, each in self._ranked.items()}
        chosen = samples.choose(triples[self._split]) if triples else None
        parts: dict[str, Part] = {}
        if self._manifest.evidence:
            extent = Extent.of(self._metrics)
            parts["links"] = partial(relations.links_of, extent.relations)
            parts["rules"] = partial(relations.rules_of, extent.relations)
            if "test" in triples:
                parts["plot"] = partial(reliability.reliability, triples["test"], extent.queries)
        if triples:
            parts["baseline"] = partial(_baselines, triples, self._executor.task_budget)
        parts["samples"] = partial(samples.predictions, self._split or "train", chosen)
        return parts | {"map": projection.entity_map}

    def _compute(self) -> dict[str, Any]:
        """Validation triples are samples only for the model that has not learned them."""
        tasks, parts, graph = TaskGraph(), self._parts(), self._graph
        load = partial(_Shared, self._run.folder.path, budget=self._executor.task_budget)
        result = unlearned = tasks("report-model", None, partial(load, True))
        if self._split == "valid":
            unlearned = tasks("report-model", None, partial(load, False))
        learned, beside = sum(map(graph.count, graph.learned)), 0
        if self._manifest.evidence:
            beside = index_bytes(len(graph.entities), learned)
        handles = [
            tasks(
                f"report-{name}",
                None,
                partial(_make, part, beside),
                unlearned if name == "samples" else result,
            )
            for name, part in parts.items()
        ]
        return dict(zip(parts, self._executor.run(handles), strict=True))

    def _relations(self, rules: relations.Rows, links: relations.Rows) -> list[dict[str, Any]]:
        """Both have the largest relations, in order, unless it has failed."""
        ids = list(rules | links)
        return [
            {"id": each, "name": name, "rules": rules.get(each), "links": links.get(each)}
            for each, name in zip(ids, display_names(self._graph.relations, ids), strict=True)
        ]

    def write(self, layout: Layout) -> None:
        graph, monitor, settings = self._graph, self._monitor, self._manifest.settings
        split, parts = self._split, self._recovering(self._compute)
        for name in [name for name, part in parts.items() if isinstance(part, _Failure)]:
            parts.pop(name).tell(monitor, f"the report lacks its {name}")
        ranked, tie = self._ranked.get(split), settings["evaluation"]["unseen"] == "tie"
        if ranked and ranked.first:
            parts["plot"] = reliability.cross_fitted(ranked.first)
        ranks = parts.get("baseline", {})
        is_sampled = any(graph.count(name) > quality.MOST_RANKED for name in self._ranked)
        is_partly_counted = graph.count("train") > baseline.COUNTED_TRIPLES
        page = render(
            "report.html",
            name=self._run.folder.name,
            written=f"{datetime.now():%Y-%m-%d %H:%M}",
            version=version("dtransx"),
            settings=settings,
            settings_text=yaml.safe_dump(
                {key: settings[key] for key in _SETTINGS}, sort_keys=False, allow_unicode=True
            ),
            metrics=self._metrics,
            graph=graph,
            data=describe(graph),
            split=split,
            has_evidence=bool(self._manifest.evidence),
            sampled=quality.MOST_RANKED if is_sampled else None,
            counted=baseline.COUNTED_TRIPLES if is_partly_counted else None,
            baselines={name: quality.overall(graph, name, ranks[name], tie) for name in ranks},
            breakdown=ranked and quality.breakdown(graph, ranked, ranks.get(split)),
            reliability=parts.get("plot"),
            relations=self._relations(parts.get("rules", {}), parts.get("links", {})),
            samples=parts.get("samples"),
            searched=samples.SEARCHED,
            projection=parts.get("map"),
            layout=layout,
            history=monitor.history.overview() if monitor.history else None,
            stages=monitor.stages(),
            warnings=monitor.warnings,
        )
        self._run.write(REPORT, page.encode(errors="backslashreplace"))


def write_report(
    executor: Executor,
    recovering: Recover,
    run: RunFolder,
    layout: Layout,
    ranked: dict[str, Ranked],
    monitor: "Monitor",
) -> None:
    """For a run that has its metrics. A part that fails is left out, with a warning."""
    monitor.stage("writing the report")
    try:
        monitor.results["metrics"] = run.folder.read_json(METRICS)
        _Report(executor, recovering, run, ranked, monitor).write(layout)
    except Exception as error:
        _Failure.of(error).tell(monitor, f"there is no {REPORT}")
    else:
        monitor.results["report"] = REPORT
        monitor.say(f"report: {run.folder / REPORT}")
