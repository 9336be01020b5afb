"""What evidence gains and costs under default settings. Run it again to resume.

    python benchmarks/evidence.py --release ../release

Graphs are read from $DTRANSX_DATA, and the release's runs are those of benchmarks/defaults.py.
"""

import os
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from common import PIPELINES, command_line, hardware, header, once, row
from defaults import whole_command

import dtransx
from dtransx.cluster.executor import LocalExecutor
from dtransx.evidence.index import both_ways, distinct_queries
from dtransx.kernels.threads import one_blas_thread
from dtransx.scoring.answers import Offer, best_answers
from dtransx.scoring.evidence_tasks import fit_classifiers, rank_answers, sources_on_workers
from dtransx.scoring.known import known_triples, split_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.metrics import summarize
from dtransx.scoring.model import TrainedModel
from dtransx.scoring.ranks import FILTERED, rank
from dtransx.scoring.scan import Span
from dtransx.store.arrays import write_arrays
from dtransx.store.folder import Folder
from dtransx.store.manifest import CLASSIFIERS

GRAPHS = ["fb15k237", "wn18rr", "codex-s", "gene-ontology", "umls", "nations", "wn18", "fb15k"]
PARTS = ["quality", "blind", "bands", "types", "serving"]
BANDS = [0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
CODE = PIPELINES.parent.resolve()


def seconds_between(run: Path, *stages: str) -> list[int]:
    """From the log, which has whole seconds."""
    lines = reversed((run / "run.log").read_text().splitlines())
    began = {line[20:]: line[:19] for line in lines}
    times = [datetime.fromisoformat(began[stage]).timestamp() for stage in stages]
    return np.diff(times).astype(int).tolist()


def blind_mrr(run: Path) -> float:
    """With the same vectors and rules, and a blend that is fitted without direct links."""
    loaded, executor = LoadedRun(run), LocalExecutor()
    graph, embedding = loaded.graph, loaded.embedding
    rules = loaded.run.folder / str(loaded.manifest.evidence)
    sources, test = sources_on_workers(embedding, graph, rules, True), split_triples(graph, "test")
    by_vectors = rank(embedding, test, known_triples(graph))[..., FILTERED]
    with TemporaryDirectory() as temporary:
        folder = Folder(temporary)
        fit = fit_classifiers(executor, graph, sources, folder)
        write_arrays(folder, CLASSIFIERS, fit.classifiers)
        ranks = rank_answers(executor, graph, folder, sources, test, by_vectors)
    both = np.stack([ranks, ranks], axis=-1)
    return summarize(both, graph.unseen("test"), len(graph.entities), True)["filtered"]["mrr"]


def bands(run: Path) -> list[tuple[str, int, float, float]]:
    """Of the top ten that a model without the test file would give for each test query."""
    loaded = LoadedRun(run).keeping_what_fits()
    graph, evidence = loaded.graph, loaded.evidence
    edges = both_ways(split_triples(graph, "test"))
    queries, rows = distinct_queries(edges)

    def spans(given: np.ndarray, roles: np.ndarray, splits: tuple[str, ...]) -> list[Span]:
        known = loaded.index(*splits).known_answers(given, roles)
        return [Span(range(len(graph.entities)), known)]

    offer = Offer(spans, graph.learned, ("train", "valid"), loaded.has_loops)
    top = best_answers(evidence, queries, 10, offer)
    is_true = np.isin(top.rows << 32 | top.ids, rows << 32 | edges[:, 2])
    table = pd.DataFrame({"probability": top.probabilities, "is_true": is_true})
    grouped = table.groupby(pd.cut(table["probability"], BANDS), observed=True)
    return [(str(band), len(each), *each.mean()) for band, each in grouped]


def wrong_types(run: Path) -> list[float]:
    """The share of other types in the top ten for (any compound, CtD, ?): without, and with it."""
    edges = Path(os.environ["DTRANSX_DATA"], "hetionet-slice", "edges.tsv.gz")
    config = {"data": {"train": edges}, "cluster": {"dashboard": "127.0.0.1:0"}, "output": run}
    dtransx.run(config)
    shares = []
    for evidence in (False, True):
        model = TrainedModel(LoadedRun(run, evidence=evidence))
        compounds = [label for label in model.entities if label.startswith("Compound::")]
        tails = model.predict(head=compounds, relation="CtD")["tail"]
        shares.append(1 - tails.str.startswith("Disease::").mean())
    return shares


def serving(run: Path) -> list[float]:
    """Median milliseconds of one query with reasons, and of NumPy's product and top ten."""
    model = dtransx.load(run)
    table, test = (
        np.asarray(model.entity_vectors),
        model.triples("test").sample(300, random_state=0),
    )

    def median(ask: Callable[..., Any]) -> float:
        times = []
        for triple in test.itertuples(index=False):
            started = time.perf_counter()
            ask(*triple)
            times.append(time.perf_counter() - started)
        return 1000 * float(np.median(times))

    with one_blas_thread():
        return [
            median(lambda head, relation, _: model.predict(head, relation)),
            median(lambda _, relation, tail: model.predict(None, relation, tail)),
            median(lambda *_: np.argpartition(table @ table[0], -10)[-10:]),
        ]


def main() -> None:
    parser = command_line(__doc__, PARTS)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--release", type=Path, help="a checkout of the release, to time beside")
    args = parser.parse_args()
    runs = args.runs.resolve()

    def trained(graph: str) -> Path:
        whole_command(CODE, graph, runs / f"evidence-{graph}", *args.set)
        return runs / f"evidence-{graph}"

    print(hardware())
    if "quality" in args.only:
        whole_command(CODE, "umls", runs / "evidence-compiling", *args.set)
        stages = "Training, s", "Evidence, s", "Evaluation, s", "Command, s", "Release, s"
        header("Graph", "Vectors' MRR", "Answers' MRR", "Hits@1", "Hits@10", *stages)
        for graph in args.graphs:
            metrics = whole_command(CODE, graph, run := trained(graph))
            answers, release = metrics["answers"]["test"]["filtered"], ""
            if args.release:
                whole_command(args.release.resolve(), "umls", runs / "release-compiling")
                before = whole_command(args.release.resolve(), graph, runs / f"release-{graph}")
                release = f"{before['seconds']:.0f}"
            figures = (
                metrics["test"]["filtered"]["mrr"],
                *map(answers.get, ("mrr", "hits@1", "hits@10")),
            )
            stages = (
                "sharing out the triples",
                "gathering evidence",
                "evaluating",
                "writing the report",
            )
            seconds = *seconds_between(run, *stages), f"{metrics['seconds']:.0f}", release
            row(graph, *(f"{figure:.3f}" for figure in figures), *seconds)
    if "blind" in args.only:
        mrr = once(runs / "evidence-blind.json", lambda: blind_mrr(trained("fb15k237")))
        print(f"\nfb15k237, blind to direct links: MRR {mrr:.3f}")
    if "bands" in args.only:
        header("Graph", "Band", "Answers", "Mean probability", "Share true")
        for graph in (each for each in GRAPHS[:4] if each in args.graphs):
            found = once(runs / f"evidence-bands-{graph}.json", lambda g=graph: bands(trained(g)))
            for band, count, *means in found:
                row(graph, band, count, *(f"{mean:.3f}" for mean in means))
    if "types" in args.only:
        shares = once(runs / "evidence-types.json", lambda: wrong_types(runs / "hetionet-slice"))
        print(
            "\nhetionet-slice, not diseases: {:.2%} by the vectors, {:.2%} with evidence".format(
                *shares
            )
        )
    if "serving" in args.only:
        *ours, numpy = serving(trained("fb15k237"))
        header("One query on fb15k237", "ms", "Over NumPy's product and top ten")
        for side, took in zip(("For tails", "For heads"), ours, strict=True):
            row(side, f"{took:.2f}", f"{took / numpy:.1f}")


if __name__ == "__main__":
    main()
