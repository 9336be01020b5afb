"""The command, in processes of its own, on real clusters."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

import dtransx
from dtransx import InputError
from dtransx.store.run import RunFolder
from tests.support import COMMAND, DIM, bits, command, tiny_config, write_config

# The first group's nodes fall on two workers, so blocks and relations cross between processes.
SPREAD = {
    "groups": [{"nodes": 3, "threads": 2, "power": 4}, {"nodes": 2, "threads": 1, "power": 1}],
    "merge": {"warmup_epochs": 1},
    "model": {"name": "transh", "dim": DIM},
    "optimizer": {"name": "adagrad", "schedule": "linear"},
}


def until(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def epoch_of(folder):
    manifest = RunFolder.at(folder).manifest()
    return int(manifest.last.split("-")[1]) if manifest else -1


def ended(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_running, processes))


@contextmanager
def started(*arguments):
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            yield job
        finally:
            job.terminate()
            job.communicate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_one_and_two_worker_processes_give_the_same_bits(train, tmp_path):
    config, wanted = write_config(tmp_path, **SPREAD), bits(train(**SPREAD))
    for workers in (1, 2):
        done = command(
            "run", config, f"cluster.workers={workers}", f"output=w{workers}", cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout) == dtransx.load(tmp_path / f"w{workers}").metrics
        assert "dashboard: http://127.0.0.1:" in done.stderr
        assert "epoch 3/3  loss " in done.stderr
        assert "Traceback" not in done.stderr
        assert bits(dtransx.load(tmp_path / f"w{workers}")) == wanted


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_resumes_to_the_bits_of_an_unbroken_one(train, tmp_path, how):
    sections = SPREAD | {"training": {"epochs": 25, "checkpoint_seconds": 0}}
    with started(*COMMAND, "run", write_config(tmp_path, **sections)) as job:
        until(lambda: job.poll() is not None or epoch_of(tmp_path / "run") >= 3)
        processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        job.send_signal(how)
        assert "Traceback" not in job.communicate()[1]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert until(lambda: ended(processes))
    assert 3 <= epoch_of(tmp_path / "run") < 25
    assert bits(train(**sections, output=tmp_path / "run")) == bits(train(**sections))


def test_a_run_outlives_a_worker(train, tmp_path):
    sections = SPREAD | {"training": {"epochs": 15, "checkpoint_seconds": 0}}
    with started(*COMMAND, "run", write_config(tmp_path, **sections), "cluster.workers=2") as job:
        until(lambda: job.poll() is not None or epoch_of(tmp_path / "run") >= 2)
        children = psutil.Process(job.pid).children()
        next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
        assert job.wait() == 0, job.communicate()[1]
    assert bits(dtransx.load(tmp_path / "run")) == bits(train(**sections))


def test_joining_a_scheduler(train, tmp_path, monkeypatch):
    address, dask = f"tcp://127.0.0.1:{free_port()}", (sys.executable, "-m", "dask")
    loopback = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    monkeypatch.setattr("dtransx.trainer.tournament._WHOLE_RELATIONS", 0)  # lend single relations

    def run(seconds):
        cluster = {"address": address, "wait_seconds": seconds}
        return dtransx.run(tiny_config(**SPREAD, cluster=cluster, output=tmp_path / "run"))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(address.rsplit(":")[-1]))) == 0

    with pytest.raises(InputError, match=r"no scheduler answered .* within 1 s"):
        run(1)
    with started(*dask, "scheduler", *loopback, "--port", address.rsplit(":")[-1]):
        until(listens)
        with pytest.raises(InputError, match="no worker within 2 s"):
            run(2)
        with started(*dask, "worker", address, *loopback, "--nworkers", "3", "--nthreads", "1"):
            assert bits(run(120)) == bits(train(**SPREAD))


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import dtransx\nprint(len(dtransx.run({write_config(tmp_path)!r}).entities))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.stdout == "288\n", done.stderr


@pytest.mark.parametrize(
    ("content", "override", "named"),
    [
        (None, "training.seed=0", "train.tsv"),
        ("", "training.seed=0", "train.tsv"),
        ("a\tr\tb\nb\tr\tc\nc\tr\n", "training.seed=0", "train.tsv, line 3"),
        ("a\tr\tb\n", "model.dimm=3", "model.dimm"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(tmp_path, content, override, named):
    if content is not None:
        (tmp_path / "train.tsv").write_text(content)
    done = command("run", write_config(tmp_path, data={"train": "train.tsv"}), override)
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr.split("error: ")[1]
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


def test_check_shows_the_data_and_the_layout_and_writes_nothing(tmp_path):
    (tmp_path / "train.tsv").write_text("北京 市\t位于\tSão Paulo\n", encoding="utf-8")
    config = write_config(tmp_path, data={"train": "train.tsv"})
    done = command(
        "check", config, "groups=2", "groups.0.nodes=3", env=os.environ | {"LC_ALL": "C"}
    )
    assert done.returncode == 0, done.stderr
    assert "北京 市" in done.stdout
    assert "group 0: 3 x 1 (nodes x threads), 75% of the triples" in done.stdout
    assert not (tmp_path / "run").exists()


def test_import_and_help_load_nothing_heavy():
    code = "import sys, dtransx, dtransx.pipeline.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "dtransx.pipeline.cli" in loaded
    assert not {"numba", "dask", "distributed", "zarr", "pandas"} & set(loaded)
