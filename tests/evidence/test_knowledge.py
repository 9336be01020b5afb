"""Predictions, ranks and reasons in a run that has entity types and an undirected relation."""

import json

import numpy as np
import pandas as pd
import pytest

import dtransx
from dtransx.errors import InputError
from dtransx.scoring.explain import WRONG_TYPE
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.model import TrainedModel
from tests.evidence.conftest import TRAIN, WITH_EVIDENCE, frame, rows_of
from tests.support import ARCHIPELAGO

ENDS = {
    "exports": ("town", "good"),
    "governed_by": ("town", "council"),
    "has_town": ("island", "town"),
    "known_for": ("island", "good"),
    "lies_on": ("town", "island"),
    "part_of": ("island", "region"),
    "pays_in": ("town", "currency"),
    "road_to": ("town", "town"),
}
KINDS = {label: kind for h, r, t in TRAIN for label, kind in zip((h, t), ENDS[r], strict=True)}
TOWNS = {label for label, kind in KINDS.items() if kind == "town"}


@pytest.fixture(scope="module")
def run(trained):
    known = {"types": pd.DataFrame(KINDS.items(), columns=["id", "type"]), "undirected": "road_to"}
    return trained(**WITH_EVIDENCE, data=ARCHIPELAGO | known)


@pytest.fixture(scope="module")
def model(run):
    return dtransx.load(run)


def fits(triple):
    return (KINDS[triple[0]], KINDS[triple[2]]) == ENDS[triple[1]]


@pytest.mark.parametrize("evidence", [True, False])
def test_predict_offers_every_entity_of_the_types_and_no_other(run, evidence):
    model = TrainedModel(LoadedRun(run, evidence=evidence))
    honey = {"relation": "exports", "tail": "honey", "k": 1000, "include_known": True}
    assert sorted(model.predict(**honey)["head"]) == sorted(TOWNS)
    assert set(model.predict(**honey, candidates="seen")["head"]) < TOWNS
    listed = model.predict(**honey, candidates=["Deepfield", "Alder Island"])
    assert listed["head"].tolist() == ["Deepfield"]
    between = model.predict(head="Deepfield", tail="Birch Island", include_known=True)
    assert between["relation"].tolist() == ["lies_on"]
    links = rows_of(model.predict(relation="known_for", k=100))
    assert len(links) == 100 and all(map(fits, links))


def ranks_in_predict(model, candidates=None):
    splits = pd.concat(map(model.triples, ("train", "valid", "test")))
    known, test, ranks = set(rows_of(splits)), model.triples("test"), []
    for given in ("head", "tail"):
        asked = {given: test[given].tolist(), "relation": test["relation"].tolist()}
        found = model.predict(**asked, k=1000, include_known=True, candidates=candidates).groupby(
            "query"
        )
        for triple, (_, answers) in zip(rows_of(test), found, strict=True):
            rivals = [each for each in rows_of(answers) if each == triple or each not in known]
            ranks.append(rivals.index(triple) + 1)
    return np.array(ranks)


def test_the_answers_figures_are_those_of_predict(model):
    wanted = np.mean(1 / ranks_in_predict(model))
    assert model.metrics["answers"]["test"]["filtered"]["mrr"] == pytest.approx(wanted, abs=1e-4)


def test_evaluate_ranks_within_the_types(run, model, cli, trained):
    found = json.loads(cli("evaluate", run, "--candidates", "types").out)["test"]
    vectors = TrainedModel(LoadedRun(run, evidence=False))
    wanted = np.mean(1 / ranks_in_predict(vectors, list(KINDS)))  # a list lets loops compete too
    assert found["filtered"]["mrr"] == pytest.approx(wanted, abs=1e-3) and found["outside"] == 0
    assert found["filtered"]["mrr"] > model.metrics["test"]["filtered"]["mrr"]
    with pytest.raises(InputError, match=r"needs a run that was given data\.types"):
        cli("evaluate", trained(**WITH_EVIDENCE), "--candidates", "types")


def rated(run, cli, path, triples):
    frame(triples).to_parquet(path)
    cli("predict", run, "--triples", path, "--output", path.with_stem("rated"))
    return pd.read_parquet(path.with_stem("rated"))


def test_a_triple_of_other_types_has_no_chance(run, model, cli, tmp_path):
    triples = [("honey", "exports", "rope"), ("Deepfield", "exports", "Eastbay")]
    given = rated(run, cli, tmp_path / "asked.parquet", triples)
    for found in (given, model.predict(head="honey", relation="exports")):
        assert not found["probability"].any() and set(found["reason"]) == {WRONG_TYPE}


def test_a_held_out_pair_is_known_both_ways_and_not_its_own_evidence(run, model, cli, tmp_path):
    pairs = [triple for triple in rows_of(model.triples("test")) if triple[1] == "road_to"]
    found = rated(run, cli, tmp_path / "asked.parquet", pairs)
    chances = dict(zip(pairs, found["probability"], strict=True))
    assert pairs and all(chances[pair] == chances[pair[::-1]] < 1 for pair in pairs)
    for pair in pairs[:10]:
        rules = model.explain(*pair)
        assert not {pair, pair[::-1]} & {fact for facts in rules["facts"] for fact in facts}
        ways = [frozenset(frozenset(fact) for fact in facts) for facts in rules["facts"]]
        assert all(ways.count(way) == 1 for way in ways if len(way) > 1)
        assert pair[2] not in model.predict(pair[0], "road_to", k=1000)["tail"].tolist()
