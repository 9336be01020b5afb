"""A map of some entities: their vectors' two principal components, coloured by role."""

from typing import Any

import numpy as np

from dtransx.kernels.model import TAIL
from dtransx.monitor.labels import captions_of, display_names
from dtransx.monitor.report.baseline import count_roles
from dtransx.scoring.known import known_triples
from dtransx.scoring.loaded import LoadedRun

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
    """Each colour goes to the role that most uncoloured entities hold, which tends to be a type."""
    colours, chosen = np.full(count, -1), np.empty(0, np.int64)
    roles, entities = keys >> 32, keys & 0xFFFFFFFF
    while len(roles) and len(chosen) < _COLOURS:
        distinct, holders = np.unique(roles, return_counts=True)
        chosen = np.append(chosen, distinct[holders.argmax()])
        colours[entities[roles == chosen[-1]]] = len(chosen) - 1
        roles, entities = roles[colours[entities] < 0], entities[colours[entities] < 0]
    return colours, chosen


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
    colours, roles = _colour(keys, count)
    names = display_names(graph.entities, np.arange(count), _TITLE_LETTERS)
    captioned = _captioned(places, np.bincount(keys & 0xFFFFFFFF, counts, count))
    captions = captions_of(graph.entities, captioned, _CAPTION_LETTERS)
    return {
        "variance": variance,
        "dots": list(zip(places.tolist(), colours.tolist(), names, strict=True)),
        "captions": list(zip(places[captioned].tolist(), captions, strict=True)),
        "roles": [
            f"{'tail' if role & 1 == TAIL else 'head'} of {name}"
            for role, name in zip(roles, display_names(graph.relations, roles >> 1), strict=True)
        ],
        "has_others": bool((colours < 0).any()),
    }
