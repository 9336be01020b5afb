"""A user's network on a few random rows, so that its mistakes are found before it is trained."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dtransx.errors import InputError
from dtransx.grid import DENSE, REPLICATED
from dtransx.kernels.model import TAIL
from dtransx.kernels.rows import rows_by_kind
from dtransx.neural.edges import Edges, all_edges
from dtransx.neural.model import NeuralModel, accepts
from dtransx.neural.network import Network, build, checked, dense_tensors, relation_tables
from dtransx.neural.runtime import seeded, using_threads

_ROWS = 8  # of entities, and of relations
_CHAIN = np.array([[at, at // 2, at + 1] for at in range(_ROWS - 1)])  # triples for an encoder


def check_network(model: NeuralModel, rng: np.random.Generator) -> None:
    """Raise ``InputError`` unless it can be trained, and then gives one answer to a query."""
    _check_interface(model)
    rows = rows_by_kind(model, inverse=True)
    dense = rows[DENSE].start(rng, 1)[0] if DENSE in rows else np.empty(0, np.float32)
    entities, relations = (
        torch.tensor(rng.standard_normal((_ROWS, width)))
        for width in (model.dim, rows[REPLICATED].width)
    )
    with seeded(0), using_threads(1):
        training = Network(model.network, torch.tensor(dense)).module.train()
        with torch.enable_grad():
            _check_step(model, training, entities.float(), relations.float())
        scoring = Network(model.network, torch.tensor(dense, dtype=float)).module.eval()
        with torch.no_grad():
            _check_answers(model, scoring, entities, relations)


def _require(module: nn.Module, method: str, arguments: Sequence[str]) -> None:
    is_stub = getattr(type(module), method, None) is nn.Module.forward  # which only raises
    if is_stub or not accepts(getattr(module, method, None), *arguments):
        raise InputError(f"the network needs a method {method}(self, {', '.join(arguments)})")


def _check_interface(model: NeuralModel) -> None:
    one, other = build(model.network), build(model.network)
    if set(dense_tensors(one).values()) & set(dense_tensors(other).values()):
        raise InputError(
            "a model's network should make a new module with new layers at each call, since "
            "every task trains its own"
        )
    _require(one, "forward", ["entities", *(table.name for table in model.relations)])
    if model.encoder:
        tables = (table.name for table in model.encoder.relations)
        _require(one, "encode", ["layer", "vectors", "edges", *tables])


def _inputs(
    model: NeuralModel, module: nn.Module, vectors: Tensor, relations: Tensor
) -> list[Tensor]:
    """The arguments of ``forward``, after any encoding."""
    of_decoder, of_encoder = relation_tables(relations, model)
    (edges,) = all_edges(_CHAIN, _ROWS, most=2 * len(_CHAIN))
    for layer in range(len(model.encoder.neighbors) if model.encoder else 0):
        encoded = module.encode(layer, vectors, Edges(*map(torch.tensor, edges)), *of_encoder)
        vectors = checked(encoded, vectors.shape, "encode")
    return [vectors, *of_decoder]


def _check_step(model: NeuralModel, module: nn.Module, entities: Tensor, relations: Tensor) -> None:
    def shapes() -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in dense_tensors(module).items()}

    before, rows = shapes(), (each.requires_grad_().clone() for each in (entities, relations))
    queries = checked(module(*_inputs(model, module, *rows)), entities.shape, "forward")
    try:
        queries.sum().backward()
    except RuntimeError as error:
        raise InputError(f"PyTorch cannot find the network's gradients: {error}") from error
    if changed := before.items() ^ shapes().items():
        raise InputError(
            f"the network changes the shape of {min(changed)[0]}, which could then not be stored; "
            "give each parameter and buffer its size in __init__"
        )


def _check_answers(
    model: NeuralModel, module: nn.Module, entities: Tensor, relations: Tensor
) -> None:
    inputs, again = (_inputs(model, module, entities, relations) for _ in range(2))
    queries = module(*map(torch.clone, inputs))
    if not torch.allclose(queries, module(*map(torch.clone, again)), equal_nan=True):
        raise InputError(
            "the network gives other vectors each time, even in eval mode, so its predictions "
            "would be random; use nn.Dropout, or pass training=self.training"
        )
    half = slice(_ROWS // 2)
    if not torch.allclose(
        queries[half], module(*(each[half].clone() for each in inputs)), equal_nan=True
    ):
        raise InputError(
            "the network's query depends on the others in its batch, even in eval mode, and so "
            "would its predictions; a batch norm needs track_running_stats"
        )
    if not model.scores_by_network:
        given = inputs[0].float().numpy()
        stated = np.empty_like(given)
        for entity, relation, out in zip(given, relations.float().numpy(), stated, strict=True):
            model.query(entity, relation, TAIL, out, model.dim)
        if not np.allclose(stated, queries.numpy(), rtol=1e-3, atol=1e-4):
            raise InputError("the model's query and its network's forward give different vectors")
