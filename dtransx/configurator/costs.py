"""What training and moving a model cost, estimated from sizes.

Settings are chosen by these estimates, so they read no clock and know of no worker. They are rough
figures for one core, good for telling milliseconds from seconds.
"""

import math
from dataclasses import dataclass

from dtransx.config.settings import Settings
from dtransx.configurator.layout import Layout
from dtransx.configurator.memory import Sizes
from dtransx.configurator.placement import TASKS_PER_BUCKET

GPU_POWER = 50  # a guess at one GPU's speed, in threads
SECONDS_PER_TASK = 2e-3
_SECONDS_PER_NUMBER, _SECONDS_PER_PRODUCT, _SECONDS_PER_SAMPLED_PRODUCT = 2e-10, 1e-10, 2.5e-11
_SECONDS_PER_STEP = 0.02  # in which its tasks wait for each other
_SECONDS_PER_BYTE = 1.5e-9  # that a node exchanges, and copies into its table


@dataclass(frozen=True)
class Costs:
    """In seconds, where every node has a machine to itself."""

    settings: Settings
    sizes: Sizes

    @property
    def work(self) -> float:
        """An epoch on one thread."""
        negatives, sizes = self.settings.negatives, self.sizes
        if negatives.shared:
            product = _SECONDS_PER_SAMPLED_PRODUCT if negatives.kept else _SECONDS_PER_PRODUCT
            of_network = sizes.dense_row / 8  # a product for each weight, which has a state too
            products = negatives.count * self.settings.model.dim + of_network
            return sizes.triples * 2 * products * product
        numbers = (sizes.entity_row + sizes.relation_row) / 4
        return sizes.triples * (negatives.count + 2) * numbers * _SECONDS_PER_NUMBER

    def epoch(self, layout: Layout) -> float:
        """Training alone."""
        by_group = zip(layout.pib.nodes, layout.threads, layout.devices, strict=True)
        return self.work / sum(
            nodes * (GPU_POWER if device == "cuda" else threads)
            for nodes, threads, device in by_group
        )

    def tournament(self, layout: Layout) -> float:
        """The slowest group's steps without their training, or the scheduler's work on them all."""
        slowest = tasks = 0.0
        for nodes, hands in zip(layout.pib.nodes, layout.hands, strict=True):
            if hands > 2:
                buckets, moved = math.comb(hands, 2), self.sizes.entity_table / hands
                step = _SECONDS_PER_STEP + moved * _SECONDS_PER_BYTE
                slowest = max(slowest, step * buckets / nodes)
                tasks += TASKS_PER_BUCKET * buckets * (nodes > 1)
        return max(slowest, tasks * SECONDS_PER_TASK)

    def merge(self, layout: Layout) -> float:
        if len(layout.hands) == 1:
            return 0
        moved = self.sizes.entity_table / min(layout.pib.nodes) + self.sizes.whole_tables
        return 2 * _SECONDS_PER_STEP + moved * _SECONDS_PER_BYTE
