import io

import pandas as pd
import pytest

import dtransx
from dtransx.monitor.report import samples
from dtransx.scoring.known import split_triples
from dtransx.scoring.loaded import LoadedRun
from tests.scoring.conftest import COLUMNS

TOWNS = [f"town {n}" for n in range(12)]
RING = list(zip(TOWNS, TOWNS[1:] + TOWNS[:1], strict=True))
NEAR = [(a, "near", b) for pair in RING for a, b in (pair, pair[::-1])]
TRADE = [(a, "sells_to", b) for a, b in [*RING, ("town 0", "town 0")]]


@pytest.fixture(scope="module")
def folder(trained):
    """``near`` has a loop only among the test triples, and ``sells_to`` has one in training."""
    test = [("town 3", "near", "town 9"), ("town 7", "near", "town 7")]
    frames = (pd.DataFrame(rows, columns=COLUMNS) for rows in (NEAR + TRADE, test))
    return trained(data=dict(zip(("train", "test"), frames, strict=True)))


@pytest.mark.parametrize("given", ["head", "tail"])
@pytest.mark.parametrize("options", [{}, {"include_known": True}, {"candidates": "seen"}])
def test_a_loop_is_offered_only_for_a_relation_that_learned_one(folder, given, options):
    model = dtransx.load(folder)
    near = model.predict(**{given: TOWNS}, relation="near", k=8, **options)
    assert len(near) == 8 * len(TOWNS) and not (near["head"] == near["tail"]).any()
    trade = model.predict(**{given: "town 5"}, relation="sells_to", k=12, **options)
    assert (trade["head"] == trade["tail"]).sum() == 1


def test_a_listed_candidate_may_make_a_loop(folder):
    model = dtransx.load(folder)
    found = model.predict(head="town 5", relation="near", candidates=["town 5", "town 9"])
    assert sorted(found["tail"]) == ["town 5", "town 9"]
    found = model.predict(head="town 5", tail="town 5", candidates=["near"])
    assert found["relation"].tolist() == ["near"]


def test_a_file_of_queries_of_every_kind_gets_no_false_loop(folder, cli, tmp_path):
    (path := tmp_path / "q.csv").write_text(
        "town 5,near,?\n?,near,town 5\ntown 5,?,town 5\ntown 5,?,town 9\n"
    )
    printed = cli("predict", folder, "--queries", path, "-k", 20, "--include-known").out
    found = pd.read_csv(io.StringIO(printed), sep="\t")
    assert found.groupby("query").size().tolist() == [11, 11, 1, 2]
    assert found[found["head"] == found["tail"]]["relation"].tolist() == ["sells_to"]


def test_the_report_places_a_true_answer_where_predict_does(folder):
    model, graph = dtransx.load(folder), LoadedRun(folder).graph
    triples = split_triples(graph, "test")
    triples = triples[triples[:, 0] != triples[:, 2]]
    every = model.predict("town 3", "near", k=12, include_known=True, candidates=TOWNS)["tail"]
    order = [town for town in every if town not in ("town 2", "town 4")]
    assert order.index("town 3") < order.index("town 9")
    order.remove("town 3")

    (question,) = samples.predictions("test", triples, LoadedRun(folder))
    shown = {row["rank"]: row["name"] for row in question["answers"]}
    assert shown == {n + 1: town for n, town in enumerate(order) if n < 5 or town == "town 9"}
