import numpy as np
import pytest

from dtransx.scoring.metrics import RANK_METRICS, Examples, classify, summarize, thresholds


def test_metrics():
    ranks = np.array([[[2, 1], [20, 4]]], float)
    skipping, tying = (summarize(ranks, 1, 99, tie) for tie in (False, True))
    assert (skipping["evaluated"], skipping["skipped"], tying["evaluated"], tying["skipped"]) == (
        1,
        1,
        2,
        0,
    )
    keys = ("mr", "mrr", "hits@1", "hits@3", "hits@10")
    assert [skipping["raw"][key] for key in keys] == [11, 0.275, 0, 0.5, 0.5]
    assert [skipping["filtered"][key] for key in keys] == [2.5, 0.625, 0.5, 0.5, 1]
    assert tying["filtered"]["mr"] == (1 + 4 + 50 + 50) / 4


def test_a_new_metric_takes_one_entry(monkeypatch):
    monkeypatch.setitem(RANK_METRICS, "hits@100", lambda ranks: ranks <= 100)
    found = summarize(np.array([[[101, 100], [20, 4]]], float), 0, 500, False)
    assert (found["raw"]["hits@100"], found["filtered"]["hits@100"]) == (0.5, 1)


def test_each_relation_gets_its_own_threshold():
    relations = np.array([0, 0, 0, 0, 1, 1, 1, 2])
    scores = np.array([1, 2, 4, 5, -9, -7, -7, 8], "f4")
    valid = Examples(relations, scores, np.array([0, 0, 1, 1, 0, 1, 1, 1], bool))
    cuts = thresholds(valid, 4)
    assert cuts.tolist() == [3, -8, -8, -8]
    test = Examples(
        np.array([0, 0, 1, 3]), np.array([3.5, 2.5, 0, 0]), np.array([1, 1, 0, 1], bool)
    )
    figures = classify(test, cuts)
    assert [figures[key] for key in ("accuracy", "precision", "f1")] == [0.5, 2 / 3, 2 / 3]


def test_the_areas_follow_their_definitions_also_with_ties():
    rng = np.random.default_rng(0)
    is_true = rng.random(200) < 0.3
    scores = (rng.integers(0, 12, 200) + 3 * is_true).astype("f4")
    found = classify(Examples(np.zeros(200, int), scores, is_true), np.zeros(1))
    gaps = scores[is_true, None] - scores[~is_true]
    precisions = [is_true[scores >= score].mean() for score in scores[is_true]]
    assert found["auroc"] == pytest.approx(np.mean((gaps > 0) + (gaps == 0) / 2))
    assert found["average_precision"] == pytest.approx(np.mean(precisions))
