"""Holding triples out."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dtransx.errors import InputError
from dtransx.triples.describe import split_warnings
from dtransx.triples.splits import holdout
from dtransx.triples.splits.ancestry import Ancestry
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


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 999), st.integers(8, 25), st.integers(1, 6), st.integers(1, 6))
def test_every_entity_stays_and_mirrors_go_together(write, load, seed, entities, valid, test):
    triples = made_up(60, entities, seed=seed)
    triples += [row[::-1] for row in triples[:20]]
    graph = load(train=write("t", tsv(triples)), split={"valid": valid, "test": test, "seed": seed})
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
    assert sides(load(train=path, split=split | {"seed": 1})) != first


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


def test_a_draw_does_not_follow_the_ids(write, load):
    triples, others = made_up(600), made_up(60, entities=30, stem="other-")
    first = sides(load(train=write("a", tsv(triples)), split={"test": 60}))["test"]
    second = sides(load(train=write("b", tsv(triples + others)), split={"test": 90}))["test"]
    assert first < second


def medicine(copy):
    """`treats`, its copies for most pairs, and a relation that only shares some of the pairs."""
    treats = [(f"drug-{h}", "treats", f"ill-{t}") for h, _, t in made_up(300, 40, 1)]
    other = [(f"drug-{h}", "studied", f"ill-{t}") for h, _, t in made_up(200, 40, 1, seed=1)]
    other += [(h, "studied", t) for h, _, t in treats[::4]]
    return treats, list(map(copy, treats[:240])), other


COPIES = {
    "mirrors": lambda row: (row[2], "copy", row[0]),
    "repeats": lambda row: (row[0], "copy", row[2]),
}


@pytest.mark.parametrize("relations", [None, ["treats"]])
@pytest.mark.parametrize("verb", COPIES)
def test_a_copy_stays_on_its_side_and_other_links_do_not(write, load, tiny_limits, verb, relations):
    treats, copies, other = medicine(COPIES[verb])
    copies.append(("ill-e1", "copy", "ill-e2"))
    data = {"train": write("t", tsv(treats + copies + other))}
    data["split"] = {"test": 0.2, "valid": 0.1, "relations": relations}
    graph = load(**data)
    assert_sound(graph, treats + copies + other)
    found = sides(graph)
    for rows in found.values():
        assert all((row in rows) == (COPIES[verb](row) in rows) for row in treats[:240])
    tested = found["test"].intersection(treats)
    assert any((h, "studied", t) in found["train"] for h, _, t in tested)
    if relations:
        assert len(tested) == 60 and found["train"] >= {*other, copies[-1]}
    (warning,) = (line for line in split_warnings(graph) if "repeated row" not in line)
    assert f"'copy' {verb} 'treats' in 240 of its 241" in warning
    tiny_limits()
    assert sides(load(**data)) == found


def test_a_relation_that_is_mostly_inside_a_large_one_is_a_copy(write, load):
    treats, copies, _ = medicine(COPIES["mirrors"])
    strays = [(h, "copy", t) for h, _, t in made_up(25)]
    test = sides(load(train=write("t", tsv(treats + copies[:50] + strays)), split={"test": 0.3}))[
        "test"
    ]
    assert all(
        (row in test) == (copy in test) for row, copy in zip(treats, copies[:50], strict=False)
    )


def test_the_users_own_split_is_kept_and_its_leaks_are_counted(write, load, tiny_limits):
    tiny_limits()
    treats, copies, other = medicine(COPIES["mirrors"])
    test = treats[:7] + treats[-2:] + [row[::-1] for row in treats[-5:-2]] + treats[250:254]
    train = treats[7:250] + treats[254:] + copies + other
    graph = load(train=write("t", tsv(train)), test=write("test", tsv(test)))
    assert sides(graph) == {"train": set(train), "test": set(test)}
    said = "\n".join(split_warnings(graph))
    assert "2 triples also in training; 3 triples in training as a mirror" in said
    assert "7 triples with a copy in training" in said and "'copy' mirrors 'treats'" in said


def test_copies_are_counted_however_much_the_test_file_took(write, load):
    treats, copies, _ = medicine(COPIES["mirrors"])
    data = {"train": treats[:120] + copies[110:], "test": treats[120:240] + copies[:110]}
    graph = load(**{split: write(split, tsv(rows)) for split, rows in data.items()})
    assert "230 triples with a copy in training" in "".join(split_warnings(graph))


def update_of(origin, frozen=False):
    return Ancestry([origin], [origin] * frozen)


def test_an_update_keeps_its_origins_test_triples_and_takes_its_share_of_the_new(write, load):
    triples = made_up(1200, entities=100)
    origin = load(train=write("a", tsv(triples[:1000])), split={"test": 0.1})
    news = [*triples[1000:], ("newcomer", "r0", "e1")]
    graph = load(
        train=write("b", tsv(triples[:1000] + news)),
        split={"test": 0.1},
        ancestry=update_of(origin),
    )
    before, after = sides(origin), sides(graph)
    assert not after["test"] & before["train"] and len(after["test"]) in (120, 121)
    assert len(after["test"] & before["test"]) > 90


def test_an_update_holds_out_neither_a_learned_triple_nor_its_mirror(write, load, tiny_limits):
    triples = made_up(700, entities=80)
    old, news = triples[:500], triples[500:] + [row[::-1] for row in triples[:100]]
    origin = load(train=write("a", tsv(old)))
    data = {"train": write("b", tsv(old + news)), "split": {"test": 0.4}}
    graph = load(**data, ancestry=update_of(origin))
    test = sides(graph)["test"]
    assert 70 < len(test) < 85 and not test & {*old, *(row[::-1] for row in old)}
    assert f"data.split.test: {len(test)} of the 3" in "".join(split_warnings(graph))
    tiny_limits()
    assert sides(load(**data, ancestry=update_of(origin)))["test"] == test


def test_what_an_update_dropped_still_counts_as_learned(write, load, tiny_limits):
    tiny_limits()
    old, news = made_up(300), made_up(300, stem="new-")
    first = load(train=write("a", tsv(old)))
    second = load(train=write("b", tsv(news[:20])), ancestry=update_of(first))
    third = load(train=write("c", tsv(news[:30])), ancestry=update_of(second))
    last = load(train=write("d", tsv(old + news)), split={"test": 99}, ancestry=update_of(third))
    assert last.count("test") >= 99 and sides(last)["test"] <= set(news[30:])


def test_a_frozen_update_inherits_its_origins_triples(write, load, tiny_limits):
    tiny_limits()
    old, news = made_up(300), [("newcomer", "r0", "e1")]
    origin = load(train=write("a", tsv(old)), split={"test": 20})
    before = sides(origin)
    again = sorted(before["train"])[:5]
    graph = load(train=write("b", tsv(news + again)), ancestry=update_of(origin, frozen=True))
    assert sides(graph) == {
        "train": {*news, *again},
        "inherited": before["train"] - set(again),
        "inherited-held-out": before["test"],
    }


@pytest.mark.parametrize("loops", [True, False])
def test_a_complete_graph_has_nothing_to_predict(write, load, loops):
    triples = [(h, r, t) for h in "abcd" for r in "rs" for t in "abcd" if loops or h != t]
    assert "nothing to predict" in split_warnings(load(train=write("a", tsv(triples))))[0]
    triples.remove(("a", "r", "b"))
    assert not split_warnings(load(train=write("b", tsv(triples))))


def test_the_threshold_of_the_lots_changes_nothing(write, load, monkeypatch):
    data = {"train": write("t", tsv(made_up(4000, entities=2500))), "split": {"test": 30}}
    found = []
    for shifts in ([0], [3, 2, 0], [1, 0]):  # the first of three has too few to spare
        monkeypatch.setattr(holdout, "THRESHOLDS", [holdout.NEVER >> each for each in shifts])
        found.append(sides(load(**data, hold_out=True)))
    assert found[0] == found[1] == found[2]
