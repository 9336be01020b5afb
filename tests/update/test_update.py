import shutil

import numpy as np
import pandas as pd
import pytest

import dtransx
from dtransx import InputError
from dtransx.pipeline.check import check
from tests.scoring.conftest import COLUMNS
from tests.support import ARCHIPELAGO, DIM, bits, read_triples, snapshot, tiny_config, write_triples

TRAIN = read_triples(ARCHIPELAGO["train"])
TOWNS = sorted({head for head, relation, _ in TRAIN if relation == "lies_on"})[::12]
OLD = [row for row in TRAIN if not {*row} & {*TOWNS, "pays_in"}]
RECIPES = {
    "transe": {},
    "transh": {"model": {"name": "transh", "dim": DIM}},
    "default": {"model": {"name": "complex", "dim": DIM}, "loss": None, "optimizer": None},
}
UNEQUAL = [{"nodes": 2, "threads": 2}, {"nodes": 1, "threads": 1}]


@pytest.fixture(scope="module")
def origin(trained):
    data = {"train": pd.DataFrame(OLD, columns=COLUMNS)}
    return lambda recipe="transe": trained(data=data, **RECIPES[recipe])


def rows(model):
    return {
        (name, label): row.tobytes()
        for name, table in model.parameters.items()
        for label, row in zip(
            model.entities if name == "entities" else model.relations, table, strict=True
        )
    }


@pytest.mark.parametrize("first", [0, 1], ids=["whole graph", "news alone"])
def test_a_frozen_update_keeps_old_vectors_and_adds_one(train, tmp_path, first):
    files = [
        write_triples(tmp_path / f"{n}.tsv", text) for n, text in enumerate(["b r c", "a r b"])
    ]
    old = rows(train(data={"train": files[0]}, output=tmp_path / "old"))
    training = {"epochs": 5, "start_from": tmp_path / "old", "freeze": True}
    new = rows(train(data={"train": files[first:]}, training=training))
    assert np.frombuffer(new.pop(("entities", "a")), "f4").any()
    assert new == old


def test_a_frozen_update_on_news_alone_keeps_every_label(origin, train, tmp_path, monkeypatch):
    monkeypatch.setattr("dtransx.triples.shuffle.ranges._USUAL_BYTES", 30_000)
    news = [row for row in TRAIN if {*row} & {*TOWNS}]
    data = {"train": pd.DataFrame(news, columns=COLUMNS), "split": {"test": 3}}
    training = {"epochs": 3, "start_from": origin(), "freeze": True}
    model = train(data=data, training=training, groups=2, output=tmp_path / "new")
    old, new = rows(dtransx.load(origin())), rows(model)
    assert {key: new[key] for key in old} == old
    assert {label for _, label in new} == {label for row in OLD + news for label in row}
    assert model.metrics["data"]["train"] == len(news) - model.metrics["test"]["evaluated"]
    log = (tmp_path / "new" / "run.log").read_text()
    assert "Traceback" not in log


@pytest.mark.parametrize("recipe", RECIPES)
def test_freezing_holds_across_groups_nodes_and_threads(origin, train, recipe):
    before, old = snapshot(origin(recipe)), rows(dtransx.load(origin(recipe)))
    start, end = (
        rows(
            train(
                training={"epochs": epochs, "start_from": origin(recipe), "freeze": True},
                groups=UNEQUAL,
                merge={"warmup_epochs": 1},
                **RECIPES[recipe],
            )
        )
        for epochs in (0, 3)
    )
    assert {key: end[key] for key in old} == old
    moved = {label for name, label in end if start[name, label] != end[name, label]}
    assert "pays_in" in moved and len(moved & {*TOWNS}) > len(TOWNS) / 2
    assert snapshot(origin(recipe)) == before


def test_a_new_entity_starts_where_its_neighbours_point(train, tmp_path):
    old = write_triples(tmp_path / "old.tsv", "a r b, b s c")
    new = write_triples(tmp_path / "new.tsv", "a r x, x s c, b t x, x r y")
    model = train(data={"train": old}, output=tmp_path / "old")
    a, b, c = model.entity_vectors[model.entities.find(list("abc"))]
    r, s = model.relation_vectors[model.relations.find(list("rs"))]
    training = {"epochs": 0, "start_from": tmp_path / "old"}
    grown = train(data={"train": [old, new]}, training=training)
    x, y = grown.entity_vectors[grown.entities.find(list("xy"))]
    mean = (a + r + c - s + b) / 3
    np.testing.assert_allclose(x, mean / max(np.linalg.norm(mean), 1), atol=1e-6)
    assert y.any()


@pytest.mark.parametrize("recipe", ["transe", "default"])
def test_new_entities_are_placed_well_before_any_training(origin, train, monkeypatch, recipe):
    monkeypatch.setattr("dtransx.update.start_values.NEIGHBOURS", 6)
    sections = {"training": {"epochs": 0, "start_from": origin(recipe)}, **RECIPES[recipe]}
    model, homes = (
        train(**sections),
        [row for row in TRAIN if row[0] in TOWNS and row[1] == "lies_on"],
    )
    found = model.predict(
        [row[0] for row in homes], "lies_on", k=1, include_known=True, candidates="seen"
    )
    assert np.mean(found["tail"] == [row[2] for row in homes]) > 0.7

    monkeypatch.setattr("dtransx.update.start_values._MOST_ENTITIES", 3)
    monkeypatch.setattr("dtransx.store.graph.PART_ROWS", 300)
    assert bits(train(**sections)) == bits(model)


def test_an_update_of_the_same_graph_takes_the_optimizers_state(origin, train):
    data, old = {"train": pd.DataFrame(OLD, columns=COLUMNS)}, dtransx.load(origin("default"))
    training = {"epochs": 1, "start_from": origin("default")}
    new = train(data=data, training=training, **RECIPES["default"])
    before, after = np.asarray(old.entity_vectors), np.asarray(new.entity_vectors)
    assert 0 < np.linalg.norm(after - before) < 0.1 * np.linalg.norm(before)


def test_a_frozen_update_resumes_without_its_origin(origin, train, tmp_path):
    source = shutil.copytree(origin(), tmp_path / "source")
    training = {"start_from": source, "freeze": True}
    unbroken = train(training=training | {"epochs": 4})
    train(training=training | {"epochs": 2}, output=tmp_path / "run")
    shutil.rmtree(source)
    assert bits(train(training=training | {"epochs": 4}, output=tmp_path / "run")) == bits(unbroken)
    with pytest.raises(InputError, match=r"training\.freeze is False"):
        train(training={"start_from": source, "epochs": 5}, output=tmp_path / "run")


def test_check_says_what_an_update_adds_and_drops(origin, tmp_path):
    data = {"train": write_triples(tmp_path / "new.tsv", "Atlantis exports rope")}
    text = "\n".join(check(tiny_config(data=data, training={"start_from": origin()})))
    assert "1 entity kept, 1 new" in text and "1 relation kept, 0 new, 6 gone" in text
    assert "list the old files too" in text


def test_what_cannot_be_frozen_is_refused(origin, train):
    with pytest.raises(InputError, match=r"training\.freeze: .*needs training\.start_from"):
        train(training={"epochs": 1, "freeze": True})
    with pytest.raises(InputError, match="has no normals to keep"):
        train(training={"epochs": 1, "start_from": origin(), "freeze": True}, **RECIPES["transh"])
