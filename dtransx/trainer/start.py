"""Start values: drawn at random, or taken by label from another run."""

from dataclasses import dataclass

import numpy as np

from dtransx.errors import InputError
from dtransx.lanes.streams import stream
from dtransx.layout import Grid
from dtransx.recipes.recipe import Recipe
from dtransx.recipes.user_files import pointing_into
from dtransx.store.checkpoint import Checkpoint
from dtransx.store.graph import StoredGraph
from dtransx.store.run import RunFolder


@dataclass(frozen=True)
class Origin:
    """The run that ``training.start_from`` names."""

    graph: StoredGraph
    checkpoint: Checkpoint

    @classmethod
    def open(cls, path: str, recipe: Recipe) -> "Origin":
        run = RunFolder.at(path)
        try:
            manifest = run.trained()
        except InputError as error:
            raise InputError(f"training.start_from: {error}") from None
        origin = cls(run.graph(manifest), run.checkpoint(manifest.result))
        theirs = origin.checkpoint.parameters()
        for row in recipe.built.rows.values():
            for column in row.parameters():
                shape = theirs[column.name].shape[1:] if column.name in theirs else column.shape
                if shape != column.shape:
                    raise InputError(
                        f"training.start_from: {column.name} in {path} have shape {shape}, and "
                        f"this run needs {column.shape}; model.dim must be the same"
                    )
        return origin


def start_rows(
    recipe: Recipe,
    graph: StoredGraph,
    seed: int,
    origin: Origin | None,
    kind: str,
    grid: Grid,
    block: int,
) -> np.ndarray:
    built = recipe.built
    row, rng = built.rows[kind], np.random.default_rng(stream(seed, "start", kind, block))
    with pointing_into(*built.sources):
        rows = row.start(rng, grid.size(block))
        built.restore[kind](rows, np.arange(len(rows)))
    if origin:
        ours, theirs = (
            g.entities if kind == "entity" else g.relations for g in (graph, origin.graph)
        )
        ids = theirs.find(ours[grid.span(block)])
        found, tables = np.flatnonzero(ids >= 0), origin.checkpoint.parameters(kind)
        for column in row.parameters():
            if column.name in tables and len(found):
                values = tables[column.name][ids[found]]
                rows[found, column.start : column.stop] = values.reshape(len(found), -1)
    return rows
