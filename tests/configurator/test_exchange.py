"""The lengths of rounds and tournaments, and the warm-up's nodes, as chosen from sizes."""

import math

import pytest

from dtransx.cluster.worker import Worker
from dtransx.configurator.capacity import Capacity
from dtransx.configurator.layout import Layout
from dtransx.configurator.memory import Sizes
from dtransx.configurator.placement import Placement
from dtransx.configurator.resolve import resolve
from dtransx.pipeline.request import Request
from tests.support import tiny_config

PAPER = ("model.dim=100", "optimizer.lr=0.001", "training.epochs=1000")
DEFAULT = {"model": None, "loss": None, "optimizer": None}
SPARSE = Sizes(200_000, 3, 1_000_000, 400, 400)
TWO_GROUPS, TWO_NODES = "groups=2", "groups.0.nodes=2"


def workers(count):
    return [Worker(f"w{n}", "host", 1, 0) for n in range(count)]


def resolved(sizes, *overrides, **sections):
    request = Request.of(tiny_config(**sections), overrides)
    return resolve(request.settings, Capacity.of(workers(2)), sizes, request.keys)


def lengths(*overrides, sizes=SPARSE):
    training = resolved(sizes, *PAPER, *overrides).training
    return training.epochs_per_round, training.epochs_per_tournament


def test_rounds_are_longer_where_an_epoch_is_cheap_beside_the_model():
    assert lengths() == (1, 1)
    assert lengths(TWO_GROUPS) == (25, 1)
    assert lengths(TWO_NODES) == (25, 25)
    for layout in (TWO_GROUPS, TWO_NODES):
        assert 1 < lengths(layout, sizes=Sizes(200_000, 3, 10**7, 400, 400))[0] < 10
        assert lengths(layout, sizes=Sizes(200_000, 3, 10**8, 400, 400)) == (1, 1)


@pytest.mark.parametrize(
    ("override", "length"),
    [
        ("training.epochs=50", 5),
        ("training.epochs=9", 1),
        ("optimizer.lr=0.01", 2),
        ("optimizer.relation_lr=0.1", 1),
        ("training.validate_every=36", 18),
        ("training.epochs=null", 25),  # its epochs between validations
    ],
)
def test_rounds_are_short_beside_the_run_its_steps_and_its_validations(override, length):
    assert lengths(TWO_GROUPS, override) == (length, 1)
    assert lengths(TWO_NODES, override) == (length, length)


@pytest.mark.parametrize(("groups", "length"), [(4, 12), (8, 6), (10, 5), (32, 5)])
def test_rounds_are_shorter_where_more_nodes_train_apart(groups, length):
    assert lengths(f"groups={groups}") == (length, 1)


def test_stated_lengths_are_kept_and_the_others_fit_them():
    both = TWO_GROUPS, TWO_NODES
    assert lengths(*both, "training.epochs_per_round=1") == (1, 1)
    assert lengths(*both, "training.epochs_per_round=60") == (60, 15)
    assert lengths(*both, "training.epochs_per_tournament=7") == (14, 7)
    assert lengths(*both, "training.epochs_per_tournament=40") == (40, 40)
    assert lengths(TWO_NODES, "training.epochs_per_tournament=7") == (7, 7)
    assert lengths(*both, "merge.warmup_epochs=4") == (4, 4)
    stated = *PAPER, *both, "training.epochs=null", "training.epochs_per_tournament=7"
    assert resolved(SPARSE, *stated).training.validate_every == 56


def test_only_chosen_rounds_taper_unless_that_is_stated():
    def tapers(*overrides):
        return resolved(SPARSE, *PAPER, TWO_GROUPS, *overrides).training.taper

    assert tapers() and tapers("training.epochs_per_round=9", "training.taper=true")
    assert not (tapers("training.epochs_per_round=9") or tapers("training.taper=false"))
    assert tapers("training.epochs_per_tournament=1")
    assert not tapers("training.epochs_per_tournament=40")


def warm_up(groups, nodes, triples, *overrides):
    sizes = Sizes(1_000_000, 600, triples, 1600, 3200)
    layout = [{"nodes": nodes, "threads": 1}] * groups
    settings = resolved(sizes, *overrides, groups=layout, **DEFAULT)
    return Placement.of(Layout.of(settings, sizes.entities), sizes, True, workers(groups * nodes))


def test_the_warm_up_stops_growing_with_the_cluster():
    small, large, huge = (warm_up(groups, 8, 10**7).layout for groups in (1, 8, 128))
    assert small.warmup_nodes is None
    assert 8 <= large.warmup_nodes == huge.warmup_nodes < 32
    assert math.comb(large.pooled().hands[0], 2) < 8 * math.comb(large.hands[0], 2)
    assert warm_up(2, 2, 10**7).layout.warmup_nodes == 4
    assert warm_up(8, 8, 10**9).layout.warmup_nodes > 2 * large.warmup_nodes
    assert warm_up(8, 8, 10**4).layout.warmup_nodes == 8


def test_the_warm_up_keeps_its_buckets_large():
    assert warm_up(4, 2, 270_000).layout.warmup_nodes == 2  # 3 nodes would have 15 buckets


def test_the_warm_ups_nodes_come_from_all_over_the_cluster():
    placement = warm_up(4, 2, 10**7, "merge.warmup_nodes=4")
    assert [slot.worker.address for slot in placement.pooled] == ["w0", "w2", "w4", "w6"]
    assert len(warm_up(4, 2, 10**7, "merge.warmup_nodes=100").pooled) == 8
