"""What is chosen from the machine and the data. It is recorded, and reused on resuming."""

from collections.abc import Iterator

from dtransx.cluster.capacity import Capacity
from dtransx.config.settings import Group, Settings
from dtransx.configurator.layout import Layout, full_hands
from dtransx.configurator.memory import Sizes
from dtransx.configurator.seating import Seating

_BLOCKS_PER_HAND = 4  # with fewer, a triple meets the same negatives too often
_BLOCK_BYTES = 32 << 20
_MOST_BLOCKS, _MOST_FOR_HANDS = 512, 4096
_MOST_HANDS = 256  # beyond, an epoch would move the model hundreds of times
_TRIPLES_PER_THREAD = 20_000  # in a step; with fewer, threads mostly wait for each other
_QUERIES_PER_THREAD = 64  # in a batch
_TRIPLES_PER_VALIDATION = 50_000
_SPARSE = 5  # triples for each entity; with fewer, a model overfits sooner


def _groups(settings: Settings, capacity: Capacity, triples: int, least: int) -> Iterator[Group]:
    """With at least ``least`` hands, unless those are stated."""
    count = len(settings.groups)
    machines = max(capacity.machines // count, 1)
    nodes = [g.nodes or min(machines, (g.hands or 2 * machines) // 2) for g in settings.groups]
    cores = min(capacity.cores // sum(nodes), capacity.widest)
    for group, own in zip(settings.groups, nodes, strict=True):
        hands = group.hands or full_hands(least, own)
        useful = triples // (count * hands * (hands - 1) // 2 * _TRIPLES_PER_THREAD)
        if settings.negatives.shared:
            useful = min(useful, settings.training.batch_size // _QUERIES_PER_THREAD)
        threads = group.threads or max(min(cores, useful), 1)
        chosen = {"nodes": own, "threads": threads, "power": group.power or float(own * threads)}
        yield group.model_copy(update=chosen | {"hands": hands})


def _laid_out(settings: Settings, capacity: Capacity, sizes: Sizes, least: int) -> Settings:
    groups = tuple(_groups(settings, capacity, sizes.triples, least))
    settings = settings.model_copy(update={"groups": groups})
    layout = Layout.of(settings, sizes.entities)
    hands = max(layout.pooled().hands if settings.merge.warmup_epochs else layout.hands)
    for_hands = _BLOCKS_PER_HAND * hands
    for_size = -(-sizes.entity_table // (_BLOCK_BYTES * for_hands)) * for_hands
    blocks = min(for_size, max(_MOST_BLOCKS, min(for_hands, _MOST_FOR_HANDS)))
    training = settings.training.model_copy(update={"blocks": settings.training.blocks or blocks})
    return settings.model_copy(update={"training": training})


def _within_memory(settings: Settings, capacity: Capacity, sizes: Sizes) -> Settings:
    """The fewest hands that the workers can hold; if none will do, those that come nearest."""
    tried = []
    for least in range(2, _MOST_HANDS + 1):
        laid = _laid_out(settings, capacity, sizes, least)
        layout, warms_up = Layout.of(laid, sizes.entities), settings.merge.warmup_epochs > 0
        seating = Seating.of(layout, sizes, warms_up, capacity.workers)
        if (worker := seating.too_small(rests=True)) is None:
            return laid
        tried.append((seating.need(worker, rests=True), worker.memory, laid))
        if all(group.hands for group in settings.groups):
            break
    _, too_little, nearest = min(tried, key=lambda each: each[0])
    if others := [each for each in capacity.workers if not 0 < each.memory <= too_little]:
        return _within_memory(settings, Capacity.of(others), sizes)
    return nearest


def resolve(settings: Settings, capacity: Capacity, sizes: Sizes, stated: set[str]) -> Settings:
    """Fill in the groups, the blocks, the pace of validation and the regularizer's weight."""
    settings = _within_memory(settings, capacity, sizes)
    training, regularizer = settings.training, settings.regularizer
    validates = training.epochs is None or training.keep == "best"
    if validates and "training.validate_every" not in stated:
        # An epoch of a tiny graph is too few steps to show any gain.
        enough = min(-(-_TRIPLES_PER_VALIDATION // sizes.triples), 20)
        rounds = -(-max(training.validate_every or 1, enough) // training.epochs_per_round)
        training = training.model_copy(
            update={"validate_every": rounds * training.epochs_per_round}
        )
    weight, is_sparse = regularizer.options.get("weight"), sizes.triples < _SPARSE * sizes.entities
    if weight and "regularizer.weight" not in stated and is_sparse:
        regularizer = regularizer.model_copy(update={"weight": 2 * weight})
    return settings.model_copy(update={"training": training, "regularizer": regularizer})
