"""How much a report covers, so that it takes under a tenth of its run.

It follows the run's work and not a clock, so that equal runs have equal reports.
"""

from typing import Any, NamedTuple

_QUERY_COST = 100  # in trained triples, in a small graph
_ENTITIES_PER_TRIPLE = 300  # a query also scans them all


class Extent(NamedTuple):
    relations: int  # that get their rules and links
    queries: int  # for the plot of probabilities

    @classmethod
    def of(cls, metrics: dict[str, Any]) -> "Extent":
        """The work is counted in queries: those of the held-out triples, and training's worth."""
        sizes, epochs = metrics["data"], metrics["training"]["epochs"]
        cost = _QUERY_COST + sizes["entities"] / _ENTITIES_PER_TRIPLE
        held_out = sum(metrics[each]["evaluated"] for each in ("valid", "test") if each in metrics)
        work = 2 * held_out + int(epochs * sizes["train"] / cost)
        return cls(min(16 + work // 400, 1000), min(400 + work // 200, 5000))
