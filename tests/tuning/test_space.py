import pytest
import yaml

from dtransx import InputError
from dtransx.pipeline.check import check
from dtransx.pipeline.search_request import SearchRequest
from tests.support import ARCHIPELAGO, ROOT, tiny_config, write_config


def space_of(space, *overrides, **sections):
    return SearchRequest.of(tiny_config(search={"space": space}, **sections), overrides).space


def test_a_range_is_of_integers_only_if_its_setting_is():
    ranges = {
        key: {"low": 4, "high": 16} for key in ("model.dim", "negatives.count", "loss.margin")
    }
    assert [each.size for each in space_of(ranges).dimensions.values()] == [4, 13, float("inf")]


def test_an_override_replaces_a_key_of_the_space():
    space = space_of({"model.dim": [4, 8]}, "search.space.model.dim=[16, 32, 16]")
    assert list(space.describe()) == ["  model.dim: 16 or 32"]


def test_the_default_space_lies_around_the_configs_values():
    assert list(space_of({}).describe()) == [
        "  optimizer.lr: 0.004 to 0.1, on a log scale",
        "  loss.margin: 0.333 to 3, on a log scale",
    ]


def test_a_narrow_range_has_many_values():
    (rates,) = space_of({"optimizer.lr": {"low": 0.99, "high": 0.9999}}).dimensions.values()
    assert len({rates.decode(0.99 + step / 10**5) for step in range(990)}) > 100
    (rates,) = space_of({"optimizer.lr": {"low": 0.01, "high": 1}}).dimensions.values()
    assert rates.decode(0.123456) == 0.123


def test_the_configs_own_values_are_found_however_the_space_spells_them():
    own = {"model.name": "TransE", "model.inverse": "no", "groups": 1, "loss.margin": 1}
    space = {
        "model.name": ["RotatE", "TransE"],
        "model.inverse": ["yes", "no"],
        "groups": [2, 1],
        "loss.margin": {"low": 0.5, "high": 2},
        "optimizer.lr": [0.5, 1],
    }
    asked = SearchRequest.of(tiny_config(search={"space": space}), ())
    assert asked.space.values_of(asked.request.settings) == own


def test_a_file_among_the_choices_is_found_from_the_config(tmp_path):
    (tmp_path / "mine.py").write_text((ROOT / "examples/pieces/signum.py").read_text())
    config = write_config(tmp_path, search={"space": {"optimizer": ["sgd", "mine.py"]}})
    (choices,) = SearchRequest.of(config, ()).space.dimensions.values()
    assert choices.values == ["sgd", str(tmp_path / "mine.py")]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("model.dimm: [4]", "model.dimm: unknown setting; did you mean model.dim"),
        ("model.dim: [4, -1]", "with model.dim -1: model.dim: must be greater"),
        ("model.dim: 4", "model.dim: should be a list of choices, or a range"),
        ("model.dim: []", "model.dim: should be a list"),
        ("model.dim: {low: 4}", "model.dim: high: is required"),
        ("model.dim: {low: 4, hihg: 8}", "hihg: unknown setting; did you mean high"),
        ("model.dim: {low: 8, high: 4}", "low should be below high"),
        ("model.dim: {low: a, high: b}", "should be numbers"),
        ("model.dim: {low: 4.5, high: 8}", "with model.dim 4.5: model.dim: must be a valid int"),
        ("model.inverse: {low: 0, high: 1}", "model.inverse: should be a list of choices"),
        ("regularizer.weight: [0.1]", "regularizer.weight: unknown setting; the settings here"),
        ("optimizer.lr: {low: 0, high: 1, log: true}", "above 0"),
        ("optimizer.lr: {low: 1, high: .inf}", "optimizer.lr: must be a finite number"),
        ("data.split.seed: [0, 1]", "one graph and one split"),
        ("training.seed: [0, 1]", "search.seeds"),
        ("training: [{seed: 1}]", "name its keys"),
        ("groups.0.device: [cpu, cuda]", "one device"),
        ("[model.dim]", "should give settings their values"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(space, message):
    with pytest.raises(InputError, match=f"^search.space: .*{message}"):
        space_of(yaml.safe_load(space))


def test_check_shows_the_search_and_what_would_not_fit():
    search = {"trials": 9, "space": {"model.dim": [8, 10**7], "model.norm": [1, 2]}}
    cluster = {"workers": 2, "memory_limit": "1GB"}
    said = "\n".join(check(tiny_config(search=search, cluster=cluster)))
    assert "search: trials 4, one for each combination, at once 2, seeds 3" in said
    assert "  model.dim: 8 or 10000000\n" in said
    assert "a trial with model.dim 10000000, " in said and "with model.dim 8" not in said
    alone = check(tiny_config(search={"trials": 2}, data={"train": ARCHIPELAGO["train"]}))
    assert "no test triples" in alone[-2] and "no test triples" not in said
    assert "a search holds out validation triples" in alone[-1]
    assert not any(line.startswith("search") for line in check(tiny_config()))
