"""R-GCN's layers. ``models/rgcn.py`` declares the model."""

import torch
from torch import Tensor, nn

from dtransx.neural.edges import Edges

_LARGEST_TILE = 64  # rows


def convolve(vectors: Tensor, edges: Edges, blocks: Tensor) -> Tensor:
    """For each node, the mean over its edges of the source's vector times the relation's matrix.

    ``blocks`` has each matrix's diagonal blocks. A node's sources under one relation are summed
    before they are multiplied. The sums are laid out in tiles, each of one relation and padded
    with zeros, so that a single batched product serves all relations.
    """
    nodes, (relations, count, size, _) = len(edges.nodes), blocks.shape
    out = vectors.new_zeros(nodes, count * size)
    if not len(edges.source):
        return out
    keys, order = (edges.relation * nodes + edges.target).sort(stable=True)
    pairs, sizes = keys.unique_consecutive(return_counts=True)
    relation, target = pairs // nodes, pairs % nodes

    height = min(len(pairs) // (2 * relations) + 1, _LARGEST_TILE)
    rows = relation.bincount(minlength=relations)
    padding = -rows % height
    places = torch.arange(len(pairs), device=out.device) + (padding.cumsum(0) - padding)[relation]
    tiles = torch.repeat_interleave((rows + padding) // height)  # the relation of each
    sizes, target = (
        each.new_zeros(len(tiles) * height).index_copy_(0, places, each) for each in (sizes, target)
    )

    sums = nn.functional.embedding_bag(
        edges.source[order], vectors, sizes.cumsum(0) - sizes, mode="sum"
    )
    messages = torch.einsum(
        "thbi,tbio->thbo", sums.view(-1, height, count, size), blocks.index_select(0, tiles)
    )
    degrees = edges.target.bincount(minlength=nodes).clamp_(min=1)
    return out.index_add_(0, target, messages.reshape(len(target), -1)) / degrees[:, None]


class RGCN(nn.Module):
    """With ``bases``, a relation's weights are its coefficients of those; else they are blocks."""

    def __init__(self, dim: int, layers: int, bases: int | None, dropout: float) -> None:
        super().__init__()
        # A node's own vector starts by passing unchanged, so the model starts as DistMult does.
        self.loops = nn.Parameter(torch.eye(dim).repeat(layers, 1, 1))
        self.bases = (
            nn.Parameter(torch.randn(layers, bases, dim, dim) / dim**0.5) if bases else None
        )
        self.dropout = nn.Dropout(dropout)

    def encode(self, layer: int, vectors: Tensor, edges: Edges, weights: Tensor) -> Tensor:
        blocks = weights[:, layer]
        if self.bases is not None:
            blocks = torch.einsum("rb,bio->rio", blocks, self.bases[layer])[:, None]
        own = self.dropout(vectors.index_select(0, edges.nodes) @ self.loops[layer])
        out = own + convolve(vectors, edges, blocks)
        return out.relu() if layer < len(self.loops) - 1 else out

    def forward(self, entity: Tensor, relation: Tensor) -> Tensor:
        return entity * relation
