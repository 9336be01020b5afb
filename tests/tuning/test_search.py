import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import yaml

pytest.importorskip("optuna", reason="needs the search extra")

import dtransx
from dtransx import InputError, RunError
from dtransx.cluster.dask_executor import DaskExecutor
from dtransx.monitor.search import SearchProgress
from dtransx.pipeline import request, results
from dtransx.pipeline.search import search
from dtransx.pipeline.search_request import SearchRequest
from dtransx.store.run import RunFolder
from dtransx.trainer.trainer import Trainer
from dtransx.tuning.search import results as search_results
from dtransx.tuning.search.record import COMPLETE, Record, Trial
from dtransx.tuning.search.study import is_poor, suggest
from tests.cluster.harness import Job
from tests.monitor.test_dashboard import badge, fetch, page_of
from tests.support import (
    ARCHIPELAGO,
    bits,
    in_process,
    snapshot,
    tiny_config,
    write_config,
    write_triples,
)

RATES = {"optimizer.lr": [0.02, 0.05, 1e-5, 1e-6]}
SECTIONS = {"training": {"epochs": 2}, "search": {"seeds": 2, "parallel": 2, "space": RATES}}
ONE = {"seeds": 1, "trials": 1, "space": RATES}
SHORT = {"training": {"epochs": 1}}


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    """They take longer than these runs do. The search in ``searched`` has them."""
    monkeypatch.setattr("dtransx.pipeline.search.plot", lambda *_: b"")
    monkeypatch.setattr(
        "dtransx.pipeline.stages.report", lambda session, *_: session.run.write("report.html", b"")
    )


def trials_in(folder):
    return pd.read_csv(folder / "trials.csv").drop(columns="seconds")


