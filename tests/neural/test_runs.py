"""Neural models through whole runs."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")

import dtransx
from dtransx.configurator.memory import network_bytes
from dtransx.custom import check_gradients
from dtransx.errors import InputError
from dtransx.pipeline.check import check
from dtransx.pipeline.cli import app
from dtransx.store.run import RunFolder
from tests import naive
from tests.support import (
    ARCHIPELAGO,
    DIM,
    ROOT,
    bits,
    in_process,
    read_triples,
    tiny_config,
    write_triples,
)

TUCKER = str(ROOT / "examples" / "pieces" / "tucker.py")
ONE, TWO = ({"nodes": nodes, "threads": 1} for nodes in (1, 2))
GROUPS = {"conve": [TWO, ONE], "rgcn": [ONE, ONE], TUCKER: [ONE]}


def sections(name, **training):
    return {
        "model": {"name": name, "dim": DIM},
        "loss": None,
        "optimizer": None,
        "groups": GROUPS[name],
        "merge": {"warmup_epochs": 1},
        "training": {"epochs": 6, "batch_size": 256, "checkpoint_seconds": 0} | training,
    }


@pytest.fixture(params=GROUPS, ids=["conve", "rgcn", "tucker"])
def name(request):
    return request.param


@pytest.fixture
def folder(trained, name):
    return trained(**sections(name))


def as_arrays(parameters):
    tables = {name: np.asarray(table, float) for name, table in parameters.items()}
    return {name: table[0] if "network" in name else table for name, table in tables.items()}


def tables_of(model):
    return as_arrays(model.parameters)


def ids_of(model, split):
    entities, relations = (
        {label: at for at, label in enumerate(labels)}
        for labels in (model.entities, model.relations)
    )
    rows = read_triples(ARCHIPELAGO[split])
    return np.array([(entities[h], relations[r], entities[t]) for h, r, t in rows])


def test_scores_and_ranks_follow_the_formula(folder, name):
    model = dtransx.load(folder, trust_code=True)
    tables, network = tables_of(model), naive.NETWORKS.get(name, naive.tucker)
    vectors, (h, r, t) = tables["entities"], ids_of(model, "test").T
    np.testing.assert_array_equal(model.entity_vectors, vectors)
    if name == "rgcn":
        np.testing.assert_allclose(vectors, naive.encode(tables, ids_of(model, "train")), atol=1e-5)
    tails = network(vectors[h], tables["relations"][r], tables) @ vectors.T
    heads = network(vectors[t], tables["inverse_relations"][r], tables) @ vectors.T
    scores = model.score(read_triples(ARCHIPELAGO["test"]))
    np.testing.assert_allclose(scores, tails[range(len(t)), t], rtol=1e-4, atol=1e-5)
    asked = zip([*tails, *heads], [*t, *h], strict=True)
    ranks = np.array([naive.ranks(row, answer, [])[0] for row, answer in asked])
    assert model.metrics["test"]["raw"]["mrr"] == pytest.approx(np.mean(1 / ranks), abs=1e-3)
    assert np.median(ranks) < len(vectors) / 5  # chance gives half


def test_a_score_does_not_depend_on_its_batch(folder):
    model, triples = dtransx.load(folder, trust_code=True), read_triples(ARCHIPELAGO["test"])
    assert model.score(triples)[:5].tolist() == [model.score([each])[0] for each in triples[:5]]


BUILT_IN = pytest.mark.parametrize("name", ["conve", "rgcn"])


@BUILT_IN
def test_a_broken_run_resumes_on_other_workers_to_the_same_bits(
    folder, name, train, tmp_path, monkeypatch
):
    publish = RunFolder.publish

    def break_off(run, manifest):
        publish(run, manifest)
        if manifest.last and run.checkpoint(manifest.last).state["epoch"] >= 3:
            raise KeyboardInterrupt

    config = tiny_config(**sections(name), output=tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "publish", break_off)
        train(**sections(name), output=config["output"])
    with in_process(threads=3) as side_by_side:
        assert bits(dtransx.run(config, side_by_side)) == bits(dtransx.load(folder))


@BUILT_IN
def test_an_update_starts_from_all_tables(folder, name, train, tmp_path):
    (tmp_path / "new.tsv").write_text("Newtown\troad_to\tRedford\n")
    data = ARCHIPELAGO | {"train": [ARCHIPELAGO["train"], str(tmp_path / "new.tsv")]}
    frozen = {} if name == "rgcn" else {"freeze": True, "epochs": 1}
    update = train(**sections(name, start_from=folder, **{"epochs": 0} | frozen), data=data)
    old, new = tables_of(dtransx.load(folder)), tables_of(update)
    kept = [label != "Newtown" for label in update.entities]
    for table in old.keys() - ({"entities"} if name == "rgcn" else set()):
        is_entity = table in ("entities", "features")
        np.testing.assert_array_equal(new[table][kept] if is_entity else new[table], old[table])


@pytest.mark.parametrize("as_table", [False, True])
def test_rgcn_starts_its_features_from_plain_vectors(trained, train, as_table):
    start = trained()
    origin = dtransx.load(start)
    if as_table:
        start = pd.DataFrame({"label": origin.entities, "vector": list(origin.entity_vectors[:])})
    model = train(**sections("rgcn", start_from=start, epochs=0))
    np.testing.assert_array_equal(model.parameters["features"], origin.entity_vectors)


def test_weights_reach_the_loss(train, tmp_path):
    rows = [(h, "likes", t, 1 if t == "b" else 1e-3) for h in "wxyz" for t in "ab"]
    pd.DataFrame(rows, columns=list("hrtw")).to_csv(tmp_path / "edges.csv", index=False)
    columns = {"head": "h", "relation": "r", "tail": "t", "weight": "w"}
    data = {"train": str(tmp_path / "edges.csv"), "columns": columns}
    model = train(
        **sections("rgcn", epochs=10, checkpoint_seconds=None) | {"groups": [ONE]}, data=data
    )
    light, heavy = model.score([row[:3] for row in rows]).reshape(-1, 2).T
    assert (heavy > light + 2).all()


def test_on_a_tiny_graph_rgcn_still_learns_from_edges(train, tmp_path):
    data = {"train": write_triples(tmp_path / "edges.tsv", "a r b, b r c, c r d, d r e, e r a")}
    start, end = (
        train(**sections("rgcn", epochs=epochs) | {"groups": [ONE]}, data=data) for epochs in (0, 1)
    )
    assert (np.asarray(start.parameters["blocks"]) != np.asarray(end.parameters["blocks"])).all()


def test_rgcn_sees_held_out_edges_only_after_the_final_pass(train, tmp_path):
    stopping = sections("rgcn", epochs=None, min_gain=9, patience=1, validate_every=1)
    data = {"train": ARCHIPELAGO["train"]}
    model = train(**stopping | {"groups": [ONE]}, data=data, output=tmp_path / "run")
    triples, held_out = ids_of(model, "train"), set(model.triples("valid").itertuples(index=False))
    is_shown = [each not in held_out for each in read_triples(ARCHIPELAGO["train"])]
    run = RunFolder.at(tmp_path / "run")
    manifest = run.manifest()
    assert held_out and len(manifest.checkpoints) > 1
    for name in manifest.checkpoints:
        tables = as_arrays(run.checkpoint(name).parameters())
        edges = triples if name == manifest.result else triples[is_shown]
        np.testing.assert_allclose(tables["entities"], naive.encode(tables, edges), atol=1e-5)


def test_an_export_has_the_network(trained, tmp_path):
    folder = trained(**sections("conve"))
    for _ in range(2):  # the second replaces the first
        app(["export", str(folder), "--output", str(tmp_path)], standalone_mode=False)
    (file,) = json.loads((tmp_path / "manifest.json").read_text())["network"]["files"]
    tables = tables_of(dtransx.load(folder))
    with np.load(tmp_path / file) as exported:
        np.testing.assert_equal(dict(exported), {k: v for k, v in tables.items() if "network" in k})


def test_early_stopping_with_evidence(train):
    model = train(
        **sections("conve", epochs=None, min_gain=9, patience=1, validate_every=2)
        | {"groups": [ONE]},
        evidence=True,
    )
    found = model.predict(relation="exports", tail="honey", k=3)
    assert found["probability"].between(0, 1).all() and found["reason"].any()
    assert (
        model.metrics["answers"]["test"]["filtered"]["mrr"]
        > model.metrics["test"]["filtered"]["mrr"]
    )


WITHOUT_PYTORCH = """
import sys
sys.modules["torch"] = None
import dtransx
from dtransx.pipeline.check import check
rgcn, conve = map(dtransx.load, sys.argv[1:])
print(rgcn.predict(head="Redford", relation="road_to").to_json())
print(len(conve.similar("Redford")))
for use in (
    lambda: conve.predict(head="Redford", relation="road_to"),
    lambda: check({"data": {"train": "x.tsv"}, "model": "rgcn", "output": "x"}),
):
    try:
        use()
    except dtransx.InputError as error:
        print(error)
