"""With the same seed, the samplers give the same samples on CUDA as on a CPU."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from dtransx.cuda.check import missing
from dtransx.sampling import (
    EdgeSamplerInput,
    Graph,
    LinkLoader,
    NeighborLoader,
    NeighborSampler,
    NodeSamplerInput,
    RandomNegativeSampler,
)
from tests.cuda.harness import (
    assemble,
    assert_match,
    dry_launch,
    needs_numba_cuda,
    on_hardware,
    simulated,
)

pytestmark = needs_numba_cuda


def samples(device, nodes=40):
    rng = np.random.default_rng(0)

    def graph(sources, targets, edges):
        ends = [rng.integers(count, size=edges) for count in (sources - 1, targets)]
        return Graph(ends, (sources, targets), edge_weight=rng.integers(4, size=edges))

    plain, seeds = graph(nodes, nodes, 25 * nodes), rng.integers(nodes, size=nodes // 8)
    typed = {
        ("a", "r", "b"): graph(nodes, 9, 4 * nodes),
        ("a", "s", "a"): graph(nodes, nodes, 4 * nodes),
        ("b", "t", "a"): graph(9, nodes, 30),
    }
    options = {"device": device, "seed": 1}
    uniform = NeighborSampler(plain, [21, 3], **options)  # each way to pick has its turn
    weighted = NeighborSampler(typed, [2, -1], with_edge=True, strategy="weighted", **options)
    layers = NeighborLoader(plain, [2, 2], seeds, batch_size=len(seeds), as_pyg_v1=True, **options)
    negatives = RandomNegativeSampler(plain, device.upper(), seed=1)
    return [
        uniform.sample_from_nodes(NodeSamplerInput(seeds)),
        uniform.sample_from_nodes(NodeSamplerInput([nodes - 1])),  # it has no edges
        uniform.sample_from_nodes(NodeSamplerInput([])),
        weighted.sample_from_edges(EdgeSamplerInput([1, 2], [3, 3], None, ("a", "r", "b"))),
        weighted.subgraph(NodeSamplerInput(seeds[:1], "a")),
        list(layers),
        next(iter(LinkLoader(typed, [2], batch_size=3, strategy="weighted", **options))),
        negatives.sample(3 * nodes, trials_num=2),
        negatives.sample(3 * nodes, trials_num=1, padding=True),
        negatives.sample(0),
    ]


def on_host(value):
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(on_host, value))
    return value.copy_to_host() if hasattr(value, "copy_to_host") else value


def samples_and_launches():
    from dtransx.cuda.sampling import Gpu

    with patch.object(Gpu, "each", autospec=True, side_effect=Gpu.each) as each:
        found = samples("cuda")
    return found, [(call.args[1], on_host(call.args[3:])) for call in each.call_args_list]


@pytest.fixture(scope="module")
def simulation():
    return simulated(samples_and_launches)


def test_simulated_samples_are_the_cpus(simulation):
    assert_match(simulation[0], samples("cpu"))


def test_every_launch_assembles(simulation):
    from numba import typeof

    from dtransx.cuda.launch import Kernel

    distinct = {(item, typeof(args)): args for item, args in simulation[1]}
    assert {"_pick", "_pick_visible", "_claim", "_add_earlier_chunks", "_draw"} <= {
        item.__name__ for item, _ in distinct
    }
    for (item, _), args in distinct.items():
        assert ".entry" in assemble(Kernel(item), *args)


@pytest.mark.filterwarnings("ignore:.*Grid size")  # pytest drops the filter that dtransx sets
def test_every_launch_links_and_takes_its_arguments(simulation):
    from dtransx.cuda.launch import Kernel

    kernel = cache(Kernel)
    for item, args in simulation[1]:  # empty arrays and nested tuples are among them
        dry_launch(kernel(item), *args)


@on_hardware(missing)
@pytest.mark.parametrize("nodes", [40, 200_000])
def test_real_samples_are_the_cpus(nodes):
    assert_match(samples("cuda", nodes), samples("cpu", nodes))
