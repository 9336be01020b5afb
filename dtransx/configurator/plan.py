"""What is chosen from the machine and the data. It is recorded, and reused on resuming."""

from dataclasses import dataclass

from dtransx.cluster.capacity import Capacity
from dtransx.config.settings import Group, Settings
from dtransx.layout import PIB, Grid
from dtransx.store.graph import StoredGraph

_BLOCKS_PER_NODE = 8  # two hands of four: with fewer, a triple meets the same negatives too often
_BLOCK_BYTES = 32 << 20
_MOST_BLOCKS = 512
_TRIPLES_PER_THREAD = 20_000  # in a step; with fewer, threads mostly wait for each other
_QUERIES_PER_THREAD = 64  # in a batch
_TRIPLES_PER_VALIDATION = 50_000
_SPARSE = 5  # triples for each entity; with fewer, a model overfits sooner


@dataclass(frozen=True)
class Layout:
    grid: Grid
    pib: PIB
    threads: tuple[int, ...]
    powers: tuple[float, ...]

    @classmethod
    def of(cls, settings: Settings, entities: int) -> "Layout":
        """The layout that resolved settings give."""
        grid, groups = Grid.cut(entities, settings.training.blocks or 1), settings.groups
        return cls(
            grid,
            PIB(grid.count, tuple(group.nodes or 1 for group in groups)),
            tuple(group.threads or 1 for group in groups),
            tuple(group.power or 1.0 for group in groups),
        )

    def pooled(self) -> "Layout":
        """All the nodes as one group."""
        pib = PIB(self.grid.count, (sum(self.pib.nodes),))
        return Layout(self.grid, pib, (min(self.threads),), (sum(self.powers),))


def _groups(settings: Settings, capacity: Capacity, triples: int) -> tuple[Group, ...]:
    count = len(settings.groups)
    nodes = [group.nodes or max(capacity.machines // count, 1) for group in settings.groups]
    cores = min(capacity.cores // sum(nodes), capacity.widest)
    resolved = []
    for group, own in zip(settings.groups, nodes, strict=True):
        useful = triples // (count * own * (2 * own - 1) * _TRIPLES_PER_THREAD)
        if settings.negatives.shared:
            useful = min(useful, settings.training.batch_size // _QUERIES_PER_THREAD)
        threads = group.threads or max(min(cores, useful), 1)
        chosen = {"nodes": own, "threads": threads, "power": group.power or float(own * threads)}
        resolved.append(group.model_copy(update=chosen))
    return tuple(resolved)


def resolve(
    settings: Settings, capacity: Capacity, graph: StoredGraph, row_bytes: int, stated: set[str]
) -> Settings:
    """Fill in the groups, the blocks, the pace of validation and the regularizer's weight."""
    triples, training = graph.count("train"), settings.training
    groups = _groups(settings, capacity, triples)
    nodes = [group.nodes or 1 for group in groups]
    for_nodes = _BLOCKS_PER_NODE * (sum(nodes) if settings.merge.warmup_epochs else max(nodes))
    for_size = -(-len(graph.entities) * row_bytes // (_BLOCK_BYTES * for_nodes)) * for_nodes
    chosen = {"blocks": training.blocks or min(for_size, max(_MOST_BLOCKS, min(for_nodes, 4096)))}
    validates = training.epochs is None or training.keep == "best"
    if validates and "training.validate_every" not in stated:
        # An epoch of a tiny graph is too few steps to show any gain.
        enough = min(-(-_TRIPLES_PER_VALIDATION // triples), 20)
        rounds = -(-max(training.validate_every or 1, enough) // training.epochs_per_round)
        chosen["validate_every"] = rounds * training.epochs_per_round
    regularizer, weight = settings.regularizer, settings.regularizer.options.get("weight")
    if weight and "regularizer.weight" not in stated and triples < _SPARSE * len(graph.entities):
        regularizer = regularizer.model_copy(update={"weight": 2 * weight})
    training = training.model_copy(update=chosen)
    return settings.model_copy(
        update={"groups": groups, "training": training, "regularizer": regularizer}
    )