def counting(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


@pytest.fixture(scope="module")
def searched(client, tmp_path_factory):
    """The output, the result, and the calls that read the data and that ranked whole splits."""
    folder = tmp_path_factory.mktemp("search")
    with pytest.MonkeyPatch.context() as patches:
        calls = counting(patches, request, "prepare"), counting(patches, results, "_rank")
        result = search(write_config(folder, **SECTIONS), client=client)
    return folder / "run", result, *calls


def test_the_winner_has_the_best_mean_and_alone_is_tested(searched):
    output, result, readings, rankings = searched
    trials = trials_in(output).set_index("trial")
    assert sorted(trials["optimizer.lr"]) == sorted(RATES["optimizer.lr"])
    assert trials.loc[1, "optimizer.lr"] == 0.02  # the config's own
    assert result["trial"] == trials["valid_mrr_mean"].idxmax()
    assert trials.loc[result["trial"], "state"] == "best"
    assert (trials.query("state == 'stopped'")["epochs"] == 1).all()
    assert "stopped" in trials.loc[3:, "state"].tolist()
    assert len(readings) == 1 and [call[3] for call in rankings].count("test") == 2

    assert sorted(map(str, (output / "search" / "1").iterdir())) == result["runs"]
    first, second = map(dtransx.load, result["runs"])
    assert bits(first) != bits(second)
    mrrs = [model.metrics["test"]["filtered"]["mrr"] for model in (first, second)]
    wanted = {"mean": np.mean(mrrs), "std": np.std(mrrs, ddof=1)}
    assert result["test"]["filtered"]["mrr"] == pytest.approx(wanted)
    assert json.loads((output / "search.json").read_text()) == result
    assert (output / "trials.png").read_bytes().startswith(b"\x89PNG")


def test_the_best_config_gives_the_winners_model(searched, client, tmp_path):
    output, result, *_ = searched
    config = yaml.safe_load((output / "best.yaml").read_text())
    assert "search" not in config and config["optimizer"]["lr"] == result["values"]["optimizer.lr"]
    wanted, before = bits(dtransx.load(result["runs"][0])), snapshot(output)
    assert bits(dtransx.run(config | {"output": tmp_path}, client)) == wanted
    assert bits(dtransx.run(output / "best.yaml", client)) == wanted
    assert search(output.parent / "job.yaml", client=client) == result
    assert snapshot(output) == before


def test_neither_the_workers_nor_the_test_triples_have_a_say(searched, tmp_path, monkeypatch):
    used, submit = set(), DaskExecutor._send

    def noting(self, *arguments, **options):
        used.add(tuple(self._supervisor.restriction()))
        return submit(self, *arguments, **options)

    monkeypatch.setattr(DaskExecutor, "_send", noting)
    data = {split: ARCHIPELAGO[split] for split in ("train", "valid")}
    with in_process(workers=2) as others:
        result = search(tiny_config(**SECTIONS, data=data, output=tmp_path), client=others)
    pd.testing.assert_frame_equal(trials_in(tmp_path), trials_in(searched[0]))
    assert "test" not in result and sorted(map(len, used)) == [1, 1, 2]


def test_a_search_that_is_stopped_and_killed_takes_the_same_course(searched, client, tmp_path):
    config, output = write_config(tmp_path, **SECTIONS), tmp_path / "run"
    interrupting = patch.object(SearchProgress, "advance", side_effect=KeyboardInterrupt)
    with interrupting, pytest.raises(KeyboardInterrupt):
        search(config, client=client)
    with Job(config, f"cluster.address={client.scheduler.address}", command="search") as job:
        job.until(lambda: "trial 3 (" in job.said)
        job.process.kill()
    assert "trial 2 (" in job.said and "trial 1 (" not in job.said
    assert search(config, client=client)["test"] == searched[1]["test"]
    pd.testing.assert_frame_equal(trials_in(output), trials_in(searched[0]))


def test_no_run_of_the_users_is_lost(client, tmp_path):
    config, output = write_config(tmp_path, **SHORT, search=ONE), tmp_path / "run"
    dtransx.run(config, client)
    assert "search" not in (output / "config.yaml").read_text()
    own, (first,) = snapshot(output), search(config, client=client)["runs"]
    kept = snapshot(first)
    for change, name in (
        ("model.dim=4", "model.dim"),
        ("search.space.optimizer.lr=[1]", "search.space: optimizer.lr"),
        (f"data.test={ARCHIPELAGO['valid']}", "valid.tsv"),
    ):
        with pytest.raises(InputError, match=f"{name} has changed since the search"):
            search(config, [change], client)
    assert search(config, ["search.trials=2"], client)["trials"] == 2
    anew = search(config, ["search.space.optimizer.lr=[0.03]"], client, overwrite=True)
    assert anew["runs"] != [first] and len(trials_in(output)) == 1
    assert snapshot(first) == kept and own.items() <= snapshot(output).items()


def test_a_removed_winner_comes_back_when_it_wins_again(client, tmp_path):
    config = write_config(tmp_path, **SHORT, groups=None, search=ONE)
    (run,) = (result := search(config, client=client))["runs"]
    shutil.rmtree(run)
    (best := tmp_path / "run" / "best.yaml").unlink()
    assert search(config, client=client) == result
    assert dtransx.load(run).metrics["test"]["raw"]["mr"] == result["test"]["raw"]["mr"]["mean"]
    assert yaml.safe_load(best.read_text())["groups"] == [{"nodes": 1, "threads": 1, "hands": 2}]


@pytest.mark.parametrize("name", ["best.yaml", "trials.csv", "search/manifest.json"])
def test_others_files_are_not_replaced(client, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"has a {name} that belongs to no search"):
        search(tiny_config(output=tmp_path), client=client, overwrite=True)
    assert snapshot(tmp_path) == {Path(name): b"mine"}


def test_trials_that_fail_do_not_stop_the_others(client, tmp_path):
    space = {"groups.0.hands": [2, 4], "groups.0.nodes": [1, 2]}
    config = tiny_config(**SHORT, search={"seeds": 1, "space": space}, output=tmp_path / "some")
    assert search(config, client=client)["trials"] == 4
    (error,) = trials_in(tmp_path / "some")["error"].dropna()
    assert error == "groups.0.hands: should be at least 4, two for each node"
    assert "wins, with a validation MRR" in fetch(page_of(client))
    config |= {
        "search": {"space": {"optimizer": [{"name": "sgd", "lr": 1e38}]}},
        "output": tmp_path / "all",
    }
    with pytest.raises(RunError, match=r"no trial is complete.*training diverged"):
        search(config, client=client)
    page = fetch(page_of(client))
    assert badge(page) == ("search", "failed") and "trial-1-seed-0 (failed)" in page


def test_a_trial_that_runs_out_of_memory_fails_alone_and_is_tried_again(client, tmp_path):
    two = {"seeds": 1, "trials": 2, "space": {"model.dim": [8, 12]}}
    config, train = tiny_config(**SHORT, search=two, output=tmp_path), Trainer.train

    def within_memory(trainer, *arguments):
        if trainer._plan.recipe.compiled.model.dim == 12:
            raise MemoryError
        return train(trainer, *arguments)

    with patch.object(Trainer, "train", within_memory):
        assert search(config, client=client)["values"] == {"model.dim": 8}
    (error,) = trials_in(tmp_path)["error"].dropna()
    assert error.startswith("out of memory") and "checkpoint" not in error
    search(config, ["search.seeds=2"], client=client)
    assert sorted(trials_in(tmp_path)["state"]) == ["best", "complete"]


def test_validation_triples_are_held_out_if_the_graph_can_spare_them(client, tmp_path):
    data = {"train": ARCHIPELAGO["train"]}
    config = tiny_config(**SHORT, search=ONE, data=data, output=tmp_path / "a")
    model = dtransx.load(search(config, client=client)["runs"][0])
    assert len(model.triples("valid")) and model.metrics["training"]["final_epochs"]
    tiny = {"data": {"train": write_triples(tmp_path / "t", "a r b")}, "output": tmp_path / "b"}
    with pytest.raises(InputError, match="a search chooses on validation triples"):
        search(config | tiny, client=client)
    assert not snapshot(tmp_path / "b")


def test_an_update_on_several_groups_in_a_bucket(client, trained, train, bucket, tmp_path):
    lines = Path(ARCHIPELAGO["train"]).read_text() + "Newtown\troad_to\tDeepfield\n"
    (tmp_path / "more.tsv").write_text(lines)
    data, training = ARCHIPELAGO | {"train": tmp_path / "more.tsv"}, {"start_from": trained()}
    sections = {"data": data, "groups": 2, "training": training | {"epochs": 1}}
    config = tiny_config(**sections, search=ONE | {"seeds": 2}, output=bucket)
    runs = search(config, client=client)["runs"]
    assert yaml.safe_load(RunFolder.at(bucket).folder.read("best.yaml"))["output"] == runs[0]
    sections["training"]["seed"] = 1
    assert bits(dtransx.load(runs[1])) == bits(train(**sections))


def complete(number, mrr, **values):
    curve = [(epoch, mrr * epoch / 80) for epoch in range(10, 81, 10)]
    return Trial(number, values, COMPLETE, curve, 80, mrrs=[mrr])


def test_a_trial_is_poor_only_beside_its_peers_and_in_their_first_half():
    peers = [complete(number, mrr, model="transe") for number, mrr in enumerate((0.2, 0.4, 0.8))]
    same = {"model": "transe"}
    assert is_poor(same, [(15, 0.07)], peers) and not is_poor(same, [(15, 0.08)], peers)
    assert not is_poor(same, [(10, 0.11), (20, 0.0)], peers)
    assert not is_poor(same, [(5, 0.0)], peers) and not is_poor(same, [(50, 0.0)], peers)
    assert not is_poor({"model": "rotate"}, [(15, 0.0)], peers)


def test_the_order_of_the_spaces_keys_has_no_say():
    """A search resumes whatever their order."""
    ranges = [(key, {"low": 0.1, "high": 1}) for key in ("optimizer.lr", "loss.margin")]
    configs = [tiny_config(search={"space": dict(each)}) for each in (ranges, ranges[::-1])]
    one, other = (suggest(SearchRequest.of(each, ()).space, {}, [], [], 0) for each in configs)
    assert one == other


def test_later_suggestions_gather_around_the_best():
    ranges = {"optimizer.lr": {"low": 1e-4, "high": 1, "log": True}}
    space, trials = SearchRequest.of(tiny_config(search={"space": ranges}), ()).space, []
    for number in range(1, 31):
        values = suggest(space, {"optimizer.lr": 0.5}, trials, trials, seed=0)
        trials.append(complete(number, -abs(np.log10(values["optimizer.lr"]) + 3), **values))
    assert len({trial.values["optimizer.lr"] for trial in trials}) == 30
    assert np.median([trial.mrr for trial in trials[10:]]) > -0.5
    first, *others = Record(1, {}, None, trials=trials).finalists()
    assert first.values == {"optimizer.lr": 0.5}
    assert [each.mrr for each in others] == sorted(trial.mrr for trial in trials)[:-3:-1]


def test_a_winner_without_test_triples_has_no_test_figures():
    figures = {"filtered": {"mrr": 0.5}}
    winner = Trial(1, {}, metrics=[{"valid": figures, "answers": {"valid": figures}}])
    assert search_results.tested(winner, 1) == {}
