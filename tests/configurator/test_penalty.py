"""The regularizer's default weight."""

import pytest

from dtransx.configurator.memory import Sizes
from dtransx.configurator.penalty import suited_weight
from dtransx.models import conve, distmult, rgcn

GRAPHS = {"umls": (135, 46, 5216), "codex-s": (2034, 42, 32_888), "wn18rr": (40_559, 11, 86_835)}


@pytest.mark.parametrize(
    ("module", "weights"),
    [(distmult, [1, 1, 2]), (conve, [0.05, 1, 0.05]), (rgcn, [0.05, 1, 2])],
)
def test_it_follows_the_model_and_the_density(module, weights):
    sizes = (Sizes(*counts, 0, 0) for counts in GRAPHS.values())
    assert [suited_weight(1.0, module.model(8), each) for each in sizes] == weights
