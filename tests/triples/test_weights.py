"""Edge weights, from the input to the samples that are trained."""

import numpy as np
import pandas as pd
import pytest

from dtransx.errors import InputError
from dtransx.triples.describe import describe
from tests.support import ARCHIPELAGO, DIM, bits, read_triples
from tests.triples.support import made_up, ntriples, stored, tsv

COLUMNS = {"head": 0, "relation": 1, "tail": 2, "weight": 3}


def weights_of(graph, split="train"):
    weights = [graph.read_weighted(*part)[:, 3].view("f4") for part in graph.parts_of(split)]
    return dict(zip(stored(graph, split), np.concatenate(weights).tolist(), strict=True))


def test_a_triple_has_its_highest_weight_over_the_mean_and_0_is_no_fact(load, write):
    rows = "a r b 2\nb r c 1e0\na r b 6\nc r d 0\nc r a +4.\na r b 0\n"
    plain = write("plain.tsv", "b\tr\ta\nc\tr\ta\n")
    graph = load(train=[{"path": write("w.txt", rows), "columns": COLUMNS}, plain])
    wanted = {("a", "r", "b"): 6, ("b", "r", "c"): 1, ("c", "r", "a"): 4, ("b", "r", "a"): 1}
    assert weights_of(graph) == pytest.approx({key: w / 3 for key, w in wanted.items()})
    assert sorted(graph.entities) == ["a", "b", "c"]
    text = "\n".join(describe(graph))
    assert "from 1 to 6, and divided by their mean, 3" in text and "2 with a weight of 0" in text


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("-0.5", "'-0.5' is negative"),
        ("", "is empty"),
        ("high", "'high' is not a number"),
        ("nan", "'nan' is not a number"),
        ("1e39", "'1e39' is too large"),
    ],
)
def test_a_bad_weight_is_an_error_with_its_line(load, write, cell, fault):
    path = write("w.csv", f"a,r,b,1\nb,r,c,2\nc,r,d,{cell}\nd,r,a,1\n")
    with pytest.raises(InputError, match=f"line 3: the weight {fault}"):
        load(train=path, columns=COLUMNS)
    assert load(train=path, columns=COLUMNS, bad_rows="skip").count("train") == 3


def test_weights_need_a_table_and_only_in_training(load, write):
    frame = pd.DataFrame({"s": ["a", "b"], "o": ["b", "c"], "w": [0.5, 1.5]})
    settings = {"columns": {"head": "s", "tail": "o", "weight": "w"}, "relation": "r"}
    graph = load(train=frame, test=write("test.csv", "s,o\na,c\n"), **settings)
    assert weights_of(graph) == {("a", "r", "b"): 0.5, ("b", "r", "c"): 1.5}
    assert stored(graph, "test") == [("a", "r", "c")]
    with pytest.raises(InputError, match=r"data\.columns\.weight needs a table"):
        load(train=write("g.nt", ntriples(made_up(5))), columns=COLUMNS)


@pytest.mark.parametrize("relation", [[], ["knows"]])
def test_a_column_of_scores_is_offered_as_weights(load, write, relation):
    rows = [(f"n{n % 30}", *relation, f"n{n * 7 % 31}", f"0.{n + 100}") for n in range(120)]
    with pytest.raises(InputError, match=r"data\.columns\.weight takes a column of scores"):
        load(train=write("scored.txt", tsv(rows)))


def test_weights_follow_their_triples_however_the_work_is_cut(load, write, tiny_limits):
    given = {triple: (n % 17 + 1) / 7 for n, triple in enumerate(made_up(600))}
    path = write("w.tsv", tsv([(*triple, str(w)) for triple, w in given.items()]))
    data = {"train": path, "columns": COLUMNS, "split": {"valid": 40}}
    whole = load(**data)
    tiny_limits()
    cut = load(**data)
    assert cut.parts("train") > 5 and cut.weights == whole.weights
    found = weights_of(cut) | weights_of(cut, "valid")
    assert found == pytest.approx({key: w / cut.weights["mean"] for key, w in given.items()})


SHARED = {
    "model": {"name": "complex", "dim": DIM},
    "loss": {"name": "softmax"},
    "regularizer": {"name": "n3", "weight": 0.01},
}


@pytest.mark.parametrize("recipe", [{}, SHARED])
def test_every_layout_trains_each_triple_with_its_own_weight(train, recipe):
    facts = pd.DataFrame(read_triples(ARCHIPELAGO["train"]))
    sections = recipe | {"groups": [{"nodes": 2, "threads": 1}, {"nodes": 1, "threads": 2}]}

    def run(weights, **more):
        data = {"train": facts.assign(w=weights).set_axis(range(4), axis=1), "columns": COLUMNS}
        return train(data=data, **sections | more)

    plain = train(data={"train": facts}, **sections)
    assert bits(run(700)) == bits(plain)
    # Under SGD, a relation whose triples weigh nearly nothing stays where it began.
    light = facts[1][0]
    weights = np.where(facts[1] == light, 1e-7, 1)
    start, end = run(weights, training={"epochs": 0}), run(weights)
    moved = np.abs(np.asarray(end.relation_vectors) - np.asarray(start.relation_vectors)).max(1)
    assert np.flatnonzero(moved < 1e-3 * moved.max()).tolist() == [end.relations.index(light)]


def test_a_changed_weight_is_a_changed_input(train, tmp_path):
    frame = pd.DataFrame(read_triples(ARCHIPELAGO["train"]))
    frame[3] = 1.0
    sections = {"data": {"train": frame, "columns": COLUMNS}, "output": tmp_path / "run"}
    train(**sections)
    frame.loc[5, 3] = 2.0
    with pytest.raises(InputError, match="has changed"):
        train(**sections)
