import shutil
import sys

import pytest

import dtransx
from dtransx import InputError, RunError
from dtransx.cluster.worker import Worker
from dtransx.pipeline.check import check
from dtransx.pipeline.evidence import plan_evidence
from dtransx.pipeline.request import Request
from dtransx.store.run import RunFolder
from tests.evidence.conftest import TEST, TRAIN, VALID, WITH_EVIDENCE, frame, rows_of
from tests.support import ARCHIPELAGO, DIM, bits, in_process, snapshot, tiny_config

BY_DEFAULT = WITH_EVIDENCE | {"model": {"dim": DIM}, "evidence": None}
ONE_FILE = {"train": ARCHIPELAGO["train"]}


def stored(path):
    run = RunFolder.at(path)
    folder = run.folder / run.manifest().evidence
    return {name: folder.read(name) for name in folder.names() if not name.startswith(".")}


@pytest.mark.parametrize(
    ("named", "wanted"),
    [
        ({}, True),
        ({"model": {"dim": 8}}, True),
        ({"model": "complex"}, False),
        ({"loss": "nll"}, False),
    ],
)
def test_it_is_the_default_where_no_model_or_loss_is_named(named, wanted):
    assert Request.of({"data": ARCHIPELAGO} | named, ()).settings.evidence is wanted


def test_it_can_be_added_and_dropped_and_leaves_the_vectors(run, model, train, tmp_path):
    output = {"output": tmp_path / "run"}
    plain = train(**WITH_EVIDENCE | {"evidence": None}, **output)
    assert bits(plain) == bits(model) and plain.metrics["test"] == model.metrics["test"]
    assert "answers" not in plain.metrics and "probability" not in plain.predict(*TEST[0][:2])
    before = snapshot(tmp_path / "run")
    train(**BY_DEFAULT, **output)  # a default does not change a finished run
    assert snapshot(tmp_path / "run") == before
    assert train(**WITH_EVIDENCE, **output).metrics["answers"] == model.metrics["answers"]
    assert stored(tmp_path / "run") == stored(run)
    assert "the model with evidence" in (tmp_path / "run" / "report.html").read_text()
    assert "answers" not in train(**WITH_EVIDENCE | {"evidence": False}, **output).metrics


def test_the_workers_do_not_matter(run, model, tmp_path, monkeypatch):
    monkeypatch.setattr("dtransx.scoring.evidence_tasks._FEWEST_PER_TASK", 20)
    monkeypatch.setattr("dtransx.scoring.evidence._NUMBERS_AT_ONCE", 200_000)
    with in_process(workers=2, threads=2) as client:
        other = dtransx.run(tiny_config(**WITH_EVIDENCE, output=tmp_path), client)
    assert stored(tmp_path) == stored(run) and other.metrics["answers"] == model.metrics["answers"]


