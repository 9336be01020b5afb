"""A map of some entities: their vectors' two principal components, coloured by type or role."""

from typing import Any

import numpy as np

from dtransx.kernels.model import TAIL
from dtransx.monitor.labels import captions_of, display_names, shorten
from dtransx.monitor.report.baseline import count_roles
from dtransx.scoring.known import known_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.store.graph import StoredGraph
from dtransx.store.types import UNTYPED

_ENTITIES, _COLOURS, _CAPTIONS = 1000, 8, 40
_MARGIN, _APART = 3, (9, 5)  # percent of the map's width and height
_CAPTION_LETTERS, _TITLE_LETTERS = 22, 80


def project(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    """Two coordinates for each row, and the share of the variance that they keep."""
    centred = vectors.reshape(len(vectors), -1).astype(float)
    centred -= centred.mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    points = np.zeros((len(centred), 2))
    points[:, : len(sizes)] = (left * sizes)[:, :2]
    return points, float((points**2).sum() / max((sizes**2).sum(), 1e-300))


def _colour(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each colour goes to the class that most uncoloured entities are in.

    ``keys`` are ``class << 32 | entity``.
    """
    colours, chosen = np.full(count, -1), np.empty(0, np.int64)
    classes, entities = keys >> 32, keys & 0xFFFFFFFF
    while len(classes) and len(chosen) < _COLOURS:
        distinct, sizes = np.unique(classes, return_counts=True)
        chosen = np.append(chosen, distinct[sizes.argmax()])
        colours[entities[classes == chosen[-1]]] = len(chosen) - 1
        classes, entities = classes[colours[entities] < 0], entities[colours[entities] < 0]
    return colours, chosen


def _by_type(graph: StoredGraph, count: int) -> tuple[np.ndarray, list[str]]:
    sets, names = graph.types.sets, graph.type_summary["names"]
    entities, types = sets.expand(sets.of_entity[:count])
    colours, chosen = _colour((types.astype(np.int64) << 32 | entities)[types != UNTYPED], count)
    return colours, shorten([names[each] for each in chosen], _TITLE_LETTERS)


def _by_role(graph: StoredGraph, count: int, keys: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A role that many entities hold tends to be a type."""
    colours, roles = _colour(keys, count)
    return colours, [
        f"{'tail' if role & 1 == TAIL else 'head'} of {name}"
        for role, name in zip(roles, display_names(graph.relations, roles >> 1), strict=True)
    ]


def _captioned(places: np.ndarray, degrees: np.ndarray) -> list[int]:
    """The best connected entities that lie apart. The page shows those whose captions have room."""
    chosen: list[int] = []
    is_free = np.ones(len(places), bool)
    while is_free.any() and len(chosen) < _CAPTIONS:
        chosen.append(int(np.where(is_free, degrees, -1).argmax()))
        is_free &= (abs(places - places[chosen[-1]]) > _APART).any(axis=1)
    return chosen


def entity_map(loaded: LoadedRun) -> dict[str, Any]:
    # Ids follow a hash, so the first are a fair sample, and they lie in the first blocks.
    graph = loaded.graph
    count = min(len(graph.entities), _ENTITIES)
    points, variance = project(loaded.vectors("entity")[:count])
    shares = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-30)
    places = (_MARGIN + shares * (100 - 2 * _MARGIN)).round(1)

    keys, counts = count_roles(known_triples(graph, "train"), lambda _, entities: entities < count)
    colours, legend = _by_type(graph, count) if graph.has_types else _by_role(graph, count, keys)
    names = display_names(graph.entities, np.arange(count), _TITLE_LETTERS)
    captioned = _captioned(places, np.bincount(keys & 0xFFFFFFFF, counts, count))
    captions = captions_of(graph.entities, captioned, _CAPTION_LETTERS)
    return {
        "variance": variance,
        "dots": list(zip(places.tolist(), colours.tolist(), names, strict=True)),
        "captions": list(zip(places[captioned].tolist(), captions, strict=True)),
        "legend": legend,
        "has_others": bool((colours < 0).any()),
    }
