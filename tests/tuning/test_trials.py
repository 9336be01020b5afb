from collections import Counter

import numpy as np
import pandas as pd
import pytest
import yaml

import dtransx
from dtransx.models.losses import softmax
from dtransx.pipeline import trials
from dtransx.pipeline.check import check
from dtransx.tuning import sample as sampling
from dtransx.tuning import trial
from tests.support import ARCHIPELAGO, DIM, bits, in_process, read_triples, tiny_config

TOO_HIGH = 0.4
DEFAULT = {"model": {"dim": DIM}, "loss": "softmax", "optimizer": None, "training": {"epochs": 2}}


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(trial, "_MOST_EPOCHS", 8)
    monkeypatch.setitem(softmax.DEFAULTS["regularizer"], "weight", TOO_HIGH)


def weight_in(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())["regularizer"]["weight"]


def test_the_choice_is_told_stored_and_the_same_on_other_workers(train, tmp_path, capsys):
    first = train(**DEFAULT, output=tmp_path / "first")
    weight, said = weight_in(tmp_path / "first"), capsys.readouterr().err
    assert weight < TOO_HIGH and f"chose regularizer.weight {weight};" in said
    assert "regularizer: name n3, weight to be chosen by trials" in said
    with in_process(workers=2, threads=2) as others:
        again = dtransx.run(tiny_config(**DEFAULT, output=tmp_path / "again"), others)
    stated = train(**DEFAULT, regularizer={"weight": weight})
    assert bits(first) == bits(again) == bits(stated)


def test_a_longer_run_and_an_update_keep_the_choice(train, tmp_path, monkeypatch):
    constant = DEFAULT | {"optimizer": {"schedule": "constant"}}
    longer, folder = constant | {"training": {"epochs": 4}}, tmp_path / "run"
    train(**constant, output=folder)
    unbroken = train(**longer)
    monkeypatch.setattr(trials, "search", None)
    assert bits(train(**longer, output=folder)) == bits(unbroken)
    update = DEFAULT | {"training": {"epochs": 1, "start_from": str(folder)}}
    train(**update, output=tmp_path / "update")
    assert weight_in(tmp_path / "update") == weight_in(folder)


def test_trials_start_from_a_table_and_freeze_it(train, monkeypatch):
    labels = sorted({head for head, _, _ in read_triples(ARCHIPELAGO["train"])})
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(len(labels), DIM)), labels, None, "f4"
    )
    trained, train_one = [], trial.Trial._train

    def recording(self):
        trained.append(train_one(self))
        return trained[-1]

    monkeypatch.setattr(trial.Trial, "_train", recording)
    monkeypatch.setattr("dtransx.update.given.BATCH_BYTES", 1000)
    model = train(**DEFAULT | {"training": {"epochs": 0, "start_from": table, "freeze": True}})
    ids = model.entities.find(labels)  # a small graph is its own sample
    assert trained and all((each.entities[ids] == table.to_numpy()).all() for each in trained)


def test_stated_epochs_without_validation_triples_hold_none_out(train, tmp_path):
    sections = DEFAULT | {"data": {"train": ARCHIPELAGO["train"]}}
    assert f"regularizer: name n3, weight {TOO_HIGH}" in check(tiny_config(**sections))
    assert not len(train(**sections, output=tmp_path / "run").triples("valid"))
    assert weight_in(tmp_path / "run") == TOO_HIGH


def test_the_test_triples_have_no_say(train):
    other = ARCHIPELAGO | {"test": ARCHIPELAGO["valid"]}
    assert bits(train(**DEFAULT)) == bits(train(**DEFAULT, data=other))


def test_a_trial_that_diverges_does_not_stop_the_others(train):
    sections = DEFAULT | {"optimizer": {"name": "sgd", "lr": 1e6}}
    with pytest.raises(dtransx.RunError, match="training diverged"):
        train(**sections)


def test_a_small_graph_is_its_own_sample(configure):
    _, graph, triples = configure()
    sample = sampling.sample_graph(graph, (1, 1), 10**9, np.uint64(0))
    assert sorted(sample.train.tolist()) == triples.tolist()
    assert len(sample.valid) == graph.count("valid")


def test_a_sample_keeps_its_rare_entities_whole(configure, monkeypatch):
    _, graph, triples = configure()
    monkeypatch.setattr(sampling, "MOST_TRIPLES", len(triples) // 5)
    sample = sampling.sample_graph(graph, (1, 1), 10**9, np.uint64(0))
    assert len(sample.train) == len(triples) // 5 and len(sample.valid)
    degrees = Counter(sample.train[:, ::2].ravel().tolist())
    commoner = [max(degrees[head], degrees[tail]) for head, _, tail in sample.valid.tolist()]
    assert np.median(commoner) > 2 * len(sample.train) / len(graph.entities)  # as if uniform

    small = sampling.sample_graph(graph, (100, 10), 5000, np.uint64(0))
    assert 4700 < 100 * small.entities + 10 * small.relations <= 5000
