import json
import shutil

import numpy as np
import pandas as pd
import pytest

import dtransx
from dtransx import InputError
from tests.inference.conftest import AWKWARD
from tests.support import DIM, snapshot, write_triples

FORMATS = ["parquet", "numpy", "tsv"]


def read(path):
    if path.suffix == ".jsonl":
        labels = [json.loads(line)["label"] for line in path.read_text().splitlines()]
        return labels, None
    if path.suffix == ".npy":
        return read(path.with_suffix(".jsonl"))[0], np.load(path)
    if path.suffix == ".tsv":
        frame = pd.read_csv(path, sep="\t", dtype=str, na_filter=False)
        return frame["label"].tolist(), frame.iloc[:, 1:].to_numpy().astype("f4")
    frame = pd.read_parquet(path)
    return frame["label"].tolist(), np.array(list(frame.get("vector", ())))


@pytest.mark.parametrize("form", FORMATS)
def test_every_table_comes_back_exactly(train, cli, tmp_path, monkeypatch, form):
    monkeypatch.setattr("dtransx.inference.export._MOST_ROWS", 7)
    transr = {"name": "transr", "dim": DIM}
    model = train(model=transr, training={"epochs": 1}, output=tmp_path / "run")
    manifest = json.loads(cli("export", tmp_path / "run", "--format", form).out)
    folder = tmp_path / "run" / "export"
    assert manifest == json.loads((folder / "manifest.json").read_text())
    assert (manifest["metric"], manifest["origin"]) == ("l1", None)
    assert list(manifest["tables"]) == list(model.parameters)
    for name, entry in manifest["tables"].items():
        labels, vectors = read(folder / entry["files"][0])
        assert labels == list(model.entities if name == "entities" else model.relations)
        rows = vectors.reshape(entry["rows"], *entry["shape"])
        np.testing.assert_array_equal(rows, model.parameters[name])


def test_inverse_relations_stay_inside(product_run, cli, tmp_path):
    manifest = json.loads(cli("export", product_run, "--output", tmp_path).out)
    assert list(manifest["tables"]) == ["entities", "relations"]
    assert (manifest["metric"], manifest["score_metric"]) == ("cosine", "dot")


@pytest.mark.parametrize("form", FORMATS)
def test_awkward_labels_keep_their_rows(awkward_run, cli, tmp_path, form):
    manifest = json.loads(cli("export", awkward_run, "--output", tmp_path, "--format", form).out)
    labels, vectors = read(tmp_path / manifest["tables"]["entities"]["files"][0])
    spelled = {"\x1b[2Jgone": r"\x1b[2Jgone", "a\tb\nc": r"a\tb\nc"} if form == "tsv" else {}
    assert set(labels) == {"hub", *(spelled.get(label, label) for label in AWKWARD)}
    np.testing.assert_array_equal(vectors, dtransx.load(awkward_run).entity_vectors)


def test_names_are_exported(named_run, cli, tmp_path):
    cli("export", named_run, "--output", tmp_path)
    assert (
        pd.read_parquet(tmp_path / "entities.parquet").set_index("label")["name"]["Q1"] == "Paris"
    )


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("freeze", [False, True])
def test_a_delta_turns_the_old_export_into_the_new(train, cli, tmp_path, form, freeze):
    def exported(run, *flags):
        folder = tmp_path / f"{run}-export"
        text = cli("export", tmp_path / run, "--output", folder, "--format", form, *flags).out
        manifest = json.loads(text)
        rows = read(folder / manifest["tables"]["entities"]["files"][0])
        return manifest, {label: row.tobytes() for label, row in zip(*rows, strict=True)}

    old = write_triples(tmp_path / "old.tsv", "a r b, b r c, c r d")
    new = write_triples(tmp_path / "new.tsv", "a r b, b r c, e r a")
    train(data={"train": old}, output=tmp_path / "old")
    training = {"epochs": 3, "start_from": tmp_path / "old", "freeze": freeze}
    train(data={"train": new}, training=training, output=tmp_path / "new")
    before, stored = exported("old")
    shutil.rmtree(tmp_path / "old")
    whole, (delta, changed) = exported("new")[1], exported("new", "--changed")

    assert delta["origin"]["checkpoint"] == before["checkpoint"]
    assert delta["origin"]["vectors_valid"] == freeze
    assert set(changed) == ({"e"} if freeze else {"a", "b", "c", "e"})
    assert delta["tables"]["relations"]["rows"] == (not freeze)
    gone = {
        key: read(tmp_path / "new-export" / e["files"][0])[0] for key, e in delta["gone"].items()
    }
    assert gone == {"entities": [] if freeze else ["d"], "relations": []}
    if not freeze:
        del stored["d"]
    assert stored | changed == whole


def test_only_an_earlier_export_is_replaced(run, cli, tmp_path):
    cli("export", run, "--output", tmp_path)
    cli("export", run, "--output", tmp_path, "--format", "tsv")
    assert sorted(map(str, snapshot(tmp_path))) == [
        "entities.tsv",
        "manifest.json",
        "relations.tsv",
    ]
    with pytest.raises(InputError, match=r"no training\.start_from"):
        cli("export", run, "--output", tmp_path, "--changed")

    (tmp_path / "notes.txt").write_text("mine")
    before = snapshot(tmp_path), snapshot(run)
    for output in (tmp_path, tmp_path / "notes.txt", run):
        with pytest.raises(InputError, match="other things than an export"):
            cli("export", run, "--output", output)
    assert (snapshot(tmp_path), snapshot(run)) == before


def test_a_folder_in_place_of_an_exported_file_is_kept(run, cli, tmp_path):
    cli("export", run, "--output", tmp_path)
    (parts := tmp_path / "entities.parquet").unlink()
    parts.mkdir()
    (parts / "part-0").write_text("mine")
    with pytest.raises(InputError, match="other things than an export"):
        cli("export", run, "--output", tmp_path)
    assert (parts / "part-0").read_text() == "mine"


def test_changes_do_not_replace_the_export_they_apply_to(run, train, cli, tmp_path):
    train(training={"epochs": 0, "start_from": run}, output=tmp_path / "new")
    cli("export", run, "--output", vectors := tmp_path / "vectors")
    before = snapshot(vectors)
    with pytest.raises(InputError, match="these changes apply to"):
        cli("export", tmp_path / "new", "--changed", "--output", vectors)
    assert snapshot(vectors) == before
