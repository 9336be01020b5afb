"""The entities whose vectors are nearest to some entities', or to given vectors."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.spatial.distance import cdist

from dtransx.errors import InputError
from dtransx.kernels.distances import L2
from dtransx.kernels.scoring import Estimates, Scorer, lengths
from dtransx.scoring.candidates import Candidates
from dtransx.scoring.known import KnownAnswers
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import has_label, ids_of, is_list, labelled
from dtransx.scoring.scan import Queries, Span, Tile, scan
from dtransx.scoring.top_k import NOBODY, TopKSelector, checked_k, queries_at_once
from dtransx.store.labels import Labels

_IN_SCIPY = {"cosine": "cosine", "l1": "cityblock", "l2": "euclidean"}
_LARGEST = 1e15  # sums of the squares of such numbers are still finite in float32


def similarity_metric(loaded: LoadedRun) -> str:
    """How to compare two entities. A bare dot product would favour long vectors."""
    metric = loaded.stored_embedding.scorer.model.metric
    if not metric.is_distance:
        return "cosine"
    return "l1" if metric.name == "l1" else "l2"


@cache
def _estimator(scorer: Scorer, metric: str) -> Scorer:
    """The model's own scorer, unless its distance is not the one that compares entities."""
    if metric in ("cosine", scorer.model.metric.name):
        return scorer
    return Scorer("similar", replace(scorer.model, metric=L2), False)


class NearestSelector(TopKSelector):
    """Shortlists as for a prediction, and lets SciPy's distances decide."""

    def __init__(self, scorer: Scorer, metric: str, k: int, barred: np.ndarray) -> None:
        super().__init__(_estimator(scorer, metric), k, barred)
        self._metric = metric

    def estimate(self, tile: Tile) -> Estimates:
        if self._metric != "cosine":
            return super().estimate(tile)
        own, others = lengths(tile.queries), tile.points.lengths
        units = (tile.queries / np.where(own > 0, own, 1)[:, None]).astype(np.float32)
        # Products with a very short vector underflow. NaN leaves it to the exact score.
        divisors = np.where(others > 1 / _LARGEST, others, np.nan).astype(np.float32)
        errors = self._scorer.errors(np.ones(len(units)), np.ones(1))
        return Estimates(units @ tile.points.vectors.T / divisors, errors)

    def exact(self, tile: Tile, pairs: np.ndarray) -> np.ndarray:
        bounds = pairs[:, 0].searchsorted(np.arange(len(tile.queries) + 1))
        distances = np.empty(len(pairs))
        for row in np.flatnonzero(np.diff(bounds)):
            own = slice(bounds[row], bounds[row + 1])
            points = tile.points.vectors[pairs[own, 1]]
            distances[own] = cdist(tile.queries[row, None], points, _IN_SCIPY[self._metric])[0]
        # A vector of zeros has no direction, so its cosine counts as 0.
        scores = np.nan_to_num(1 - distances) if self._metric == "cosine" else -distances
        return scores.astype(np.float32)


class _Asked(NamedTuple):
    """Entities' ids, or else vectors, whose ids are all ``NOBODY``."""

    ids: np.ndarray
    vectors: np.ndarray | None
    is_one: bool


def _are_numbers(values: Any) -> bool:
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values.dtype.kind in "iuf"
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _vectors(rows: Any, width: int, metric: str) -> np.ndarray:
    for row in rows:
        if not (is_list(row) and np.ndim(np.asarray(row, object)) == 1 and _are_numbers(row)):
            raise InputError("similar takes labels, or vectors of numbers, and not a mixture")
        if len(row) != width:
            raise InputError(f"a vector of this model has {width} numbers, not {len(row)}")
    vectors = np.array(rows).reshape(len(rows), width)
    if not ((vectors > -np.float64(_LARGEST)) & (vectors < np.float64(_LARGEST))).all():
        raise InputError(f"a vector's numbers should be finite, and below {_LARGEST:g} in size")
    vectors = vectors.astype(np.float32, order="C")
    if metric == "cosine" and not vectors.any(axis=1).all():
        raise InputError("this model compares directions, and a vector of zeros has none")
    return vectors


def _read(wanted: Any, labels: Labels, width: int, metric: str) -> _Asked:
    """Rows are vectors, and so is a list of numbers, unless they are integers or all labels."""
    if not is_list(wanted) or (isinstance(wanted, np.ndarray) and not wanted.ndim):
        label = wanted[()] if isinstance(wanted, np.ndarray) else wanted
        return _Asked(ids_of(labels, [label], "entity"), None, True)
    if getattr(wanted, "ndim", 1) > 1:  # iterating over a dataframe gives its columns' names
        wanted = np.asarray(wanted)
    values = wanted if isinstance(wanted, np.ndarray) else list(wanted)
    if not (len(values) and _are_numbers(values) and np.ndim(values) == 1):
        if any(map(is_list, values)):
            return _Asked(np.full(len(values), NOBODY), _vectors(values, width, metric), False)
        return _Asked(ids_of(labels, list(values), "entity"), None, False)

    are_whole = all(isinstance(value, Integral) for value in values)
    if are_whole:
        hint = "integers are labels, and a vector needs floats: " if len(values) == width else ""
        return _Asked(ids_of(labels, list(values), "entity", hint), None, False)
    if not all(has_label(labels, value) for value in values):
        return _Asked(np.array([NOBODY]), _vectors([values], width, metric), True)
    if len(values) == width:
        raise InputError(
            "these numbers could be labels or a vector; pass labels as text, or a vector as "
            "the only row of a list"
        )
    return _Asked(ids_of(labels, list(values), "entity"), None, False)


def similar(loaded: LoadedRun, wanted: Any, k: int, candidates: Iterable[Any] | None) -> pa.Table:
    """For a label or a vector; or for several, and then with a ``query`` column."""
    labels, metric = loaded.graph.entities, similarity_metric(loaded)
    k, allowed = min(checked_k(k), len(labels)), Candidates(loaded.graph, candidates)
    if isinstance(candidates, str):
        raise InputError(
            f"candidates: {candidates!r} needs a relation, so similar takes only a list"
        )
    asked = _read(wanted, labels, loaded.stored_embedding.scorer.model.dim, metric)
    embedding, step, tables = loaded.embedding, queries_at_once(k), []
    for start in range(0, max(len(asked.ids), 1), step):
        some = slice(start, start + step)
        own = asked.ids[some]
        vectors = embedding.entities[own] if asked.vectors is None else asked.vectors[some]
        selector = NearestSelector(embedding.scorer, metric, k, own)
        everything = Span(range(len(labels)), KnownAnswers.none(len(own)), allowed.fixed)
        scan(embedding, Queries(vectors), [everything], selector)

        rows, places = np.nonzero(selector.top.ids >= 0)
        columns = {"score": selector.top.scores[rows, places], "rank": places + 1}
        if not asked.is_one:
            columns["query"] = start + rows
        tables.append(labelled({"entity": (labels, selector.top.ids[rows, places])}, **columns))
    return pa.concat_tables(tables)
