"""The tournament's schedule, as properties."""

from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtransx.configurator.layout import full_hands
from dtransx.kernels.streams import stream
from dtransx.trainer.schedule import deal, schedule


@settings(max_examples=150)
@given(st.integers(1, 12), st.integers(0, 15))
def test_every_two_hands_meet_once_and_no_two_nodes_share_a_hand(nodes, spare):
    hands, steps = 2 * nodes + spare, schedule(2 * nodes + spare, nodes)
    met = sorted(tuple(sorted(pair)) for step in steps for pair in step if pair)
    assert met == list(combinations(range(hands), 2))
    for step in steps:
        held = [hand for pair in step if pair for hand in pair]
        assert len(step) == nodes
        assert len(held) == len(set(held))


@pytest.mark.parametrize("nodes", range(1, 18))
def test_each_node_keeps_one_hand_from_step_to_step(nodes):
    steps = schedule(2 * nodes, nodes)
    assert len(steps) == 2 * nodes - 1
    for before, after in pairwise(steps):
        assert all(len(set(a) & set(b)) == 1 for a, b in zip(before, after, strict=True))


@pytest.mark.parametrize("hands", range(2, 20))
def test_a_lone_node_moves_the_fewest_hands_that_any_order_can(hands):
    for (before,), (after,) in pairwise(schedule(hands, 1)):
        assert len(set(before) & set(after)) == 1


@settings(max_examples=150)
@given(st.integers(1, 9), st.integers(2, 60))
def test_the_hands_that_a_plan_chooses_leave_no_node_empty(nodes, least):
    hands = full_hands(least, nodes)
    assert hands >= least
    assert all(all(step) for step in schedule(hands, nodes))


def test_too_few_hands_are_refused():
    with pytest.raises(ValueError, match="at least 6 hands"):
        schedule(5, 3)


def test_deals_are_even_and_differ_by_epoch():
    one, other = (deal(18, 4, stream(0, epoch)) for epoch in (0, 1))
    assert sorted(block for hand in one for block in hand) == list(range(18))
    assert sorted(map(len, one)) == [4, 4, 5, 5]
    assert one != other
