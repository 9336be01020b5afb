"""What types, undirected relations and weights gain under default settings. Run it again to resume.

Graphs are read from $DTRANSX_DATA. Its hetionet-slice has Hetionet's edges.tsv.gz and nodes.tsv.gz.
"""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from common import command_line, hardware, header, layout, once, row, split_files, train

from dtransx.scoring.candidates import Candidates
from dtransx.scoring.evaluate import Sample, link_prediction
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.model import TrainedModel
from dtransx.triples.reading.readers import read_labels

SPLITS, TESTED = 5, 0.2  # of CtD
TRUE_WEIGHTS, NOISE_WEIGHTS = (0.5, 1), (0, 0.2)  # drawn uniformly


def run(folder: Path, data: dict, overrides: list[str]) -> list[float]:
    """The test MRR of the vectors, and of predict's order."""
    folder.with_suffix(".yaml").write_text(json.dumps({"data": data}))
    metrics = train(str(folder), folder, layout(), *overrides)
    return [each["test"]["filtered"]["mrr"] for each in (metrics, metrics["answers"])]


def wrong_share(folder: Path, evidence: bool, kinds: pd.Series) -> float:
    """Of the ten best diseases for every compound, and the ten best compounds for every disease."""
    model = TrainedModel(LoadedRun(folder, evidence=evidence).keeping_what_fits())
    kinds = kinds[kinds.index.isin(list(model.entities))]
    tails = model.predict(head=list(kinds.index[kinds == "Compound"]), relation="CtD")["tail"]
    heads = model.predict(tail=list(kinds.index[kinds == "Disease"]), relation="CtD")["head"]
    return np.r_[kinds[tails] != "Disease", kinds[heads] != "Compound"].mean()


def hetionet_figures(folder: Path, data: dict, nodes: Path, overrides: list[str]) -> list[float]:
    """Three MRRs: of the vectors among all entities and among those offered, and of predict."""
    vectors, answers = run(folder, data, overrides)
    loaded = LoadedRun(folder)
    test, offered = Sample.stored(loaded, "test"), Candidates(loaded.graph, None, typed=True)
    within = link_prediction(loaded, test, offered, print)["filtered"]["mrr"]
    kinds = pd.read_csv(nodes, sep="\t", index_col="id")["kind"]
    return [vectors, within, answers, *(wrong_share(folder, each, kinds) for each in (False, True))]


def hetionet(runs: Path, overrides: list[str]) -> None:
    files = Path(os.environ["DTRANSX_DATA"], "hetionet-slice").resolve()
    nodes = files / "nodes.tsv.gz"
    given = {"neither": {}, "both": {"types": str(nodes), "undirected": ["CrC", "DrD"]}}
    header("Given", "Vectors", "Within types", "predict", "Wrong type: vectors", "predict")
    for name, known in given.items():
        found = []
        for seed in range(SPLITS):
            split = {"test": TESTED, "relations": ["CtD"], "seed": seed}
            data = {"train": str(files / "edges.tsv.gz"), "split": split, **known}
            folder = runs / f"hetionet-{name}-{seed}"
            measure = partial(hetionet_figures, folder, data, nodes, overrides)
            found.append(once(folder.with_suffix(".json"), measure))
        means, deviations = np.mean(found, axis=0), np.std(found, axis=0, ddof=1)
        mrrs = (f"{means[at]:.3f} ± {deviations[at]:.3f}" for at in range(3))
        row(name, *mrrs, *(f"{share:.2%}" for share in means[3:]))


def with_noise(files: dict[str, str]) -> pd.DataFrame:
    """The training triples and half as many false ones, each a true one with one end at random."""
    splits = {name: pa.concat_tables(read_labels(path)).to_pandas() for name, path in files.items()}
    true, rng = splits["train"], np.random.default_rng(0)
    entities = np.unique(true[["head", "tail"]])
    ends = rng.choice(entities, len(true))
    is_head = rng.random(len(true)) < 0.5
    false = true.assign(
        head=true["head"].mask(is_head, ends), tail=true["tail"].where(is_head, ends)
    )
    false = false.merge(pd.concat(splits.values()), how="left_anti").drop_duplicates()
    parts = (true, TRUE_WEIGHTS), (false.sample(len(true) // 2, random_state=rng), NOISE_WEIGHTS)
    return pd.concat(part.assign(weight=rng.uniform(*limits, len(part))) for part, limits in parts)


def weights(runs: Path, graphs: list[str], overrides: list[str]) -> None:
    header("Graph", "MRR of", "Clean", "Noisy", "Weighted", "Recovered")
    for graph in graphs:
        files, noisy = split_files(graph), runs / f"{graph}-noisy.parquet"
        if not noisy.exists():
            with_noise(files).to_parquet(noisy, index=False)
        columns = {name: name for name in ("head", "relation", "tail")}
        trains = {
            "clean": files["train"],
            "noisy": {"path": str(noisy), "columns": columns},
            "weighted": {"path": str(noisy), "columns": columns | {"weight": "weight"}},
        }
        found = [
            run(runs / f"{graph}-{name}", files | {"train": each}, overrides)
            for name, each in trains.items()
        ]
        for order, mrrs in zip(("vectors", "predict"), np.transpose(found), strict=True):
            clean, unweighted, weighted = mrrs
            recovered = (weighted - unweighted) / (clean - unweighted)
            row(graph, order, *(f"{mrr:.3f}" for mrr in mrrs), f"{recovered:.0%}")


def main() -> None:
    parser = command_line(__doc__, ["hetionet", "weights"])
    parser.add_argument("--graphs", nargs="+", default=["codex-s"], help="for weights")
    options = parser.parse_args()
    runs = options.runs.absolute() / "knowledge"
    runs.mkdir(parents=True, exist_ok=True)
    print(hardware())
    if "hetionet" in options.only:
        hetionet(runs, options.set)
    if "weights" in options.only:
        weights(runs, options.graphs, options.set)


if __name__ == "__main__":
    main()
