import pytest

from dtransx import InputError
from dtransx.config.stated import flatten, stated
from dtransx.models.recipes import catalog
from dtransx.models.recipes.complete_settings import complete
from dtransx.pipeline.check import check
from dtransx.pipeline.stages import run
from tests import naive
from tests.support import ROOT, write_config


def settings(*overrides):
    resolved = complete(stated({"data": {"train": "t.tsv"}}, overrides))[0]
    return dict(flatten(resolved.model_dump(mode="json")))


@pytest.mark.parametrize(
    ("overrides", "wanted"),
    [
        (
            "",
            {
                "model.name": "complex",
                "model.inverse": True,
                "loss.name": "softmax",
                "negatives.shared": True,
                "regularizer.name": "n3",
                "optimizer.name": "adagrad",
                "training.keep": "best",
                "evaluation.unseen": "skip",
            },
        ),
        (
            "loss=margin",
            {
                "model.name": "transe",
                "model.dim": 100,
                "model.inverse": False,
                "regularizer.name": "none",
                "negatives.count": 1,
                "optimizer.name": "sgd",
                "optimizer.lr": 0.001,
            },
        ),
        (
            "model=TransH loss=margin",
            {"model.name": "transh", "model.bounded": True, "loss.margin": 1},
        ),
        ("model=rotate", {"loss.name": "nll", "negatives.shared": False}),
        ("model=rotate loss=softmax", {"negatives.shared": False, "negatives.count": 64}),
        ("model=distmult loss=margin negatives.shared=true", {"negatives.count": 64}),
        ("training.epochs=5 training.keep=best loss=margin", {"training.validate_every": 50}),
        ("negatives.shared=false", {"negatives.count": 64}),
        ("optimizer=adam", {"optimizer.lr": 0.001, "optimizer.beta1": 0.9}),
        ("", {"optimizer.schedule": "linear", "negatives.kept": 8}),
        ("optimizer=adam", {"optimizer.schedule": "linear", "negatives.kept": 8}),
        ("loss=margin optimizer=adam", {"optimizer.schedule": "constant", "negatives.kept": 0}),
        ("negatives.kept=0", {"negatives.kept": 0}),
        ("training.epochs=5", {"training.keep": "last", "training.validate_every": None}),
        (
            "training.epochs=5 training.validate_every=1",
            {"training.keep": "last", "training.validate_every": 1},
        ),
        ("data.train=null data.name=wn18", {"evaluation.unseen": "tie"}),
        ("groups=2 groups.1.nodes=4", {"groups.0.nodes": None, "groups.1.nodes": 4}),
    ],
)
def test_omitted_keys_suit_the_loss_then_the_model(overrides, wanted):
    found = settings(*filter(None, overrides.split(" ")))
    assert {key: found[key] for key in wanted} == wanted


@pytest.mark.parametrize("model", ["complex", "rotate"])
def test_a_loss_of_ones_own_changes_no_other_piece(model):
    own = settings(f"model={model}", f"loss={ROOT}/examples/pieces/soft_margin.py")
    changed = {key for key, value in settings(f"model={model}").items() if own[key] != value}
    assert changed <= {"loss.name", "loss.margin", "negatives.kept"}


@pytest.mark.parametrize("loss", catalog.names("loss"))
@pytest.mark.parametrize("model", catalog.names("model"))
def test_every_model_has_defaults_under_every_loss(model, loss):
    if model in naive.NETWORKS:
        pytest.importorskip("torch")
    found = settings(f"model={model}", f"loss={loss}")
    assert (found["model.name"], found["loss.name"]) == (model, loss)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=transs", "model.name: 'transs' is not one of"),
        ("model=base", "model.name"),
        ("model.name=[1]", "model.name"),
        ("model=3", "model: should be a section"),
        ("model.dim=0", "model.dim"),
        ("model.dim=true", "model.dim"),
        ("model.dim=7", "model.dim: this model needs a multiple of 2"),
        ("model=quate model.dim=6", "multiple of 4"),
        ("model=transe model.norm=3", "model.norm"),
        ("model=complex model.norm=1", "model.norm"),
        ("loss=softmax loss.margin=1", "loss.margin"),
        ("optimizer.lr=-1", "optimizer.lr"),
        ("optimizer.lr=.nan", "optimizer.lr"),
        ("loss=nll negatives.kept=8", "negatives.kept"),
        ("model=transe model.norm=2 loss=softmax negatives.kept=8", "negatives.kept"),
        ("negatives.shared=false negatives.kept=8", "negatives.kept"),
        ("model=transr negatives.shared=true", "cannot share negatives"),
        ("negatives.shared=true negatives.corrupt=bernoulli", "negatives.corrupt"),
        ("negatives.temperature=1", "already weighs"),
        ("trainig.epochs=1", "training"),
        ("groups=0", "groups"),
        ("groups=[]", "groups"),
        ("groups.0.power=0", "groups.0.power"),
        ("cluster.memory_limit=lots", "cluster.memory_limit"),
        ("cluster.dashboard=here", "cluster.dashboard"),
        ("output=ftp://host/run", "output"),
    ],
)
def test_what_cannot_work_is_refused_by_key(overrides, message):
    with pytest.raises(InputError) as refusal:
        settings(*overrides.split(" "))
    assert message in str(refusal.value)


