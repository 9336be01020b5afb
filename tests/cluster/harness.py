"""Real schedulers, workers and commands to break, for the tests and ``benchmarks/faults.py``."""

import os
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from dtransx.store.run import RunFolder
from tests.s3 import free_ports
from tests.support import COMMAND, DIM

# The first group's nodes fall on two workers, so blocks and relations cross between processes.
SPREAD = {
    "groups": [{"nodes": 3, "threads": 2, "power": 4}, {"nodes": 2, "threads": 1, "power": 1}],
    "merge": {"warmup_epochs": 1},
    "model": {"name": "transh", "dim": DIM},
    "optimizer": {"name": "adagrad", "schedule": "linear"},
}
# A node for each of three hosts, with few tasks to an epoch
SMALL = SPREAD | {"groups": [{"nodes": 2, "threads": 1}, {"nodes": 1, "threads": 1}], "merge": {}}
# On two workers too, the first group's nodes are apart.
_LARGE, _LITTLE = {"nodes": 2, "threads": 1, "power": 3}, {"nodes": 1, "threads": 1, "power": 1}
ACROSS_TWO = {"groups": [_LARGE, _LITTLE]}
SPARE_HANDS = {"groups": [_LARGE | {"hands": 5}, _LITTLE]}


def checkpointed(epochs):
    return SMALL | {"training": {"epochs": epochs, "checkpoint_seconds": 0}}


def until(condition, pause=0.05):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return found


def epoch_of(folder):
    """That of the last checkpoint."""
    manifest = RunFolder.at(folder).manifest()
    return int(manifest.last.split("-")[1]) if manifest else -1


def ended(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_running, processes))


def family(pid):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def _kill(process):
    members = family(process.pid) if process.poll() is None else []
    for member in members:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def certificates(folder):
    """The variables that make Dask demand TLS, with one throw-away certificate for every role."""
    folder.mkdir(exist_ok=True)
    key, cert = str(folder / "key.pem"), str(folder / "cert.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test"
    arguments = ["openssl", *request.split(), "-keyout", key, "-out", cert]
    subprocess.run(arguments, check=True, capture_output=True)
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": cert}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__KEY": key, f"TLS__{role}__CERT": cert}
    return {f"DASK_DISTRIBUTED__COMM__{name}": value for name, value in settings.items()}


class Job:
    """The command, in a process group of its own, as a shell would start it."""

    def __init__(self, *arguments, variables=None, command="run"):
        self.process = subprocess.Popen(
            [*COMMAND, command, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | (variables or {}),
            process_group=0,
        )
        self.lines = []  # of standard error, each with the time at which it came
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stderr:
            self.lines.append((time.monotonic(), line))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _kill(self.process)
        self._reader.join(30)
        self.process.stdout.close()

    @property
    def said(self):
        return "".join(line for _, line in self.lines)

    def until(self, condition):
        """Fails with the command's own words if it ends first."""
        found = until(lambda: condition() or self.process.poll() is not None)
        assert self.process.poll() is None, self.said
        return found

    def until_checkpoint(self, folder):
        """A new one, of a trained epoch."""
        reached = max(epoch_of(folder), 0)
        self.until(lambda: epoch_of(folder) > reached)

    def wait(self):
        status = self.process.wait(280)
        self._reader.join(30)
        return status


def _is_computing(process):
    """Whether a thread is running besides the main one, which only talks to the others."""
    with suppress(psutil.NoSuchProcess):
        others = (psutil.Process(each.id) for each in process.threads() if each.id != process.pid)
        return any(each.status() == psutil.STATUS_RUNNING for each in others)
    return False


def kill_a_busy_worker(pid):
    """Of the local cluster that this process started."""

    def busy():
        for child in random.sample(members := family(pid), len(members)):
            with suppress(psutil.NoSuchProcess):
                if "spawn_main" in " ".join(child.cmdline()) and _is_computing(child):
                    return child
        return None

    until(busy, pause=0.002).kill()


class Site:
    """A cluster that somebody else started: Dask's own commands, with a worker for each host."""

    def __init__(self, network, folder, variables):
        self.network, self.variables, self._folder = network, variables, Path(folder)
        (self._port,) = free_ports(1)
        protocol = "tls" if any("TLS" in name for name in variables) else "tcp"
        self.address = f"{protocol}://{network.hub}:{self._port}"
        self.processes = {}  # by name

    def _start(self, name, prefix, host, *arguments, variables=None):
        self.stop(name)
        listening = ("--host", host, "--dashboard-address", f"{host}:0")
        with (self._folder / f"{name}.log").open("ab") as log, self.network.inside():
            self.processes[name] = subprocess.Popen(
                [*prefix, sys.executable, "-m", "dask", *arguments, *listening],
                cwd=self._folder,
                env=os.environ | self.variables | (variables or {}),
                stdout=log,
                stderr=log,
            )

    def start_scheduler(self):
        where = ("--port", str(self._port), "--protocol", self.address.split(":")[0])
        self._start("scheduler", [], self.network.hub, "scheduler", *where)

    def start_worker(self, host, name=None, variables=None):
        name, network = name or f"host{host}", self.network
        options = ["--name", name, "--nthreads", "1", "--no-nanny", "--no-dashboard"]
        options += ["--memory-limit", "2GB", "--local-directory", str(self._folder)]
        where = network.prefix(host), network.address(host)
        self._start(name, *where, "worker", self.address, *options, variables=variables)

    def revive(self):
        """What a supervisor does: start again whatever has ended."""
        for name in ("scheduler", "host0", "host1", "host2"):
            if name not in self.processes or self.processes[name].poll() is not None:
                self.start_scheduler() if name == "scheduler" else self.start_worker(int(name[-1]))

    def stop(self, *names):
        for name in names:
            if name in self.processes:
                _kill(self.processes.pop(name))


@contextmanager
def running_site(network, folder, variables):
    site = Site(network, folder, variables)
    try:
        site.revive()
        yield site
    finally:
        site.stop(*site.processes)


def kept_by(dask_scheduler):
    """How many of each thing the scheduler holds that could grow with a run."""
    spans = dask_scheduler.extensions["spans"].spans.values()
    return {
        "tasks": len(dask_scheduler.tasks),
        "groups": len(dask_scheduler.task_groups) + sum(len(span.groups) for span in spans),
        "prefixes": len(dask_scheduler.task_prefixes),
        "spans": len(spans),
    }
