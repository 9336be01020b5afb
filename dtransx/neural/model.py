"""What a neural model declares: its tables of rows, and a ``torch.nn.Module`` that reads them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from inspect import signature
from typing import Any

from dtransx.errors import InputError
from dtransx.grid import DENSE, PARTITIONED, REPLICATED
from dtransx.kernels.distances import DOT, Metric
from dtransx.kernels.model import Model, Table

FEATURES = "features"  # the table of what an encoder starts from
NETWORK = "network_"  # how the names of dense tables start
INSTALL_PYTORCH = 'install it with pip install "dtransx[neural]"'


def _by_the_network(*_: Any) -> None:
    raise NotImplementedError("a neural model's queries come from its network")


def accepts(function: Any, *arguments: object) -> bool:
    """Whether it can be called with so many arguments."""
    try:
        signature(function).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class Encoder:
    """For a network that computes the entities' vectors from their neighbourhoods, by

        encode(layer, vectors, edges, *relations)

    The first layer's ``vectors`` are the table ``features``, trained in the entities' place.
    ``edges`` is an ``Edges`` (edges.py), and each of the ``relations`` is a whole table.
    A layer returns a vector for each of ``edges.nodes``.
    """

    relations: tuple[Table, ...]
    neighbors: tuple[int, ...]  # for each layer, the edges that training samples for a node
    batches: int | None = None  # that share a neighbourhood and a step; by default, by the graph
    matrix_size: int = 0  # of one that a layer forms for each relation; for the memory plan

    def __post_init__(self) -> None:
        counts = self.neighbors if isinstance(self.neighbors, tuple | list) else ()
        if not counts or not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError("neighbors should have a count above 0 for each layer, as in (10, 5)")
        if self.batches is not None and self.batches < 1:
            raise ValueError("batches should be at least 1, or None")


@dataclass(frozen=True)
class NeuralModel(Model):
    """A score: ``network(given, *relations) @ candidate``. Heads are found by inverse relations.

    ``network()`` makes the module, whose parameters and buffers are the model's dense tables. Its
    ``forward`` takes a batch of entities' vectors, and a batch of rows of each relation table.

    A ``query`` in the lane form that equals ``forward`` lets a run be used without PyTorch.
    """

    network: Callable[[], Any]
    encoder: Encoder | None = None
    metric: Metric = field(default=DOT, init=False)
    query: Callable[..., None] = field(default=_by_the_network, kw_only=True)
    query_backward: Callable[..., None] = field(default=_by_the_network, init=False)
    project: None = field(default=None, init=False)
    project_backward: None = field(default=None, init=False)

    def __post_init__(self) -> None:
        is_module = hasattr(self.network, "forward") and not isinstance(self.network, type)
        if is_module or not accepts(self.network):
            raise ValueError("network should make the module, as lambda: MyModule(dim) does")
        features, relations = self._trained_rows
        tables = (self.entities, features, *relations)
        if len(self.entities.shape) > 1 or any(table.constraint for table in tables):
            raise ValueError("a neural model's entities are vectors, and no table has a constraint")
        if any(table.name.startswith((NETWORK, f"{DENSE}_")) for table in tables):
            raise ValueError(f"names that start with {NETWORK} or {DENSE}_ are the network's")
        others = (features,) if self.encoder else ()
        # A plain model of the same tables checks their names, and needs no PyTorch for that.
        Model(self.entities, (*relations, *others), DOT, self.query, self.query_backward)

    @property
    def _trained_rows(self) -> tuple[Table, tuple[Table, ...]]:
        if self.encoder:
            features = replace(self.entities, name=FEATURES)
            return features, (*self.relations, *self.encoder.relations)
        return self.entities, tuple(self.relations)

    @cached_property
    def parameters(self) -> dict[str, tuple[Table, ...]]:
        """Only this needs PyTorch."""
        if not find_spec("torch"):
            raise InputError(f"model.name: this model runs on PyTorch; {INSTALL_PYTORCH}")
        from dtransx.neural.network import dense_tables

        entities, relations = self._trained_rows
        dense = dense_tables(self.network)
        return {PARTITIONED: (entities,), REPLICATED: relations} | ({DENSE: dense} if dense else {})

    @property
    def scores_by_network(self) -> bool:
        return self.query is _by_the_network

    @property
    def decoder(self) -> Model:
        """The part that compiled code scores with."""
        return Model(self.entities, self.relations, DOT, self.query, self.query_backward)