def test_paths_follow_the_file_and_overrides_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "a.yaml").write_text("data: {train: t.tsv}\ntraining: {start_from: old}\n")
    monkeypatch.chdir(tmp_path)
    raw = stated("jobs/a.yaml", ["data.test=u.tsv"])
    assert raw["data"] == {"train": str(tmp_path / "jobs/t.tsv"), "test": str(tmp_path / "u.tsv")}
    assert raw["training"]["start_from"] == str(tmp_path / "jobs/old")
    assert raw["output"] == str(tmp_path / "jobs/runs/a")


@pytest.mark.parametrize("path", sorted((ROOT / "pipelines").glob("*.yaml")), ids=lambda p: p.name)
def test_shipped_configs_are_valid(path):
    assert complete(stated(path))[0].output.endswith(path.stem)


@pytest.mark.parametrize(("given", "names"), [("a", ("a",)), ("[0, b]", ("0", "b")), ("", ())])
def test_worker_names_may_be_one_or_numbers(given, names):
    found = settings(f"cluster.worker_names={given}")
    assert tuple(found[key] for key in found if "worker_names" in key) == names


def test_a_gpu_is_not_taken_for_a_misspelt_cpu():
    with pytest.raises(InputError, match=r"groups\.0\.device: should be cuda"):
        settings("groups.0.device=gpu")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("negatives.count=1000000000", r"negatives\.count: .*10,?000,?000"),
        ("negatives.count=900000 model.dim=200 cluster.memory_limit=1GB", "at most 625,000 with"),
        ("cluster.workers=100000", r"cluster\.workers: 100,000 .* at most \d"),
        ("cluster.workers=100000 cluster.memory_limit=1GB", r"cluster\.workers: .* at most \d"),
        ("cluster.memory_limit=1e400GB", r"cluster\.memory_limit: should be a size"),
        ("model.dim=1000000000", r"model\.dim: .*10,?000,?000"),
        ("model.name=transr model.dim=100000", r"model\.dim: .*at most 1,000,000,000"),
        (f"training.epochs={10**400}", r"training\.epochs: .*1,?000,?000,?000,?000"),
        ("training.batch_size=10000000000", r"training\.batch_size: .*2,?147,?483,?64"),
        ("training.blocks=100000", r"training\.blocks: .*4,?096"),
        ("groups=100000", "groups: .*1024"),
        ("groups.0.threads=100000", r"groups\.0\.threads: .*1,?024"),
        ("groups.0.nodes=100000", r"groups\.0\.nodes: .*1,?024"),
        ("groups.0.hands=100000", r"groups\.0\.hands: .*2,?048"),
        ("merge.warmup_nodes=1025", "merge.warmup_nodes: .*1,?024"),
        ("training.epochs_per_round=3 training.epochs_per_tournament=2", "training: .*multiple"),
    ],
)
def test_too_large_a_number_is_refused_before_any_worker_starts(
    tmp_path, monkeypatch, overrides, message
):
    monkeypatch.setattr("dtransx.cluster.connect.LocalCluster", None)
    for command in (check, run):
        with pytest.raises(InputError, match=message):
            command(write_config(tmp_path), overrides.split())
    assert not (tmp_path / "run").exists()
