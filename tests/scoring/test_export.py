import json
import shutil

import numpy as np
import pandas as pd
import pytest

import dtransx
from dtransx import InputError
from tests import naive
from tests.scoring.conftest import AWKWARD
from tests.support import DIM, ROOT, snapshot, write_triples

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
    monkeypatch.setattr("dtransx.scoring.export.write._MOST_ROWS", 7)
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


def tables_in(folder):
    manifest, tables = json.loads((folder / "manifest.json").read_text()), {}
    for name, entry in manifest["tables"].items():
        labels, vectors = read(folder / entry["files"][0])
        tables[name] = dict(zip(labels, vectors.reshape(-1, *entry["shape"]), strict=True))
    return manifest["link_queries"], tables


def scores_by_manifest(how, tables, given, relation, place):
    """Every entity's score, from nothing but an export."""
    way, entities = how[place], tables["entities"]
    rows = {key: tables[name][relation].astype(float) for key, name in way["rows"].items()}

    def value(formula, **names):
        return eval(formula, {"np": np} | rows | names)

    points = {label: value(way["point"], e=e.astype(float)) for label, e in entities.items()}
    query = value(way["query"], e=points[given])
    return pd.Series({key: value(how["score"], query=query, point=p) for key, p in points.items()})


def assert_answers_like(model, how, tables):
    for place, other in (("tail", "head"), ("head", "tail")):
        scores = scores_by_manifest(how, tables, "Deepfield", "road_to", place)
        query = {other: "Deepfield", "relation": "road_to", "candidates": scores.index}
        found, best = model.predict(**query, include_known=True, k=30), scores.nlargest(30)
        assert found[place].tolist() == best.index.tolist()
        np.testing.assert_allclose(found["score"], best, rtol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        *({"name": name, "inverse": False} for name in naive.SCORES),
        {"name": "complex", "inverse": True},
        {"name": "transh", "inverse": True, "norm": 2},
    ],
    ids=lambda model: "-".join(map(str, model.values())),
)
def test_the_export_alone_answers_queries_both_ways(train, cli, tmp_path, model):
    epochs = int(model["name"] == "transr")  # only its start values are not random
    found = train(model=model | {"dim": DIM}, training={"epochs": epochs}, output=tmp_path / "run")
    cli("export", tmp_path / "run")
    assert_answers_like(found, *tables_in(tmp_path / "run" / "export"))


def test_changes_hold_the_inverse_relations_too(product_run, train, cli, tmp_path):
    sections = {"model": {"name": "complex", "dim": DIM}, "loss": None, "optimizer": None}
    training = {"epochs": 1, "start_from": product_run}
    model = train(**sections, training=training, output=tmp_path / "run")
    manifest = json.loads(cli("export", product_run, "--output", tmp_path / "whole").out)
    assert (manifest["metric"], manifest["link_queries"]["metric"]) == ("cosine", "dot")
    cli("export", tmp_path / "run", "--changed", "--output", tmp_path / "delta")
    (_, old), (how, new) = tables_in(tmp_path / "whole"), tables_in(tmp_path / "delta")
    assert list(new) == ["entities", "relations", "inverse_relations"]
    assert_answers_like(model, how, {name: old[name] | new[name] for name in old})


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
    with pytest.raises(InputError, match=r"no run in training\.start_from"):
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


def test_the_documented_recipe_gives_predicts_order(product_run, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("export", product_run, "--output", "vectors")
    section = (ROOT / "docs/using.md").read_text().partition("### Link queries")[2]
    exec(section.partition("```python")[2].partition("```")[0], names := {})
    model = dtransx.load(product_run)
    options = {"relation": "road_to", "include_known": True, "candidates": model.entities}
    for place, given in (("tail", "head"), ("head", "tail")):
        found = model.predict(**{given: "Brightgate"}, **options)
        assert found[place].tolist() == names[f"{place}s"].index.tolist()
