"""Holding triples out."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dtransx.errors import InputError
from tests.triples.support import made_up, stored, tsv


def sides(graph):
    return {split: set(stored(graph, split)) for split in graph.splits}


def assert_sound(graph, triples):
    found = sides(graph)
    assert sorted(row for rows in found.values() for row in rows) == sorted(set(triples))
    assert {label for row in found["train"] for label in row} == {x for t in triples for x in t}
    for rows in found.values():
        assert all((t, r, h) in rows for h, r, t in rows if (t, r, h) in triples)
    assert graph.relation_counts[:, 0].sum() == len(found["train"])
    assert graph.relation_counts[:, 2].sum() == len({row[1:] for row in found["train"]})


@settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.integers(0, 999), st.integers(8, 25), st.integers(1, 6), st.integers(1, 6))
def test_every_entity_stays_and_mirrors_go_together(write, load, seed, entities, valid, test):
    triples = made_up(60, entities, seed=seed)
    triples += [row[::-1] for row in triples[:20]]
    graph = load(seed=seed, train=write("t", tsv(triples)), split={"valid": valid, "test": test})
    assert_sound(graph, triples)
    assert graph.count("valid") - valid in (0, 1)
    assert graph.count("test") - test in (0, 1)


def test_the_split_follows_the_seed_alone(write, load, tiny_limits):
    triples = made_up(500, entities=200)
    split = {"valid": 0.1, "test": 0.2}
    first = sides(load(train=write("a", tsv(triples)), split=split))
    tiny_limits()
    path = write("b", tsv(triples[::-1] + triples[:9]))
    graph = load(train=path, split=split)
    assert_sound(graph, triples)
    assert sides(graph) == first
    assert len(first["test"]) in (100, 101)
    assert graph.summary["splits"]["train"]["repeats"] == 9
    assert sides(load(seed=1, train=path, split=split)) != first


def test_chosen_relations_only(write, load):
    triples = made_up(400)
    path = write("t", tsv(triples))
    graph = load(train=path, split={"test": 0.5, "relations": "r1"})
    assert_sound(graph, triples)
    assert {row[1] for row in stored(graph, "test")} == {"r1"}
    assert abs(graph.count("test") - sum(row[1] == "r1" for row in triples) / 2) < 2
    with pytest.raises(
        InputError, match=r"data\.split\.relations: .* 'r9'; the relations are 'r0'"
    ):
        load(train=path, split={"test": 1, "relations": ["r9"]})


def test_a_star_cannot_be_split(write, load):
    path = write("t", tsv(("hub", "r", f"leaf{n}") for n in range(9)))
    with pytest.raises(InputError, match="no split that keeps every entity"):
        load(train=path, split={"test": 2})
    assert load(train=path, hold_out=True).splits == ("train",)


def test_validation_is_held_out_unasked_only_if_there_is_none(write, load):
    triples = made_up(400)
    path = write("t", tsv(triples))
    graph = load(train=path, hold_out=True, split={"test": 30})
    assert_sound(graph, triples)
    assert graph.count("valid") in (20, 21)
    assert stored(graph, "test") == stored(load(train=path, split={"test": 30}), "test")
    assert load(train=path, hold_out=True, valid=write("v", tsv(triples[:3]))).count("train") == 400
