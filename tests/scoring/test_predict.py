import numpy as np
import pandas as pd
import pytest

import dtransx
from dtransx import InputError
from tests import naive
from tests.support import ARCHIPELAGO, DIM, ROOT, read_triples, write_triples

KNOWN = {triple for path in ARCHIPELAGO.values() for triple in read_triples(path)}
TRAIN, TEST = read_triples(ARCHIPELAGO["train"]), read_triples(ARCHIPELAGO["test"])
COLUMNS = ["head", "relation", "tail"]


def triples_of(frame):
    return list(frame[COLUMNS].itertuples(index=False, name=None))


def asking(triple, place):
    return {key: label for key, label in zip(COLUMNS, triple, strict=True) if key != place}


def by_formula(model, name, triples, place):
    tables = {key: np.asarray(table, float) for key, table in model.parameters.items()}
    inverse = place == "head" and "inverse_relations" in tables
    parts = [key for key in tables if key != "entities" and key.startswith("inverse_") == inverse]
    relations = np.hstack([tables[key].reshape(len(model.relations), -1) for key in parts])
    heads, links, tails = zip(*triples, strict=True)
    ends = [tables["entities"][model.entities.find(labels)] for labels in (heads, tails)]
    first, last = ends[::-1] if inverse else ends
    rows = zip(first, relations[model.relations.find(links)], last, strict=True)
    return np.array([naive.SCORES[name](*row) for row in rows])


def is_seen(triple, place):
    head, relation, tail = triple
    heads, tails = ({row[n] for row in TRAIN if row[1] == relation} for n in (0, 2))
    return (place == "tail" or head in heads) and (place == "head" or tail in tails)


@pytest.fixture(params=["transe", "transh", "complex"])
def model_and_name(request, trained, monkeypatch):
    monkeypatch.setattr("dtransx.scoring.scan.CHUNK_ENTITIES", 100)
    monkeypatch.setattr("dtransx.scoring.top_k.TILE_QUERIES", 7)
    monkeypatch.setattr("dtransx.scoring.top_k._MOST_QUERIES", 30)
    if request.param == "transh":
        return dtransx.load(trained(model={"name": "transh", "dim": DIM})), "transh"
    fixture = "run" if request.param == "transe" else "product_run"
    return dtransx.load(request.getfixturevalue(fixture)), request.param


@pytest.mark.parametrize("place", COLUMNS)
@pytest.mark.parametrize("limit", [None, "seen", "list"])
def test_answers_are_the_best_by_the_formula(model_and_name, place, limit):
    model, name = model_and_name
    labels = list(model.relations if place == "relation" else model.entities)
    listed = labels[::2] if limit == "list" else labels
    for triple, include_known in zip(TEST[::25], [False, True] * 2, strict=True):
        query = asking(triple, place)
        options = [tuple(({place: label} | query)[key] for key in COLUMNS) for label in listed]
        options = [option for option in options if include_known or option not in KNOWN]
        options = [option for option in options if limit != "seen" or is_seen(option, place)]
        options = [option for option in options if limit == "list" or option[0] != option[2]]
        candidates = listed if limit == "list" else limit
        found = model.predict(**query, k=5, include_known=include_known, candidates=candidates)
        assert list(found.columns) == [*COLUMNS, "score", "rank"]
        assert found["rank"].tolist() == list(range(1, min(5, len(options)) + 1))
        if options:
            scores = by_formula(model, name, options, place)
            best = np.argsort(-scores)[:5]
            assert triples_of(found) == [options[n] for n in best]
            np.testing.assert_allclose(found["score"], scores[best], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("place", COLUMNS)
def test_many_queries_equal_single_ones_bit_for_bit(model_and_name, place):
    model, _ = model_and_name
    many = model.predict(**asking(list(zip(*TEST, strict=True)), place), k=4)
    assert many["query"].tolist() == np.repeat(range(len(TEST)), 4).tolist()
    for number in range(0, len(TEST), 11):
        own = many[many["query"] == number].drop(columns="query").reset_index(drop=True)
        single = model.predict(**asking(TEST[number], place), k=4)
        pd.testing.assert_frame_equal(own, single, check_exact=True)
    if place != "head":
        np.testing.assert_array_equal(many["score"], model.score(many[COLUMNS]))


def test_a_large_k_gives_every_candidate_once(run):
    model, query = dtransx.load(run), {"head": "Deepfield", "relation": "road_to", "k": 10**12}
    others = sorted(set(model.entities) - {"Deepfield"})
    assert sorted(model.predict(**query, include_known=True)["tail"]) == others
    listed = model.predict(**query, candidates=["rope", "wool", "rope"])
    assert sorted(listed["tail"]) == ["rope", "wool"]
    assert len(model.similar("Deepfield", 10**12)) == len(model.entities) - 1
    assert model.predict(head=[], relation="road_to").empty


def test_equal_vectors_are_in_row_order(product_run, monkeypatch):
    model = dtransx.load(product_run)
    block = type(model.entity_vectors).block
    same = np.random.default_rng(0).standard_normal(DIM, "f4")

    def all_the_same(*at):
        (rows := block(*at))[:] = same
        return rows

    monkeypatch.setattr("dtransx.store.tables.StoredTable.block", all_the_same)
    found = model.predict(head="rope", relation="road_to", k=70)
    assert found["tail"].tolist() == [each for each in model.entities if each != "rope"][:70]

    same[3] = np.nan
    with pytest.raises(dtransx.RunError, match="not finite"):
        dtransx.load(product_run).predict(head="rope", relation="road_to")


def test_similar_lists_the_nearest_vectors(model_and_name):
    model, name = model_and_name
    vectors, own = np.asarray(model.entity_vectors, float), model.entities.index("Deepfield")
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = units @ units[own] if name == "complex" else -abs(vectors - vectors[own]).sum(axis=1)
    nearest, found = np.argsort(-scores)[1:7], model.similar("Deepfield", k=6)
    assert found["entity"].tolist() == model.entities.take(nearest)
    np.testing.assert_allclose(found["score"], scores[nearest], rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"head": "Alder Iland"}, "unknown entity: 'Alder Iland'; did you mean 'Alder Island'"),
        ({"head": "ALDER"}, "did you mean 'Alder Island'"),
        ({"relation": "raod_to"}, "unknown relation: 'raod_to'; did you mean 'road_to'"),
        ({"head": "zzzzzz"}, "unknown entity: 'zzzzzz'$"),
        ({"head": ""}, "unknown entity: ''$"),
        ({"head": "\udcff"}, "unknown entity"),
        ({"head": 7}, "unknown entity: '7'"),
        ({"head": [None]}, "text or a number, and None is neither"),
        ({"head": object()}, "is neither"),
        ({"relation": None}, "give two of"),
        ({"tail": "rope"}, "give two of"),
        ({"head": ["rope"] * 2, "relation": ["road_to"] * 3}, "differ in length"),
        ({"k": 0}, "k should be"),
        ({"k": 2.5}, "k should be"),
        ({"candidates": "rope"}, "a list of labels, 'seen' or"),
        ({"candidates": []}, "is empty"),
        ({"candidates": ["ropes"]}, "candidates: unknown entity: 'ropes'; did you mean 'rope'"),
    ],
)
def test_a_bad_query_is_explained(run, arguments, message):
    with pytest.raises(InputError, match=message):
        dtransx.load(run).predict(**{"head": "Deepfield", "relation": "road_to"} | arguments)


