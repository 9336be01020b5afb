"""How often blocks change hands and groups merge, and how many nodes warm up."""

import math
from dataclasses import replace

from dtransx.config.settings import MOST_NODES, Merge, Training
from dtransx.configurator.costs import Costs
from dtransx.configurator.layout import Layout

_EXCHANGE_SHARE = 0.1  # of the time that training takes
# Nodes train apart for a whole round, so it must be a small part of all learning.
_FEWEST_ROUNDS, _MOST_EPOCHS = 10, 100
_MOST_DRIFT = 0.05  # a round's epochs, times the learning rate and the nodes
_MOST_COUNTED = 10  # nodes; yet shorter rounds would leave a large cluster nothing but exchange
_FEWEST_IN_BUCKET = 20_000  # triples; a warm-up in smaller buckets learns worse


def _most_epochs(costs: Costs, layout: Layout) -> int:
    """Enough to pay for an exchange, as far as the model's quality allows."""
    optimizer, epochs = costs.settings.optimizer, costs.settings.training.epochs
    exchange = costs.tournament(layout) + costs.merge(layout)
    enough = math.ceil(exchange / (_EXCHANGE_SHARE * costs.epoch(layout)))
    nodes = min(max(sum(layout.pib.nodes), 2), _MOST_COUNTED)
    safe = _MOST_DRIFT / nodes / max(optimizer.lr, optimizer.relation_lr or 0)
    return max(int(min(enough, safe, _MOST_EPOCHS, (epochs or math.inf) / _FEWEST_ROUNDS)), 1)


def with_rounds(costs: Costs, layout: Layout, stated: set[str]) -> Training:
    """The lengths of a round and of a tournament, which move no validation and no warm-up."""
    training, merges = costs.settings.training, len(layout.hands) > 1
    has_round = "training.epochs_per_round" in stated
    has_tournament = "training.epochs_per_tournament" in stated
    unit = training.epochs_per_tournament
    whole = math.gcd(
        training.epochs_per_round * has_round,
        training.validate_every or 0,
        costs.settings.merge.warmup_epochs * merges,
    )
    # A lone group's rounds are its tournaments.
    most = unit if has_tournament and not merges else _most_epochs(costs, layout)
    lengths = range(unit, most + 1, unit)
    length = max((each for each in lengths if whole % each == 0), default=unit)
    chosen = {} if has_round else {"epochs_per_round": length}
    if not has_tournament and max(layout.hands) > 2:
        chosen["epochs_per_tournament"] = length
    if "training.taper" not in stated:
        chosen["taper"] = length > unit and not has_round
    return training.model_copy(update=chosen)


def with_warmup_nodes(costs: Costs, layout: Layout) -> Merge:
    """As many as are fastest: buckets grow with the square of the nodes, so more may be slower."""
    merge = costs.settings.merge
    if merge.warmup_nodes or not merge.warmup_epochs or len(layout.hands) == 1:
        return merge

    def seconds(nodes: int) -> float:
        pooled = replace(layout, warmup_nodes=nodes).pooled()
        return costs.epoch(pooled) + costs.tournament(pooled)

    # Fewer than a group has might not hold the model.
    nodes = [layout.pib.nodes[group] for group in layout.groups_on(layout.best_device)]
    more = range(max(nodes) + 1, min(sum(nodes), MOST_NODES) + 1)
    most_buckets = costs.sizes.triples / _FEWEST_IN_BUCKET
    allowed = (count for count in more if math.comb(2 * count, 2) <= most_buckets)
    fastest = min([max(nodes), *allowed], key=seconds)
    return merge.model_copy(update={"warmup_nodes": fastest})
