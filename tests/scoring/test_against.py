import json
import os

import numpy as np
import pandas as pd
import pytest

import dtransx
from dtransx import InputError
from dtransx.scoring import against, negatives
from tests.scoring.conftest import COLUMNS
from tests.support import ARCHIPELAGO, read_triples

TEST = read_triples(ARCHIPELAGO["test"])[::5]
ROW = {"head": "Deepfield", "relation": "exports", "tail": "rope", "tail_neg": ["wool", "rope"]}


@pytest.fixture
def evaluate(cli, tmp_path):
    def evaluate(run, rows, name="test.jsonl"):
        if name.endswith(".parquet"):
            pd.DataFrame(rows).to_parquet(tmp_path / name)
        else:
            (tmp_path / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        said = cli("evaluate", run, "--against", tmp_path / name)
        return json.loads(said.out)["against"] | {"warnings": said.err}

    return evaluate


@pytest.mark.parametrize("name", ["test.parquet", "test.jsonl"])
def test_ranks_are_those_of_predicts_scores(product_run, evaluate, monkeypatch, name):
    for module, limit in ((negatives, "_ROWS_AT_ONCE"), (negatives, "_BATCH_ROWS")):
        monkeypatch.setattr(module, limit, 7)
    monkeypatch.setattr(against, "_NUMBERS_AT_ONCE", 200)
    model, rng, rows, ranks = dtransx.load(product_run), np.random.default_rng(0), [], []
    everything = {"k": len(model.entities), "include_known": True, "candidates": model.entities}
    for triple in TEST:
        rows.append(row := dict(zip(COLUMNS, triple, strict=True)))
        for side in ("head", "tail"):
            scores = model.predict(
                **dict(zip(COLUMNS, triple, strict=True)) | {side: None}, **everything
            )
            scores = scores.set_index(side)["score"]
            row[f"{side}_neg"] = rng.choice(
                [row[side], *scores.index[:9]], rng.integers(6)
            ).tolist()
            if len(gaps := scores[row[f"{side}_neg"]] - scores[row[side]]):
                ranks.append(1 + (gaps > 0).sum() + (gaps == 0).sum() / 2)
    found = evaluate(product_run, rows, name)
    assert found["queries"] == len(ranks) < 2 * len(TEST) and any(rank % 1 for rank in ranks)
    assert (found["mr"], found["mrr"]) == pytest.approx(
        (np.mean(ranks), np.mean(np.reciprocal(ranks)))
    )


def test_ids_in_arrays_are_labels(trained, evaluate):
    run = trained(data={"train": pd.DataFrame([(1, 0, 2), (2, 0, 3)], columns=COLUMNS)})
    split = {"head": [1], "relation": [0], "tail": [3], "head_neg": np.array([[1, 1, 1]])}
    found = evaluate(run, {key: list(array) for key, array in split.items()}, "test.parquet")
    assert found["mr"] == 2.5
    assert found == evaluate(run, [{"head": 1, "relation": 0, "tail": 3, "head_neg": [1, 1, 1]}])


def test_unseen_labels_and_trained_triples_are_counted(run, trained, evaluate):
    learned = dict(zip(COLUMNS, read_triples(ARCHIPELAGO["train"])[0], strict=True))
    rows = [ROW | {"head": "Atlantis"}, learned | {"tail_neg": ["Lemuria", learned["tail"]]}]
    found = evaluate(run, rows)
    counts = [found[key] for key in ("queries", "skipped", "negatives", "unseen_negatives", "mr")]
    assert counts == [1, 1, 1, 1, 1.5]
    assert "below every answer: 1" in found["warnings"] and "trained on: 1" in found["warnings"]
    tying = evaluate(trained(evaluation={"unseen": "tie"}, training={"epochs": 1}), rows)
    assert (tying["queries"], tying["skipped"], tying["mr"]) == (2, 0, 1.75)


@pytest.mark.parametrize(
    ("rows", "name", "message"),
    [
        ([ROW, ROW | {"tail_neg": "wool"}], "a", "line 2: a line should have head, relation and"),
        ([ROW | {"tail_neg": [None]}], "a", "line 1: a line should have"),
        ([[ROW]], "a", "line 1: a line should have"),
        ([ROW | {"tail_neg": "wool"}], "a.parquet", "should have the columns head, relation and"),
        (
            [ROW | {"tail_neg": ["wool", None]}],
            "a.parquet",
            "a label in the column tail_neg is null",
        ),
        ([ROW | {"tail_neg": [["wool"]]}], "a.parquet", "cannot read"),
        ([ROW | {"tail_neg": {"a": "wool"}}], "a.parquet", "should have the columns head"),
        ([ROW | {"tail_neg": [7]}], "a", "the run lacks every negative; its entities are named"),
        ([ROW | {"relation": "sells"}], "a", "lacks a label of every triple; .* relations like"),
        ([], "a", "no triple has a negative"),
    ],
)
def test_a_bad_file_is_explained(run, evaluate, rows, name, message):
    with pytest.raises(InputError, match=f"^--against: .*{message}"):
        evaluate(run, rows, name)


def test_other_files_and_flags_are_refused(run, cli, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for arguments, message in (
        ([ARCHIPELAGO["test"]], "line 1: this is neither Parquet, nor a JSON .* --test-negatives"),
        ([tmp_path / "pipe"], "is a pipe or a device"),
        (["absent"], "no such file"),
        (["absent", "--candidates", "seen"], "give it alone"),
        (["absent", "data.header=true"], "data.header does not apply"),
    ):
        with pytest.raises(InputError, match=message):
            cli("evaluate", run, "--against", *arguments)
