"""A trained network's two uses: forming queries, and encoding the entities for a checkpoint."""

import numpy as np
import torch

from dtransx.neural.edges import Edges, all_edges
from dtransx.neural.model import NeuralModel
from dtransx.neural.network import Network, checked, relation_tables, split
from dtransx.neural.runtime import using_threads

_QUERIES_AT_ONCE, _EDGES_AT_ONCE = 128, 1 << 16


class NetworkQueries:
    """``Scorer.queries`` by a network, whose parameters are the row ``dense``.

    The last bits of a product depend on its batch, and a query's must not. So the network runs in
    64 bits, whose differences are lost in rounding to 32.
    """

    def __init__(self, model: NeuralModel, dense: np.ndarray) -> None:
        self._model = model
        self._module = Network(model.network, torch.tensor(dense, dtype=float)).module.eval()

    def __call__(
        self, entities: np.ndarray, relations: np.ndarray, asked: np.ndarray
    ) -> np.ndarray:
        out, directions = np.empty_like(entities), relations.reshape(2 * len(relations), -1)
        with using_threads(1), torch.no_grad():
            for first in range(0, len(out), _QUERIES_AT_ONCE):
                some = slice(first, first + _QUERIES_AT_ONCE)
                given = torch.tensor(entities[some], dtype=float)
                rows = torch.tensor(directions[2 * asked[some, 0] + asked[some, 1]], dtype=float)
                queries = self._module(given, *split(rows, self._model.relations))
                out[some] = checked(queries, given.shape, "forward").numpy()
        return out


def encode_entities(
    model: NeuralModel,
    features: np.ndarray,
    relations: np.ndarray,
    dense: np.ndarray,
    triples: np.ndarray,
    threads: int,
) -> np.ndarray:
    """Every entity's vector, from all its edges. The arrays hold parameters, and no state."""
    assert model.encoder
    with using_threads(threads), torch.no_grad():
        module = Network(model.network, torch.tensor(dense)).module.eval()
        directions = torch.tensor(relations.reshape(2 * len(relations), -1))
        vectors, weights = torch.tensor(features), relation_tables(directions, model)[1]
        edges = all_edges(triples, len(features), _EDGES_AT_ONCE)
        parts = [Edges(*map(torch.as_tensor, each)) for each in edges]
        for layer in range(len(model.encoder.neighbors)):
            vectors = torch.cat([module.encode(layer, vectors, each, *weights) for each in parts])
            checked(vectors, features.shape, "encode")
    return vectors.numpy()
