"""Dense parameters, and another bucket trainer, through whole runs."""

from pathlib import Path

import numpy as np
import pytest

import dtransx
from dtransx.configurator.placement import Placement
from dtransx.pipeline.check import check
from dtransx.store.run import RunFolder
from dtransx.trainer.tournament import assignments_of
from tests.support import DIM, in_process, tiny_config
from tests.trainer import counting_model

SECTIONS = {
    "model": {"name": Path(counting_model.__file__), "dim": DIM},
    "optimizer": {"name": "adagrad"},
    "groups": [{"nodes": 2, "threads": 1, "power": 3}, {"nodes": 1, "threads": 1, "power": 1}],
    "merge": {"warmup_epochs": 0},
}


@pytest.fixture(scope="module")
def run(client, tmp_path_factory):
    """Trains for some epochs. Gives the run's folder, and its last checkpoint's tables."""

    def run(epochs, output=None, client=client, **training):
        output = output or tmp_path_factory.mktemp("dense") / "run"
        config = tiny_config(**SECTIONS, training={"epochs": epochs, **training}, output=output)
        dtransx.run(config, client)
        folder = RunFolder.at(output)
        checkpoint = folder.checkpoint(folder.manifest().last)
        names = "layer", "dense_squares", "entity_squares"
        return output, {name: np.asarray(checkpoint.table(name)) for name in names}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dtransx.trainer.node.trainer_for", lambda *_: counting_model.CountingTrainer)
        yield run


@pytest.fixture(scope="module")
def unbroken(run):
    return run(2)


def test_nodes_and_groups_merge_by_their_triples_and_add_up_their_sums(run, unbroken, configure):
    (_, start), (_, end) = run(0), unbroken
    plan, graph, triples = configure(**SECTIONS)
    wanted = 0
    for group, size in enumerate(plan.shares.sizes):
        for step in (*assignments_of(plan, group, 0), *assignments_of(plan, group, 1)):
            counts = np.array([len(each.triples(plan.shares)) for each in step])
            wanted += size / len(triples) * np.average(counts / 1000, weights=counts)
    assert start["layer"].shape == (1, 2, DIM) and start["layer"].std() > 0.5
    np.testing.assert_allclose(end["layer"] - start["layer"], wanted, rtol=1e-5)
    np.testing.assert_array_equal(end["dense_squares"], 2 * len(triples))
    heads = np.bincount(triples[:, 0], minlength=len(graph.entities))
    np.testing.assert_array_equal(end["entity_squares"][:, -1], 2 * heads)


def test_resuming_on_other_workers_gives_the_same_bits(run, unbroken, monkeypatch):
    output, _ = run(1)
    monkeypatch.setattr(Placement, "spills", True)
    monkeypatch.setattr("dtransx.trainer.tournament._WHOLE_RELATIONS", 0)
    with in_process(workers=3) as three_workers:
        _, resumed = run(2, output, three_workers)
    np.testing.assert_equal(resumed, unbroken[1])


def test_a_frozen_update_takes_the_dense_tables_and_keeps_them(run, unbroken):
    origin, tables = unbroken
    np.testing.assert_equal(run(1, start_from=origin, freeze=True)[1], tables)


def test_the_forecast_counts_dense_tables():
    size = 2 * (2 * DIM) * 4  # with Adagrad's sums
    assert f"  and {size} B of dense parameters in each node" in check(tiny_config(**SECTIONS))
