import logging
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import yaml

ROOT = Path(__file__).parent.parent
ARCHIPELAGO = {
    split: str(ROOT / "examples" / "archipelago" / f"{split}.tsv")
    for split in ("train", "valid", "test")
}
LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}
COMMAND = [sys.executable, "-m", "dtransx.pipeline"]
DIM = 12  # one size for most tests, so that they share compiled code


@contextmanager
def in_process(workers=1, threads=1):
    """A client of workers inside this process, which share what it has compiled."""
    from distributed import Client, LocalCluster

    options = {"processes": False, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=threads, **options, **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def tiny_config(**sections):
    config = {
        "data": ARCHIPELAGO,
        "model": {"name": "transe", "dim": DIM},
        "loss": {"name": "margin"},
        "optimizer": {"name": "sgd", "lr": 0.02},
        "training": {"epochs": 3},
        "groups": [{"nodes": 1, "threads": 1}],
        "cluster": {"dashboard": "127.0.0.1:0"},
    }
    return {key: value for key, value in (config | sections).items() if value is not None}


def write_config(folder, **sections):
    path = folder / "job.yaml"
    path.write_text(yaml.safe_dump(tiny_config(**({"output": "run"} | sections))))
    return str(path)


def write_triples(path, text):
    """``text`` is such as ``"a r b, b r c"``."""
    rows = [row.split() for row in text.split(",") if row.strip()]
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return str(path)


def read_triples(path):
    return [tuple(line.split("\t")) for line in Path(path).read_text().splitlines()]


def command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def follow_page(name, folder, overrides=""):
    """Runs the shell and Python blocks of a page of the docs, and returns what they printed."""
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / name).read_text(), re.S)
    script = "".join(
        code if kind == "sh" else f"python <<'END'\n{code}END\n" for kind, code in blocks
    )
    script = re.sub(r"(?m)^dtransx run \S+", rf"\g<0> {overrides}", script)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=os.environ | path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def bits(model):
    return {name: np.asarray(table).tobytes() for name, table in model.parameters.items()}


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def needs_data(name):
    folder = Path(os.environ.get("DTRANSX_DATA", "/nonexistent"), name)
    return pytest.mark.skipif(not folder.is_dir(), reason=f"needs {name} under $DTRANSX_DATA")
