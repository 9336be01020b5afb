"""The settings that are chosen from the workers and the data. A resumed run keeps its own."""

from collections.abc import Iterator
from typing import Any

from dtransx.config.settings import Group, Settings, Training
from dtransx.configurator.capacity import Capacity, refuse_oversized_steps, suited
from dtransx.configurator.costs import GPU_POWER, Costs
from dtransx.configurator.exchange import with_rounds, with_warmup_nodes
from dtransx.configurator.layout import Layout, full_hands
from dtransx.configurator.memory import Sizes
from dtransx.configurator.placement import Placement

_BLOCKS_PER_HAND = 4  # with fewer, a triple meets the same negatives too often
_BLOCK_BYTES = 32 << 20
_MOST_BLOCKS, _MOST_FOR_HANDS = 512, 4096
_MOST_HANDS = 256  # beyond, an epoch would move the model hundreds of times
_TRIPLES_PER_THREAD = 20_000  # in a step; with fewer, threads mostly wait for each other
_QUERIES_PER_THREAD = 64  # in a batch
_TRIPLES_PER_VALIDATION, _SAMPLED_TRIPLES_PER_VALIDATION = 50_000, 300_000
_TRIPLES_PER_ENTITY = 12  # between two validations, which then take a third of the time
_MOST_EPOCHS_PER_VALIDATION = 20
_LEVELLED_OFF = {"patience": 2, "min_gain": 0.025}


def _groups(settings: Settings, capacity: Capacity, triples: int, least: int) -> Iterator[Group]:
    """The groups with nothing left unstated. Chosen hands are at least ``least``."""
    count, on_gpu = len(settings.groups), [group.device == "cuda" for group in settings.groups]
    places = capacity.machines, len(suited(capacity.workers, "cuda"))
    most = [max(places[kind] // on_gpu.count(kind), 1) for kind in on_gpu]
    nodes = [
        group.nodes or min(own, (group.hands or 2 * own) // 2)
        for group, own in zip(settings.groups, most, strict=True)
    ]
    on_cores = sum(own for own, kind in zip(nodes, on_gpu, strict=True) if not kind)
    cores = min(capacity.cores // max(on_cores, 1), capacity.widest)
    for group, own, is_gpu in zip(settings.groups, nodes, on_gpu, strict=True):
        hands = group.hands or full_hands(least, own)
        useful = triples // (count * hands * (hands - 1) // 2 * _TRIPLES_PER_THREAD)
        if settings.negatives.shared:
            useful = min(useful, settings.training.batch_size // _QUERIES_PER_THREAD)
        threads = group.threads or (1 if is_gpu else max(min(cores, useful), 1))
        power = group.power or float(own * (GPU_POWER if is_gpu else threads))
        chosen = {"nodes": own, "threads": threads, "power": power, "hands": hands}
        yield group.model_copy(update=chosen)


def _laid_out(settings: Settings, capacity: Capacity, sizes: Sizes, least: int) -> Settings:
    """The settings with their groups and blocks, for at least ``least`` hands."""
    groups = tuple(_groups(settings, capacity, sizes.triples, least))
    settings = settings.model_copy(update={"groups": groups})
    merge = with_warmup_nodes(Costs(settings, sizes), Layout.of(settings, sizes.entities))
    settings = settings.model_copy(update={"merge": merge})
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
        placement = Placement.of(layout, sizes, warms_up, capacity.workers)
        worker = placement.too_small(spills=True) or placement.gpu_too_small(keeps=False)
        if worker is None:
            return laid
        need = placement.need(worker, spills=True) + placement.gpu_need(worker, keeps=False)
        tried.append((need, placement, laid))
        if all(group.hands for group in settings.groups):
            break
    _, placement, nearest = min(tried, key=lambda each: each[0])
    if others := placement.larger_workers(capacity.workers):
        return _within_memory(settings, Capacity.of(others), sizes)
    return nearest


def _validation(settings: Settings, sizes: Sizes, stated: set[str]) -> Training:
    """How often to validate, and with the sampled routine also when that has levelled off."""
    training, chosen = settings.training, dict[str, Any]()
    between = _TRIPLES_PER_VALIDATION  # an epoch of a tiny graph is too few steps to show any gain
    if settings.negatives.kept and settings.optimizer.schedule == "linear":
        # Its epochs cost no more than validations, and the decay brings the last gains.
        between = max(_SAMPLED_TRIPLES_PER_VALIDATION, _TRIPLES_PER_ENTITY * sizes.entities)
        chosen = {
            key: value for key, value in _LEVELLED_OFF.items() if f"training.{key}" not in stated
        }
    enough = min(-(-between // sizes.triples), _MOST_EPOCHS_PER_VALIDATION)
    length = max(training.epochs_per_round, training.epochs_per_tournament)
    rounds = -(-max(training.validate_every or 1, enough) // length)
    return training.model_copy(update=chosen | {"validate_every": rounds * length})


def resolve(settings: Settings, capacity: Capacity, sizes: Sizes, stated: set[str]) -> Settings:
    """Fill in the groups, blocks, validations and rounds."""
    refuse_oversized_steps(settings, capacity.workers)
    settings = _within_memory(settings, capacity, sizes)
    validates = settings.training.epochs is None or settings.training.keep == "best"
    if validates and "training.validate_every" not in stated:
        settings = settings.model_copy(update={"training": _validation(settings, sizes, stated)})
    training = with_rounds(Costs(settings, sizes), Layout.of(settings, sizes.entities), stated)
    return settings.model_copy(update={"training": training})
