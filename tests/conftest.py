import itertools

import pytest
from hypothesis import HealthCheck, settings

import dtransx
from tests.plans import configure  # noqa: F401 (fixture)
from tests.s3 import bucket, s3_server  # noqa: F401 (fixtures)
from tests.support import in_process, tiny_config

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def client():
    with in_process() as connected:
        yield connected


@pytest.fixture
def train(client, tmp_path):
    """Runs a tiny TransE on the archipelago, with any sections replaced, in a new folder."""
    numbers = itertools.count()

    def train(overwrite=False, **sections):
        sections.setdefault("output", tmp_path / f"run-{next(numbers)}")
        return dtransx.run(tiny_config(**sections), client=client, overwrite=overwrite)

    return train


@pytest.fixture(scope="session")
def trained(client, tmp_path_factory):
    """The folder of a run that no test changes, trained once for each choice of sections."""
    folders = {}

    def trained(**sections):
        if (key := repr(sections)) not in folders:
            folders[key] = tmp_path_factory.mktemp("run")
            sections = {"training": {"epochs": 30}, "output": folders[key]} | sections
            dtransx.run(tiny_config(**sections), client=client)
        return folders[key]

    return trained