def test_an_interrupted_stage_resumes_and_training_on_fits_anew(run, train, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    sections = WITH_EVIDENCE | {"output": tmp_path / "run"}
    train(**sections | {"training": {"epochs": 2}})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dtransx.pipeline.evidence.write_arrays", interrupt)
        train(**sections)
    assert "probability" not in dtransx.load(tmp_path / "run").predict(*TEST[0][:2])
    train(**sections)
    assert stored(tmp_path / "run") == stored(run)
    assert len(list((tmp_path / "run" / "evidence").iterdir())) == 1


def test_without_openmp_it_says_what_to_do(model, train, tmp_path, monkeypatch):
    (tmp_path / "lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm")
    sections = WITH_EVIDENCE | {"output": tmp_path / "run"}
    with pytest.raises(RunError, match=r"libgomp\.so.*Install OpenMP.*set evidence to false"):
        train(**sections)
    assert bits(train(**sections | {"evidence": False})) == bits(model)


def test_without_validation_triples_a_default_run_is_told(train, tmp_path):
    lines = check(tiny_config(**BY_DEFAULT, data=ONE_FILE, output=tmp_path))
    model = train(**BY_DEFAULT, data=ONE_FILE, output=tmp_path)
    assert "probability" not in model.predict(*TEST[0][:2]) and model.triples("valid").empty
    told = "no validation triples to fit evidence on"
    assert "evidence: none" in lines and told in lines[-1]
    assert told in (tmp_path / "run.log").read_text()
    assert "evidence: false" in (tmp_path / "config.yaml").read_text()
    with pytest.raises(InputError, match="evidence is True, but the run"):
        train(**WITH_EVIDENCE, data=ONE_FILE, output=tmp_path)


def test_too_few_validation_triples_leave_the_vectors_order(train, tmp_path):
    model = train(**WITH_EVIDENCE, data=ARCHIPELAGO | {"valid": frame(VALID[:2])}, output=tmp_path)
    assert "answers" not in model.metrics
    assert "too few validation triples" in (tmp_path / "run.log").read_text()


def test_stating_it_holds_out_from_all_relations_and_learns_them_in_the_end(train, tmp_path):
    data = ONE_FILE | {"split": {"test": 0.3, "relations": ["exports"]}}
    model = train(**WITH_EVIDENCE, data=data, output=tmp_path / "run")
    test, valid = model.triples("test"), model.triples("valid")
    assert test.equals(train(data=data, training={"epochs": 0}).triples("test"))
    assert {"exports"} < set(valid["relation"]) and not set(rows_of(valid)) & set(rows_of(test))
    assert set(rows_of(model.triples("train"))) == set(TRAIN) - set(rows_of(test))
    found = model.predict(*rows_of(valid)[0][:2], include_known=True)
    assert rows_of(valid)[0] in rows_of(found[found["probability"] == 1])

    # The blend is that of a run which never learns them, and the rules are not.
    files = {"train": frame(set(TRAIN) - {*rows_of(valid), *rows_of(test)}), "valid": valid}
    train(**WITH_EVIDENCE, data=files, output=tmp_path / "unlearned")
    ours, theirs = stored(tmp_path / "run"), stored(tmp_path / "unlearned")
    assert ours["classifiers.npz"] == theirs["classifiers.npz"]
    assert ours["rules.npz"] != theirs["rules.npz"]


@pytest.mark.parametrize("freeze", [False, True])
def test_a_small_update_recounts_the_rules_and_keeps_the_blend(run, train, tmp_path, freeze):
    news = [*TEST[:20], ("Newtown", *TRAIN[0][1:])]
    training = {"epochs": 1, "start_from": run, "freeze": freeze}
    data = {"train": frame(news if freeze else TRAIN + news)}
    model = train(**WITH_EVIDENCE | {"training": training}, data=data, output=tmp_path)
    assert stored(tmp_path)["classifiers.npz"] == stored(run)["classifiers.npz"]
    assert stored(tmp_path)["rules.npz"] != stored(run)["rules.npz"]
    assert "answers" not in model.metrics
    assert "This run cannot tell" in (tmp_path / "report.html").read_text()
    assert model.predict("Newtown", TRAIN[0][1])["probability"].between(0, 1).all()
    assert model.predict(*TRAIN[5][:2], include_known=True)["probability"][0] == 1


def test_workers_that_are_too_small_refuse_it_only_if_it_is_stated(run):
    folder, workers = RunFolder.at(run), [Worker("here", "here", 1, 500_000_000)]
    graph = folder.graph(folder.manifest())
    settings = Request.of({"data": ARCHIPELAGO}, ()).settings
    without, warning = plan_evidence(settings, set(), graph, workers)
    assert not without.evidence and "needs a memory limit of" in warning
    with pytest.raises(InputError, match="needs a memory limit of"):
        plan_evidence(settings, {"evidence"}, graph, workers)


def test_damage_is_named(run, tmp_path):
    (path,) = shutil.copytree(run, tmp_path / "run").glob("evidence/*/rules.npz")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"rules\.npz is damaged"):
        dtransx.load(tmp_path / "run").predict(*TEST[0][:2])


def test_it_works_in_a_bucket(run, model, train, bucket):
    remote = train(**WITH_EVIDENCE, output=(url := f"{bucket}/run"))
    assert stored(url) == stored(run)
    assert remote.predict(*TEST[0][:2]).equals(model.predict(*TEST[0][:2]))
