"""What a run that starts from another works out before it trains."""

from dtransx.recipes.recipe import Recipe
from dtransx.store.graph import StoredGraph
from dtransx.trainer.lineage import Lineage
from dtransx.trainer.newcomers import place_newcomers, spans
from dtransx.trainer.start import Origin
from dtransx.triples.tasks import Tasks


def _compare(recipe: Recipe, graph: StoredGraph, origin: Origin) -> list[slice]:
    Lineage.beside(graph.folder).record(graph, origin)
    return list(spans(graph, recipe.built.model.dim))


def prepare_update(
    tasks: Tasks, recipe: Recipe, graph: StoredGraph, origin: Origin, seed: int
) -> None:
    (cuts,) = tasks.map("compare-with-origin", _compare, [(recipe, graph, origin)])
    calls = [(recipe, graph, origin, seed, cut) for cut in cuts]
    tasks.map("place-new-entities", place_newcomers, calls)