def test_display_names_are_shown_and_accepted_where_unique(named_run):
    model = dtransx.load(named_run)
    found = model.predict(head="Paris", relation="lies in", include_known=True).set_index("tail")
    assert found.loc["Q2", ["head", "head_name", "tail_name"]].tolist() == ["Q1", "Paris", "France"]
    assert pd.isna(found.loc["Q4", "tail_name"])
    assert model.score([("Paris", "lies in", "France")]) == found.loc["Q2", "score"]
    assert "France" in model.similar("Paris")["entity_name"].tolist()
    with pytest.raises(InputError, match="name of both"):
        model.similar("Troy")
    with pytest.raises(InputError, match=r"did you mean 'Q1' \('Paris'\)"):
        model.similar("Pariss")


def test_an_own_model_is_used_only_if_trusted(train, tmp_path, cli):
    own = {"name": ROOT / "examples" / "pieces" / "mure.py", "dim": DIM}
    data = {"train": write_triples(tmp_path / "t.tsv", "a r b, b r c")}
    model, run = train(model=own, data=data, output=tmp_path / "run"), tmp_path / "run"
    found = model.predict(head="a", relation="r")
    np.testing.assert_array_equal(found["score"], model.score(found[COLUMNS]))
    for arguments in (["predict", run, "--head", "a", "--relation", "r"], ["export", run]):
        with pytest.raises(InputError, match="--trust-code"):
            cli(*arguments)
        assert cli(*arguments, "--trust-code").out


def test_a_dataframe_is_scored_by_its_column_names(run):
    model = dtransx.load(run)
    found = model.predict(head="Deepfield", relation="road_to")
    for frame in (found, found[COLUMNS[::-1]], found[COLUMNS].set_axis(list("abc"), axis=1)):
        np.testing.assert_array_equal(model.score(frame), found["score"])


def test_triples_are_given_by_split(run, named_run):
    for split, path in ARCHIPELAGO.items():
        assert sorted(triples_of(dtransx.load(run).triples(split))) == sorted(read_triples(path))
    model = dtransx.load(named_run)
    train, test = model.triples("train"), model.triples("test")
    assert (len(train), len(test), list(train), list(test)) == (3, 0, COLUMNS, COLUMNS)
    assert test.dtypes.equals(train.dtypes)
    for word in ("validation", "", None):
        with pytest.raises(InputError, match="'train', 'valid' or 'test', not"):
            model.triples(word)
