"""What is read from a run stays whole and the same while the run goes on."""

import gc
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import dtransx
from dtransx.pipeline.request import Request
from dtransx.scoring.export.write import export
from dtransx.scoring.loaded import LoadedRun
from dtransx.store import s3, sweep
from dtransx.store.checkpoint import Checkpoint
from dtransx.store.faults import DamageError, StorageError
from dtransx.store.run import RunFolder
from tests.cluster.harness import until
from tests.s3 import copy_run
from tests.support import ARCHIPELAGO, bits, snapshot

LONGER = {"epochs": 4}
ANOTHER = {"data": {"train": ARCHIPELAGO["valid"]}, "overwrite": True}


@pytest.fixture
def output(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def unnamed(path):
    run = RunFolder.at(path)
    areas = {area: run.folder / area for area in ("graph", "checkpoints")}
    found = {f"{area}/{name}" for area, folder in areas.items() for name in folder.names()}
    # SeaweedFS lists a folder for a while after its last object has gone
    return {
        each
        for each in found - run.manifest().paths
        if run.folder.is_local or any(s3.listing(f"{run.folder / each}/", deep=True))
    }


def answers(model):
    found = model.predict(relation="exports", tail="honey").to_dict()
    return found, bits(model), list(model.entities), model.metrics


def test_a_model_outlives_its_run_being_extended_and_overwritten(train, finished, folder, request):
    gc.disable()  # a hold must end with its model, and not whenever the collector comes
    request.addfinalizer(gc.enable)
    copy_run(finished, folder)
    model, other = dtransx.load(folder.path), dtransx.load(folder.path)
    vectors = other.entity_vectors
    del other
    assert bits(train(output=folder.path, training=LONGER)) != bits(dtransx.load(finished))
    train(output=folder.path, **ANOTHER)
    assert answers(model) == answers(dtransx.load(finished))
    assert answers(pickle.loads(pickle.dumps(model))) == answers(model)
    del model
    assert np.array_equal(vectors, dtransx.load(finished).entity_vectors)
    del vectors
    assert not unnamed(folder.path)
    assert folder.is_local or not any(
        ".reader" in url for url in s3.listing(folder.path, deep=True)
    )


def test_a_reader_in_another_process_holds_until_it_is_killed(train, output):
    before = snapshot(output)
    code = "import dtransx, sys; m = dtransx.load(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, output], **pipes) as reader:
        reader.stdout.readline()
        assert snapshot(output) == before  # so it needs no right to write
        train(output=output, training=LONGER)
        assert len(unnamed(output)) == 1
        reader.kill()
    train(output=output, training=LONGER)
    assert not unnamed(output)


def test_a_lease_in_a_bucket_holds_while_it_is_renewed(finished, bucket, monkeypatch):
    run = RunFolder.at(bucket)
    copy_run(finished, run.folder)
    monkeypatch.setattr(sweep, "RENEWAL_SECONDS", 0.2)
    monkeypatch.setattr(sweep, "LAPSE_SECONDS", 1.5)
    living, dead = run.folder / run.manifest().last, run.folder / run.fresh("checkpoints", 1)
    model = dtransx.load(bucket)
    dead.write(".reader-killed", b"")

    def once_one_has_lapsed():
        ages = {(url := str(each / ".reader-")): s3.ages(url) for each in (dead, living)}
        (killed,), (renewed,) = ages.values()
        return renewed < sweep.LAPSE_SECONDS < killed and ages

    # The store's clock stops there, so that no stall of this process lets the other lapse too.
    monkeypatch.setattr(s3, "ages", until(once_one_has_lapsed).get)
    for each in (living, dead):
        sweep.remove_unless_held(each)
    assert not dead.exists(".reader-killed")
    assert bits(model) == bits(dtransx.load(finished))


def test_a_reader_that_may_not_write_to_the_bucket_never_gets_a_mix(
    train, finished, bucket, monkeypatch
):
    def deny(*_):
        raise StorageError("denied")

    copy_run(finished, RunFolder.at(bucket).folder)
    with monkeypatch.context() as patch:
        patch.setattr(s3, "write", deny)
        model = dtransx.load(bucket)
    assert bits(model) == bits(dtransx.load(finished))
    train(output=bucket, training=LONGER)
    with pytest.raises(DamageError, match="load it again"):
        bits(model)


def test_a_checkpoint_that_goes_while_it_is_opened_gives_way_to_the_next(
    train, output, monkeypatch
):
    def late(*arguments):
        monkeypatch.undo()
        train(output=output, training=LONGER)
        return sweep.holding(*arguments)

    monkeypatch.setattr("dtransx.store.sweep.holding", late)
    assert answers(dtransx.load(output)) == answers(dtransx.load(output))


def test_an_export_outlives_its_checkpoint(train, finished, output, tmp_path, monkeypatch):
    def then_train(self, kind=None):
        if kind == "relation":
            monkeypatch.undo()
            train(output=output, training=LONGER)
        return parameters(self, kind)

    parameters = Checkpoint.parameters
    monkeypatch.setattr(Checkpoint, "parameters", then_train)
    export(LoadedRun(output), tmp_path / "export", "numpy", False)
    assert LoadedRun(output).checkpoint.state["epoch"] == 4
    wanted = dtransx.load(finished).relation_vectors
    assert np.array_equal(np.load(tmp_path / "export" / "relations.npy"), wanted)


def test_an_update_outlives_its_origin_being_overwritten(train, finished, output, monkeypatch):
    def overwritten_first(*arguments, **options):
        monkeypatch.undo()
        train(output=output, **ANOTHER)
        return read(*arguments, **options)

    read = Request.read
    monkeypatch.setattr(Request, "read", overwritten_first)
    updates = [train(training={"epochs": 1, "start_from": each}) for each in (output, finished)]
    assert bits(updates[0]) == bits(updates[1])
