"""TransE on WN18 at the paper's settings, on one thread, beside PyKEEN at its best batch sizes.

PyKEEN needs an environment of its own:  pip install torch==2.13.0 pykeen
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from common import hardware, header, layout, row, train

import dtransx
from dtransx.evaluation.embedding import Embedding
from dtransx.evaluation.known import known_triples
from dtransx.evaluation.ranks import rank
from dtransx.evaluation.tasks import split_triples
from dtransx.recipes.recipe import Recipe
from dtransx.routines.blas import one_blas_thread
from dtransx.store.run import RunFolder

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
}  # PyTorch gains


def evaluation_seconds(path: Path) -> float:
    """Raw and filtered ranks of the test split, from the run folder, after compiling."""
    run = RunFolder.at(path)
    manifest = run.trained()
    graph, recipe = run.graph(manifest), Recipe.of(manifest.settings, manifest.sources)
    with one_blas_thread():
        for most in (1, None):
            start, embedding = (
                time.perf_counter(),
                Embedding(recipe, run.checkpoint(manifest.result)),
            )
            rank(embedding, split_triples(graph, "test", most), known_triples(graph))
    return time.perf_counter() - start


def write_splits(path: Path, folder: Path) -> list[Path]:
    """The run's own triples as text, so that both programs get the same ones."""
    run, model, files = RunFolder.at(path), dtransx.load(path), []
    graph, entities, relations = (
        run.graph(run.trained()),
        list(model.entities),
        list(model.relations),
    )
    for split in ("train", "valid", "test"):
        lines = (
            f"e{entities[h]}\t{relations[r]}\te{entities[t]}\n"
            for h, r, t in split_triples(graph, split)
        )
        files.append(folder / f"{split}.tsv")
        files[-1].write_text("".join(lines))
    return files


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python of PyKEEN's environment")
    python = parser.parse_args().python
    print(hardware())
    with TemporaryDirectory() as temporary:
        output = Path(temporary, "run")
        speed = train("transe-wn18", output, layout())["training"]["triples_per_second"]
        seconds = evaluation_seconds(output)
        command = [
            python,
            Path(__file__).with_name("pykeen_transe.py"),
            *write_splits(output, Path(temporary)),
        ]
        environment = os.environ | ONE_THREAD | KEEP_FREED_MEMORY | {"PYSTOW_HOME": temporary}
        peer = json.loads(subprocess.check_output(command, env=environment))
    print(f"{peer['version']}; batches of {peer['batch_size']} and {peer['evaluation_batch_size']}")
    header("WN18, one thread", "dtransx", "PyKEEN", "Ratio")
    theirs = peer["triples_per_second"]
    row("Training, triples/s", f"{speed:,.0f}", f"{theirs:,.0f}", f"{speed / theirs:.1f}")
    theirs = peer["evaluation_seconds"]
    row("Filtered evaluation, s", f"{seconds:.2f}", f"{theirs:.1f}", f"{theirs / seconds:.1f}")
