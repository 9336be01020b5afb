"""An undirected pair is in one split, both ways."""

import pytest

from dtransx.errors import InputError
from dtransx.triples.describe import describe, warnings
from tests.triples.support import made_up, stored, tsv


def mirrored(triples, relation="r0"):
    return {(t, r, h) for h, r, t in triples if r == relation}


def both_ways(triples):
    return {*triples, *mirrored(triples)}


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_pair_is_held_out_both_ways(load, write, tiny_limits, is_cut):
    triples = made_up(700)
    if is_cut:
        tiny_limits()
    split = {"valid": 60, "test": 60}
    graph = load(train=write("g.tsv", tsv(triples)), undirected="r0", split=split)
    splits = [set(stored(graph, name)) for name in ("train", "valid", "test")]
    assert set().union(*splits) == both_ways(triples)
    assert sum(map(len, splits)) == len(both_ways(triples))
    assert all(mirrored(each) and mirrored(each) <= each for each in splits)
    repeats = len({(h, r, t) for h, r, t in mirrored(triples) & set(triples) if h < t})
    assert graph.summary["splits"]["train"]["repeats"] == repeats
    assert "undirected: r0; a pair counts as two triples, one each way" in describe(graph)


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("has_valid", [False, True])
def test_the_users_own_files_give_no_pair_away(load, write, tiny_limits, is_cut, has_valid):
    triples = made_up(900)
    pairs = sorted({(max(h, t), r, min(h, t)) for h, r, t in mirrored(triples)})
    files = {"train": triples, "test": [*pairs[:120], triples[0]]}
    if has_valid:
        files["valid"] = sorted(mirrored(pairs[100:150]))
    if is_cut:
        tiny_limits()
    paths = {split: write(f"{split}.tsv", tsv(rows)) for split, rows in files.items()}
    graph = load(**paths, undirected=["r0"], hold_out=True)
    train, valid, test = (set(stored(graph, name)) for name in ("train", "valid", "test"))
    assert test == both_ways(files["test"]) and mirrored(valid)
    assert not (mirrored(test) & (train | valid) or mirrored(valid) & train)
    assert train | valid | test == both_ways(triples)
    for relation, counts in zip(graph.relations, graph.relation_counts.tolist(), strict=True):
        own = [(h, t) for h, r, t in train if r == relation]
        assert counts == [len(own), *(len(set(ends)) for ends in zip(*own, strict=True))]
    text = "\n".join(warnings(graph))
    assert "undirected pairs left out" in text and "mirror image" not in text


def test_a_relation_that_is_not_there_or_nothing_to_learn_is_refused(load, write):
    path = write("g.tsv", "a\tlikes\tb\nb\tlikes\tc\n")
    with pytest.raises(InputError, match=r"data\.undirected: .* 'like'; the relations are 'likes'"):
        load(train=path, undirected="like")
    with pytest.raises(InputError, match="nothing to learn"):
        load(train=path, test=path, undirected="likes")
