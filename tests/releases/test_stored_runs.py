"""A run that a release wrote opens whole in every later one.

Each ``format-N`` folder has such a run, its inputs, and what that release answered. Never change or
remake one: a new format adds a folder. Only the report is left out, and the paths are made up.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import dtransx
from dtransx.pipeline import stages
from dtransx.store.manifest import FORMAT
from dtransx.store.run import RunFolder
from tests.support import bits, command, read_triples, snapshot


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "copy")


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def last_checkpoint(path):
    run = RunFolder.at(path)
    return run.checkpoint(run.trained().last)


def test_it_gives_the_same_answers_without_its_inputs(folder, expected, tmp_path):
    model = dtransx.load((folder / "run").rename(tmp_path / "moved"))
    shutil.rmtree(folder)
    assert list(model.parameters) == ["entities", "relations", "inverse_relations"]
    for label, vector in expected["vectors"].items():
        close(model.entity_vectors[model.entities.index(label)], vector)
    close(model.score(expected["triples"]), expected["scores"])
    for each in expected["predictions"]:
        found = model.predict(**each["query"], k=3)
        assert found[["head", "relation", "tail"]].to_numpy().tolist() == each["triples"]
        close(found["score"], each["scores"])
        if "probabilities" in each:
            close(found["probability"], each["probabilities"])
            assert found["reason"].tolist() == each["reasons"]


def test_it_evaluates_to_its_own_metrics(folder):
    done = command("evaluate", folder / "run")
    assert done.returncode == 0, done.stderr
    found, stored = json.loads(done.stdout)["test"], dtransx.load(folder / "run").metrics["test"]
    for key, wanted in stored.items():
        assert found[key] == pytest.approx(wanted)


def test_it_exports(folder, expected):
    done = command("export", folder / "run")
    assert done.returncode == 0, done.stderr
    table = pd.read_parquet(folder / "run/export/entities.parquet").set_index("label")
    assert (len(table), table["name"]["n0"]) == (26, "midnight")
    for label, vector in expected["vectors"].items():
        close(table["vector"][label], vector)


def test_its_command_finds_it_finished(folder, client):
    (folder / "run" / "report.html").touch()
    before = snapshot(folder)
    dtransx.run(folder / "job.yaml", client)
    assert snapshot(folder) == before


@pytest.mark.parametrize("folder", [1], indirect=True)
def test_format_1_may_state_the_newer_keys_that_say_how_it_ran(folder, client):
    stated = ["training.epochs_per_tournament=1", "training.taper=false", "negatives.kept=0"]
    model = stages.run(folder / "job.yaml", [*stated, "training.epochs=13"], client)
    assert model.metrics["training"]["epochs"] == 13


def test_it_extends_from_its_last_checkpoint_and_optimizer_state(folder, client):
    run = folder / "run"
    before, history = last_checkpoint(run), (run / "history.csv").read_text()
    squares = np.asarray(before.table("entity_squares"))
    validations = before.state["validations"]

    model = stages.run(folder / "job.yaml", ["training.epochs=13"], client)

    after = last_checkpoint(run)
    assert model.metrics["training"]["epochs"] == 13
    assert after.state["validations"][:-1] == validations
    grown = np.asarray(after.table("entity_squares")) - squares
    assert grown.min() >= 0 and 0 < grown.sum() < squares.sum() / 4  # one epoch on top of twelve
    assert (run / "history.csv").read_text().startswith(history)
    assert pd.read_csv(run / "history.csv")["epoch"].tolist() == list(range(1, 14))
    assert (run / "report.html").exists()


def test_an_update_starts_from_its_best_checkpoint(folder, expected, client):
    (folder / "news.tsv").write_text("n24\tprevious\tn23\n")
    job = yaml.safe_load((folder / "job.yaml").read_text())
    job["data"] = {"train": str(folder / "news.tsv")}
    job["training"] = {"start_from": str(folder / "run"), "freeze": True, "epochs": 1}
    before = bits(dtransx.load(folder / "run"))

    model = dtransx.run(job | {"output": str(folder / "second")}, client)

    assert len(model.entities) == 27
    close(model.score(expected["triples"]), expected["scores"])
    assert bits(dtransx.load(folder / "run")) == before


@pytest.mark.parametrize("folder", range(2, FORMAT + 1), indirect=True)
def test_an_update_remembers_what_it_and_its_origin_learned(folder, expected, client):
    shutil.rmtree(folder / "run")
    update = dtransx.load(folder / "update")
    assert update.triples("valid").to_numpy().tolist() == expected["update"]["valid"]
    close(update.score(expected["update"]["valid"]), expected["update"]["scores"])
    assert len(update.triples("train")) == 80 + 300

    job = yaml.safe_load((folder / "job.yaml").read_text())
    files = [str(folder / f"{name}.tsv") for name in ("train", "more", "test")]
    job["data"] = {"train": files, "split": {"test": 4}}
    job["training"] = {"start_from": str(folder / "update"), "epochs": 0}
    test = dtransx.run(job | {"output": str(folder / "third")}, client).triples("test")
    assert len(test) and set(test.itertuples(index=False)) <= set(read_triples(files[2]))


@pytest.mark.parametrize("folder", range(2, FORMAT + 1), indirect=True)
def test_types_weights_and_a_table_of_vectors_are_kept(folder, expected, client):
    model = dtransx.load(folder / "typed")
    found = model.predict(head="n3", relation="next", k=3)
    assert found["tail"].tolist() == expected["typed"]["tails"]
    close(found["score"], expected["typed"]["scores"])
    assert len(model.predict(head="n3", relation="parity", include_known=True)) == 2

    longer = stages.run(folder / "typed.yaml", ["training.epochs=5"], client)
    given = pd.read_csv(folder / "vectors.csv", header=None, index_col=0).drop("n99")
    close(longer.entity_vectors[longer.entities.find(given.index)], given)
    assert longer.metrics["training"]["epochs"] == 5


@pytest.mark.parametrize("folder", range(2, FORMAT + 1), indirect=True)
@pytest.mark.parametrize("name", ["conve", "rgcn"])
def test_a_network_gives_the_same_answers_and_trains_on(name, folder, expected, client):
    pytest.importorskip("torch")
    found = dtransx.load(folder / name).predict(head="n3", relation="next", k=3)
    assert found["tail"].tolist() == expected[name]["tails"]
    close(found["score"], expected[name]["scores"])

    longer = stages.run(folder / f"{name}.yaml", ["training.epochs=5", "evidence=false"], client)
    assert longer.metrics["training"]["epochs"] == 5
