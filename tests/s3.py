"""A real S3 server on loopback: SeaweedFS, with made-up credentials and nothing that calls out.

A test takes the fixture ``bucket``; anything else uses ``with serve(folder)``.
"""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support import snapshot

KEY, SECRET = "made-up-key", "made-up-secret"
_SERVICES = ("master", "volume", "filer", "s3")


def free_ports(count, host="127.0.0.1"):
    """Each is left in TIME_WAIT, so for a minute it goes only to a server that names it."""
    ports = []
    for _ in range(count):
        with (
            socket.create_server((host, 0)) as server,
            socket.create_connection(address := server.getsockname()),
        ):
            server.accept()[0].close()
        ports.append(address[1])
    return ports


def environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


def admin(variables):
    """A client that owes nothing to dtransx or to the environment."""
    import s3fs

    return s3fs.S3FileSystem(
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        key=KEY,
        secret=SECRET,
        use_listings_cache=False,
    )


def copy_run(path, folder):
    for name, content in snapshot(path).items():
        folder.write(name.as_posix(), content)


@contextmanager
def serve(folder, host="127.0.0.1"):
    """Yields the variables that lead a process to the server, whose bucket ``runs`` is empty.

    Only the S3 port listens on ``host``, which may be an address in a private network namespace.
    """
    folder = Path(folder)
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    keys = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(keys, free_ports(len(keys)), strict=True))
    options = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": ".",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 64,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.ip.bind": host,
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    arguments = ["weed", "-logdir=.", "server", *(f"-{k}={v}" for k, v in options.items())]
    with (folder / "weed.log").open("wb") as log:
        server = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
    try:
        variables, deadline = environment(f"http://{host}:{ports['s3.port']}"), time.time() + 90
        while True:
            with suppress(OSError), socket.create_connection((host, ports["s3.port"])):
                break
            if server.poll() is not None or time.time() > deadline:
                raise RuntimeError((folder / "weed.log").read_text()[-2000:])
            time.sleep(0.1)
        admin(variables).call_s3("create_bucket", Bucket="runs")
        admin(variables).pipe_file("runs/first", b"1")  # a new server takes 15 seconds over it
        admin(variables).rm_file("runs/first")
        yield variables
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on the PATH")
    with serve(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of an empty folder, which this process and those that it starts can reach."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://runs/{uuid.uuid4().hex[:8]}"
