"""``check``: what a run would read, and how it would be laid out."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from dask.utils import format_bytes

from dtransx.cluster.capacity import Capacity
from dtransx.config.settings import Settings
from dtransx.config.stated import PIECES, Config
from dtransx.configurator.plan import Layout
from dtransx.errors import InputError
from dtransx.pipeline.request import Request
from dtransx.recipes.recipe import Recipe
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.trainer.lineage import Lineage
from dtransx.triples.describe import describe


def _plan(settings: Settings, recipe: Recipe, graph: StoredGraph) -> Iterator[str]:
    for key in (*PIECES, "negatives", "training"):
        section = getattr(settings, key).model_dump(exclude_none=True)
        yield f"{key}: " + ", ".join(f"{name} {value}" for name, value in section.items())
    if settings.training.start_from:
        lineage = Lineage.beside(graph.folder)
        yield lineage.describe()
        yield from (f"warning: {warning}" for warning in lineage.warnings(settings.training.freeze))
    layout, rows = Layout.of(settings, len(graph.entities)), recipe.built.rows
    yield f"layout: {layout.grid.count} blocks of {layout.grid.block_rows:,} entities"
    for group, power in enumerate(layout.powers):
        yield (
            f"  group {group}: {layout.pib.nodes[group]} x {layout.threads[group]} "
            f"(nodes x threads), {power / sum(layout.powers):.0%} of the triples"
        )
    entities = format_bytes(4 * rows["entity"].size * len(graph.entities))
    relations = format_bytes(4 * rows["relation"].size * len(graph.relations))
    yield f"memory, with optimizer state: {entities} of entities in each group"
    yield f"  and {relations} of relations in each node"


def check(config: Config, overrides: Sequence[str] = ()) -> list[str]:
    """Reads the data in this process, into a temporary folder."""
    request = Request.of(config, overrides)
    settings = request.settings
    if findings := request.try_user_pieces():
        raise InputError(findings[0])
    with ExitStack() as stack:
        capacity = Capacity.local()
        if settings.cluster.address:
            from dtransx.cluster.connect import connect

            capacity = Capacity.of(stack.enter_context(connect(settings)))
        graph = request.read(Folder(stack.enter_context(TemporaryDirectory())), None)
        return [*describe(graph), *_plan(request.resolved(capacity, graph), request.recipe, graph)]