"""


def test_without_pytorch_rgcn_predicts_and_the_rest_says_what_to_install(trained):
    runs = [trained(**sections(name)) for name in ("rgcn", "conve")]
    command = [sys.executable, "-c", WITHOUT_PYTORCH, *runs]
    answers, similar, *errors = subprocess.check_output(command, text=True).splitlines()
    assert answers == dtransx.load(runs[0]).predict(head="Redford", relation="road_to").to_json()
    assert similar == "10" and ['"dtransx[neural]"' in error for error in errors] == [True, True]


@pytest.mark.parametrize(
    ("model", "others", "message"),
    [
        ({}, {"groups": [TWO]}, "groups.0.nodes: .* one node that holds the whole table"),
        ({}, {"groups": [{"hands": 4}]}, "groups.0.hands"),
        ({}, {"training": {"start_from": "x", "freeze": True}}, "training.freeze"),
        ({}, {"negatives": {"shared": False}}, "negatives.shared"),
        ({}, {"negatives": {"corrupt": "bernoulli"}}, "negatives.corrupt"),
        ({}, {"loss": {"name": str(ROOT / "examples/pieces/soft_margin.py")}}, "lane form"),
        ({"inverse": False}, {}, "model.inverse"),
        ({"blocks": 5}, {}, "should divide model.dim"),
        ({"blocks": 2, "bases": 2}, {}, "state only one"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(model, others, message):
    with pytest.raises(InputError, match=message):
        check(tiny_config(model={"name": "rgcn", "dim": DIM} | model, **others))


def test_a_run_that_does_not_fit_is_told_why_hands_cannot_help():
    with pytest.raises(InputError, match=r"not fit: .* one node holds the table and the graph"):
        check(tiny_config(**sections("rgcn"), cluster={"memory_limit": "400MB"}))


def test_the_memory_plan_counts_the_whole_matrices_that_bases_form():
    model = naive.recipe(model={"name": "rgcn", "dim": 500, "bases": 2}, loss=None).compiled.model
    few, many = (network_bytes(model, 1000, relations, 10_000) for relations in (1, 1001))
    assert many - few > 2 * 1000 * 500 * 500 * 4  # a matrix for each direction, at the least


@BUILT_IN
def test_the_built_in_networks_pass_the_checks_of_a_users(name):
    check_gradients(naive.recipe(model={"name": name, "dim": DIM}, loss=None).compiled.model)


MAKE, INPUT = "lambda: TuckER(dim, relation_dim, dropout)", "self.dropout(self.entity_norm(entity))"


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("self.core)))", "self.core)))[:, 1:]", "forward should return a vector of model.dim"),
        ("self.core)))", "self.cor)))", r"tucker.py, line \d+: .*cor"),
        (MAKE, "lambda: {}", "should be a torch.nn.Module"),
        (MAKE, "TuckER", r"line \d+: .*network should make the module"),
        (MAKE, "TuckER(dim, 30, 0)", "network should make the module"),
        (MAKE, "lambda made=TuckER(dim, 30, 0): made", "a new module with new layers"),
        ("def forward", "def query", r"needs a method forward\(self, entities, relations\)"),
        ("entity, relation):", "head, relation, tail):", "needs a method forward"),
        (MAKE, f"{MAKE}, Encoder((), (3,))", r"encode\(self, layer, vectors, edges\)"),
        (MAKE, f"{MAKE}, Encoder((), 3)", "a count above 0 for each layer"),
        (MAKE, f"{MAKE}, query=lambda e, r, side, out, dim: out.fill(0)", "different vectors"),
        (INPUT, "entity.sigmoid().mul_(2)", "cannot find the network's gradients: .*inplace"),
        (INPUT, "nn.functional.dropout(entity)", "its predictions would be random"),
        (INPUT, "entity - entity.mean(dim=0)", "depends on the others in its batch"),
        ("pairs = ", "self.register_buffer('last', entity); pairs = ", "shape of network_last"),
    ],
)
def test_a_mistake_in_a_users_network_is_found_before_training(tmp_path, right, wrong, message):
    path = tmp_path / "tucker.py"
    source = (ROOT / TUCKER).read_text().replace("custom import", "custom import Encoder,")
    path.write_text(source.replace(right, wrong))
    with pytest.raises(InputError, match=message):
        check(tiny_config(model={"name": str(path), "dim": DIM}))
