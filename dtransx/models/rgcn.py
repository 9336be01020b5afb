"""R-GCN (Schlichtkrull et al. 2018): DistMult, on vectors that graph convolutions compute.

A layer gives  e' = f(e W_0 + mean over the entity's edges of (neighbour W_relation)),  where f is
ReLU in all layers but the last. A relation's matrices are block-diagonal, or mix a few bases.
"""

from typing import Annotated, Any

from pydantic import Field

from dtransx.config.section import Count, Decay
from dtransx.errors import InputError
from dtransx.kernels.model import Table, normal
from dtransx.models import distmult
from dtransx.neural.model import Encoder, NeuralModel

RECIPES: dict[str, Any] = {
    "softmax": {
        "model": {"dim": 100},
        "regularizer": {"name": "n3", "weight": 0.01},
        "optimizer": {"lr": 0.1, "relation_lr": 0.1},
    }
}

_BLOCK = 20  # numbers at most, unless the count of blocks is stated


def _weights(dim: int, layers: int, blocks: int | None, bases: int | None) -> Table:
    if blocks and bases:
        raise InputError("model.blocks and model.bases are two kinds of weights; state only one")
    if bases:
        return Table("coefficients", (layers, bases), normal(0.5 / bases**0.5))
    blocks = blocks or min(n for n in range(-(-dim // _BLOCK), dim + 1) if dim % n == 0)
    if dim % blocks:
        raise InputError(f"model.blocks: should divide model.dim, {dim}, and {blocks} does not")
    size = dim // blocks
    return Table("blocks", (layers, blocks, size, size), normal(0.5 / size**0.5))


def model(
    dim: int,
    layers: Annotated[Count, Field(le=16)] = 1,
    blocks: Count | None = None,
    bases: Count | None = None,
    neighbors: Count = 10,
    dropout: Decay = 0.2,
    batches: Count | None = None,
) -> NeuralModel:
    def network() -> Any:
        from dtransx.neural.rgcn import RGCN

        return RGCN(dim, layers, bases, dropout)

    entities = Table("entities", (dim,), normal(0.1))
    relations = Table("relations", (dim,), normal(0.5))
    weights = _weights(dim, layers, blocks, bases)
    matrix_size = dim * dim if bases else weights.size // layers
    encoder = Encoder((weights,), (neighbors,) * layers, batches, matrix_size)
    return NeuralModel(entities, (relations,), network, encoder, query=distmult.query)
