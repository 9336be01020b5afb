import itertools
import logging

import pytest

import dtransx
from tests.s3 import bucket, s3_server  # noqa: F401 (fixtures)
from tests.support import LOOPBACK, tiny_config


@pytest.fixture(scope="session")
def client():
    """One worker inside this process, so that tests share what is compiled."""
    from distributed import Client, LocalCluster

    options = {"processes": False, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def train(client, tmp_path):
    """Runs a tiny TransE on the archipelago, with any sections replaced, in a new folder."""
    numbers = itertools.count()

    def train(overwrite=False, **sections):
        sections.setdefault("output", tmp_path / f"run-{next(numbers)}")
        return dtransx.run(tiny_config(**sections), client=client, overwrite=overwrite)

    return train
