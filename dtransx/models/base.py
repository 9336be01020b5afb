"""What a model declares."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from dtransx.errors import InputError
from dtransx.lanes.form import Real, portable
from dtransx.models.metrics import Metric

# The end of the triple that a query asks for.
TAIL, HEAD = 0, 1

Start = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


@portable
def sign(side: int) -> Real:
    """1 for the tail and -1 for the head, with no branch for the CPU to mispredict."""
    return np.float32(1 - 2 * side)


def split(dim: int, parts: int) -> int:
    """The length of each of a vector's equal parts."""
    if dim % parts:
        raise InputError(f"model.dim: this model needs a multiple of {parts}, not {dim}")
    return dim // parts


def normal(deviation: float) -> Start:
    return lambda rng, shape: rng.standard_normal(shape, np.float32) * np.float32(deviation)


def uniform(bound: float) -> Start:
    return lambda rng, shape: rng.uniform(-bound, bound, shape)


@dataclass(frozen=True)
class Table:
    """One array of parameters, with a row of ``shape`` for each entity or relation.

    ``start(rng, shape)`` draws start values for many rows. ``constraint(vector, size)`` repairs
    each vector along the last axis after a step or a merge. ``parts`` tells regularizers that such
    a vector holds real (1), complex (2) or quaternion (4) numbers, one part after the other; 0
    keeps them away from this table.
    """

    name: str
    shape: tuple[int, ...]
    start: Start
    constraint: Callable[..., None] | None = None
    parts: int = 1

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Model:
    """A score: ``metric(query(project(given), relation, side), project(candidate))``.

    ``relation`` is the relation's rows of all ``relations`` tables, flat and end to end. A
    backward pass receives the gradient of its ``out`` as ``slope``, and adds to the two buffers.

        query(entity, relation, side, out, dim)
        query_backward(entity, relation, side, slope, d_entity, d_relation, dim)
        project(entity, relation, out, dim)
        project_backward(entity, relation, slope, d_entity, d_relation, dim)
    """

    entities: Table
    relations: tuple[Table, ...]
    metric: Metric
    query: Callable[..., None]
    query_backward: Callable[..., None]
    project: Callable[..., None] | None = None
    project_backward: Callable[..., None] | None = None

    @property
    def dim(self) -> int:
        return self.entities.size

    @property
    def can_share_negatives(self) -> bool:
        return self.metric.from_products and self.project is None
