"""Starting from a table of vectors."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dtransx
from dtransx.errors import InputError
from dtransx.pipeline.check import check
from dtransx.pipeline.search import search as run_search
from dtransx.scoring.export.write import export
from dtransx.scoring.loaded import LoadedRun
from dtransx.triples.reading.vectors import VectorTable
from tests.scoring.conftest import AWKWARD
from tests.support import ARCHIPELAGO, DIM, bits, read_triples, tiny_config

TRIPLES = read_triples(ARCHIPELAGO["train"])
LABELS = sorted({label for triple in TRIPLES for label in triple[::2]})
VALUES = np.random.default_rng(0).normal(size=(len(LABELS), DIM)).astype("f4")
WIDE = pd.DataFrame(VALUES, LABELS)
LISTS = pd.DataFrame({"label": LABELS, "vector": list(VALUES)})


def vectors_of(model, labels):
    return model.entity_vectors[model.entities.find(labels)]


def read(place, width=DIM):
    batches = list(VectorTable(place, width))
    labels = [label for batch in batches for label in batch.labels.to_pylist()]
    return labels, np.concatenate([batch.values for batch in batches]).tolist()


@pytest.mark.parametrize("form", ["parquet", "numpy", "tsv"])
def test_each_format_of_export_comes_back_exactly(train, trained, tmp_path, form):
    labels = [*AWKWARD, "a\\tb", '"quoted"']
    facts = pd.DataFrame([("hub", "links", label) for label in labels])
    data = {"train": facts, "names": pd.DataFrame({"id": ["hub"], "name": ["Hub"]})}
    first = trained(data=data, training={"epochs": 1, "seed": 1})
    files = export(LoadedRun(first), tmp_path / "out", form, False)["tables"]["entities"]["files"]
    second = train(data=data, training={"start_from": tmp_path / "out" / files[0], "epochs": 0})
    assert bits(second)["entities"] == bits(dtransx.load(first))["entities"]
    with pytest.raises(InputError, match="is an export; name its file of entities"):
        train(data=data, training={"start_from": tmp_path / "out"})


def test_tables_as_people_make_them(tmp_path):
    wanted = LABELS, VALUES.tolist()
    named = WIDE.add_prefix("v").rename_axis("id").reset_index().assign(name="any")
    for frame in (WIDE, LISTS, named, dd.from_pandas(named, 3), LISTS.add_prefix("my_")):
        assert read(frame) == wanted
    assert read(LISTS.assign(name="any", id=LABELS)[["name", "id", "vector"]]) == wanted
    assert read(pd.DataFrame([[1, 2]], ["a"]), 2) == (["a"], [[1, 2]])
    WIDE.to_csv(tmp_path / "index.csv.gz")
    WIDE.rename_axis("label").reset_index().to_csv(tmp_path / "numbered.csv")
    WIDE.to_csv(tmp_path / "bare.tsv", sep="\t", header=False, encoding="utf-16")
    named.to_csv(tmp_path / "named.csv", index=False, lineterminator="\r\n\r\n")
    WIDE.rename(columns=str).to_parquet(tmp_path / "wide.parquet")
    assert all(read(str(path)) == wanted for path in tmp_path.iterdir())
    assert read(pd.DataFrame({"label": [7], "vector": [[1, 2]]}), 2) == (["7"], [[1, 2]])


@pytest.mark.parametrize("header", ["", "label,1,2\n", ",1,2\n", '"","V1","V2"\n', "id,0,1\n"])
def test_no_entity_is_taken_for_a_header(tmp_path, header):
    (path := tmp_path / "v.csv").write_text(header + "Label,0.5,2\nNA,3,4\n007,5,6\n")
    assert read(str(path), 2) == (["Label", "NA", "007"], [[0.5, 2], [3, 4], [5, 6]])


def test_labels_that_are_mostly_spelled_otherwise_get_a_warning():
    table = WIDE.rename(index={label: label.upper() + "." for label in LABELS[1:]})
    text = "\n".join(check(tiny_config(training={"start_from": table})))
    assert "1 entity matched" in text and "labels must match exactly" in text


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("a,1,2\nb,1,2,3\n", "line 2: the vector has 3 numbers, and model.dim is 2"),
        ("a,1,2\n\nb,nan,2\n", "line 3: the vector of 'b' holds nan, which is not a finite"),
        ("a,1,1e39\n", r"line 1: the vector of 'a' holds 1e\+39"),
        ("a,1,\nb,1,2\n", "line 1: a cell is empty"),
        ("a,NA,NA\nb,1,2\n", "line 1: 'NA' is not a number"),
        ("Vectors,,\nid,x,y\na,1,2\n", "line 1: a cell is empty"),
        ("a,1,2\n,1,2\n", "line 2: the label is empty"),
        ('a,1,2\n"b,1,2\n', "line 2: the row is malformed"),
        ("a;1;2\n", "line 1: should be a label and its numbers, with commas"),
        (pd.DataFrame({"label": ["a", "b"], "vector": [[1, 2], None]}), "row 2: the vector has 0"),
        (pd.DataFrame({"label": ["a"], "vector": [[1, np.inf]]}), "row 1: .* holds inf"),
        (pd.DataFrame({"label": ["a"], "x": [1], "y": ["high"]}), "the column 'y' holds text"),
        (pd.DataFrame(np.ones((2, 2))), "no column of labels"),
        (LISTS.add_prefix("my_").reset_index(), "could be in 'index' or 'my_label'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, content, fault):
    if isinstance(content, str):
        (tmp_path / "v.csv").write_text(content)
        content = str(tmp_path / "v.csv")
    with pytest.raises(InputError, match=fault):
        read(content, 2)


def test_an_array_needs_a_label_for_each_row(tmp_path):
    np.save(path := str(tmp_path / "v.npy"), np.ones((2, 2)))
    with pytest.raises(InputError, match=r"v\.jsonl: no such file"):
        read(path, 2)
    for labels, fault in (("a", "fewer"), ("abc", "more")):
        lines = [json.dumps({"label": label}) + "\n" for label in labels]
        (tmp_path / "v.jsonl").write_text("".join(lines))
        with pytest.raises(InputError, match=f"it has 2 rows, and .* has {fault} labels"):
            read(path, 2)


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        (pd.concat([LISTS, LISTS[4:5]]), f"row {len(LISTS) + 1}: .* in row 5 already"),
        (WIDE.add_prefix("x:", axis=0), "none of its labels is an entity in training"),
        (LISTS[:0], "it has no vectors"),
        (ARCHIPELAGO["train"].replace("train.tsv", "generate.py"), "a table of vectors ends in"),
    ],
)
def test_check_refuses_what_a_run_would(tmp_path, table, fault):
    with pytest.raises(InputError, match=fault):
        check(tiny_config(training={"start_from": table}, output=tmp_path / "run"))


def test_freeze_keeps_the_matched_rows_on_any_layout_and_trains_the_rest(train, monkeypatch):
    missing = LABELS[::10]
    table = pd.concat([WIDE.drop(missing), WIDE[:7].add_prefix("x:", axis=0)])
    training = {"start_from": table, "freeze": True, "epochs": 2}
    counts = f"{len(table) - 7} entities matched, {len(missing)} missing from it, 7 of its labels"
    assert counts in "\n".join(check(tiny_config(training=training)))

    groups = [{"nodes": 2, "threads": 1, "hands": 6}, {"nodes": 1, "threads": 2}]
    start = train(training=training | {"epochs": 0}, groups=groups)
    end = train(training=training, groups=groups)
    assert (vectors_of(end, table.index[:-7]) == table[:-7].to_numpy()).all()
    assert (vectors_of(end, missing) != vectors_of(start, missing)).any(axis=1).all()
    assert (np.asarray(end.relation_vectors) != np.asarray(start.relation_vectors)).any()

    # A newcomer starts at its neighbours' mean, which TransE brings to unit length.
    links = [(h, t) for h, _, t in TRIPLES] + [(t, h) for h, _, t in TRIPLES]
    near = [other for own, other in links if own == missing[1] and other not in missing]
    mean = WIDE.loc[near].mean().to_numpy()
    assert vectors_of(start, missing)[1] == pytest.approx(mean / np.linalg.norm(mean), abs=1e-5)

    for name in ("triples.reading.vectors.BATCH_BYTES", "update.given.BATCH_BYTES"):
        monkeypatch.setattr(f"dtransx.{name}", 1000)
    for name, value in {"_RUN_BYTES": 3000, "_PART_BYTES": 2000, "_PAGE_NUMBERS": 50}.items():
        monkeypatch.setattr(f"dtransx.update.given.{name}", value)
    shuffled = training | {"start_from": table.sample(frac=1, random_state=0)}
    assert bits(train(training=shuffled, groups=groups)) == bits(end)


def test_a_search_starts_each_trial_from_the_table(client, tmp_path):
    pytest.importorskip("optuna", reason="optuna is not installed (the search extra)")
    LISTS.to_parquet(tmp_path / "v.parquet")
    training = {"start_from": tmp_path / "v.parquet", "freeze": True, "epochs": 1}
    search = {"seeds": 1, "space": {"optimizer.lr": [0.01, 0.02]}}
    found = run_search(
        tiny_config(training=training, search=search, output=tmp_path), client=client
    )
    assert (vectors_of(dtransx.load(tmp_path / found["runs"][0]), LABELS) == VALUES).all()


@pytest.mark.parametrize("is_file", [False, True])
def test_a_table_may_move_but_not_change(train, tmp_path, is_file):
    def run(table, name, epochs):
        if is_file:
            table.to_parquet(tmp_path / name)
        training = {"start_from": tmp_path / name if is_file else table, "epochs": epochs}
        return train(training=training, output=tmp_path / "run")

    run(LISTS, "first.parquet", 1)
    assert run(LISTS, "moved.parquet", 2).metrics["training"]["epochs"] == 2
    with pytest.raises(InputError, match="has changed since the run"):
        run(LISTS.assign(vector=list(2 * VALUES)), "moved.parquet", 3)
    with pytest.raises(InputError, match=r"has changed|training\.start_from is None"):
        train(output=tmp_path / "run")
