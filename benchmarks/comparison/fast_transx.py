"""Fast-TransX's side. It reads only ids, and is not charged for the making of those files."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from comparison import ours, work
from comparison.case import Case, Found, Ran
from comparison.scores import Tables, mrr

BINARIES = {"transe": "transE", "transh": "transH", "transr": "transR", "test": "test_transE"}
_PAPER = {"size": work.PAPER_DIM, "alpha": work.PAPER_RATE, "margin": work.PAPER_MARGIN}
_QUICK, _QUICK_EPOCHS = _PAPER, 750
# To an epoch: the fastest tried. Its TransH and TransR apply their updates only after a batch.
_BATCHES = {"transe": 1, "transh": 10, "transr": 10}
_FILES = {"entities": "entity2vec", "relations": "relation2vec", "normals": "A", "matrices": "A"}


def _ids(case: Case, tests: int | None = None) -> str:
    """A folder of its input files. Empty type constraints spare it the ranks that they add."""
    graph, folder = case.graph, case.empty_folder("ids")
    for name, labels in (("entity", graph.entities), ("relation", graph.relations)):
        (folder / f"{name}2id.txt").write_text(f"{len(labels)}\n")  # it reads only the count
    for split, name in (("train", "train2id"), ("valid", "valid2id"), ("test", "test2id_all")):
        rows = graph.triples[split][: tests if split == "test" else None].tolist()
        lines = (f"{'0 ' * (split == 'test')}{h} {t} {r}\n" for h, r, t in rows)
        (folder / f"{name}.txt").write_text(f"{len(rows)}\n{''.join(lines)}")
    empty = "".join(f"{relation} 0\n" * 2 for relation in range(len(graph.relations)))
    (folder / "type_constrain.txt").write_text(f"{len(graph.relations)}\n{empty}")
    return f"{folder}/"


def _call(case: Case, binary: str, options: Mapping[str, object]) -> Ran:
    words = (word for key, value in options.items() for word in (f"-{key}", value))
    path = case.peers[work.FAST_TRANSX] / BINARIES[binary]
    return case.run("stdbuf", "-oL", path, "-thread", case.threads, *words)


def _write(case: Case, tables: Tables) -> str:
    folder = case.empty_folder("fast-transx-given")
    for name, table in tables.items():
        table.astype(np.float32).tofile(folder / f"{_FILES[name]}.bin")
    return f"{folder}/"


def _read(folder: Path, model: str, dim: int) -> dict[str, np.ndarray]:
    names = "entities", "relations", *{"transh": ["normals"], "transr": ["matrices"]}.get(model, [])
    tables = {name: np.fromfile(folder / f"{_FILES[name]}.bin", np.float32) for name in names}
    return {
        name: table.reshape(-1, dim, dim).swapaxes(1, 2)
        if name == "matrices"
        else table.reshape(-1, dim)
        for name, table in tables.items()
    }


def _train(case: Case, model: str, options: Mapping[str, object]) -> tuple[Ran, Path]:
    folder = case.empty_folder("fast-transx-out")
    files = {"input": _ids(case), "output": f"{folder}/", "out-binary": 1}
    return _call(case, model, {**files, "nbatches": _BATCHES[model], **options}), folder


def _start_of_transr(case: Case) -> dict[str, object]:
    """Its own TransE, and identities."""
    folder, dim = case.runs / case.name / "fast-transx-transe", work.PAPER_DIM
    if not folder.exists():
        throughput("transe", replace(case, repeat=1))
    identities = np.tile(np.eye(dim), (len(case.graph.relations), 1, 1))
    start = _write(case, _read(folder, "transe", dim) | {"matrices": identities})
    return {"sizeR": dim, "load": start, "load-binary": 1}


def throughput(model: str, case: Case) -> Found:
    """From the line that ends its first epoch to the one that ends its last."""
    start = _start_of_transr(case) if model == "transr" else {}
    ran, folder = _train(case, model, {**_PAPER, **start, "epochs": work.EPOCHS[model]})
    triples = (len(ran.lines) - 1) * len(case.graph.triples["train"])
    found = {"value": triples / (ran.arrivals[-1] - ran.arrivals[0])}
    if case.is_first:
        found["mrr"] = mrr(case.graph, _read(folder, model, work.PAPER_DIM))
    kept = folder.with_name(f"fast-transx-{model}")
    shutil.rmtree(kept, ignore_errors=True)
    folder.rename(kept)
    return found


def _test(case: Case, vectors: str, dim: int, tests: int | None = None) -> Ran:
    options = {"size": dim, "sizeR": dim, "init": vectors, "binary": 1}
    return _call(case, "test", options | {"input": _ids(case, tests)})


def evaluation(case: Case) -> Found:
    """Of dtransx's vectors, less the time of a run that only reads and ranks two triples."""
    vectors = _write(case, ours.tables(ours.trained(case, "transe")))
    idle, full = (_test(case, vectors, work.PAPER_DIM, tests) for tests in (2, None))
    ahead = [float(line.split()[1]) for line in full.lines if "(filter)" in line][:2]
    return {"value": full.seconds - idle.seconds, "mr": 1 + sum(ahead) / 2}


def quality(case: Case, epochs: int = _QUICK_EPOCHS) -> Found:
    """Its test program is timed, but reports no MRR."""
    dim, (ran, folder) = int(_QUICK["size"]), _train(case, "transe", _QUICK | {"epochs": epochs})
    seconds = ran.seconds + _test(case, f"{folder}/", dim).seconds
    found = mrr(case.graph, _read(folder, "transe", dim), "test", most=None)
    return {"value": seconds, "mrr": found, "training": ran.seconds, "curve": [(seconds, found)]}


def curve(case: Case) -> Found:
    return {"curve": [quality(case, _QUICK_EPOCHS // share)["curve"][0] for share in (10, 3)]}


def versions(case: Case) -> str:
    """It has no releases."""
    binaries = (case.peers[work.FAST_TRANSX] / name for name in BINARIES.values())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in binaries)).hexdigest()
    return f"Fast-TransX with binaries of SHA-256 {digest[:12]}"
