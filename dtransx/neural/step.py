"""One step's loss: which rows it reads, and what it computes from them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dtransx.kernels.corruption import ANSWER, FIRST_NEGATIVE, GIVEN, RELATION, SIDE
from dtransx.kernels.training import Hyperparameters
from dtransx.neural.edges import Edges, EncoderGraph
from dtransx.neural.losses import LOSSES, PENALTIES, Negatives
from dtransx.neural.model import NeuralModel
from dtransx.neural.network import checked, relation_tables

Batch = tuple[np.ndarray, np.ndarray]  # samples (kernels/corruption.py), and their negatives


class Objective(NamedTuple):
    """What training minimises, and how."""

    model: NeuralModel
    names: Mapping[str, str]  # of the loss, the regularizer and the optimizer
    hyper: Hyperparameters


class Step:
    """Some batches, which read the rows ``entities`` and ``relations`` of the node's tables."""

    def __init__(
        self, batches: Sequence[Batch], graph: EncoderGraph | None, rng: np.random.Generator
    ) -> None:
        samples = np.concatenate([own for own, _ in batches])
        self._weights = samples[:, FIRST_NEGATIVE:].view(np.float32).prod(axis=1)  # 1 if none
        given, answers = samples[:, GIVEN], samples[:, ANSWER]
        asked = 2 * samples[:, RELATION].astype(np.int64) + samples[:, SIDE]
        self._negatives = [Negatives.of(drawn, own[:, ANSWER]) for own, drawn in batches]
        self._scored = [given, answers, *(each.ids for each in self._negatives)]
        self.entities, self._places = np.unique(np.concatenate(self._scored), return_inverse=True)
        # The network forms a query once, however many of its answers there are.
        keys = asked << 32 | given
        _, self._firsts, self._query_of = np.unique(keys, return_index=True, return_inverse=True)
        self.queries, layers = len(self._firsts), list[Edges]()
        if graph:
            targets = given, samples[:, RELATION], answers
            self.entities, layers = graph.around(self.entities, targets, rng)
        is_used = np.bincount(np.concatenate([asked, *(each.relation for each in layers)])) > 0
        self.relations, places = np.flatnonzero(is_used), np.cumsum(is_used) - 1
        self._asked = places[asked]
        self._layers = [each._replace(relation=places[each.relation]) for each in layers]

    def loss(
        self, objective: Objective, module: nn.Module, vectors: Tensor, relation_rows: Tensor
    ) -> Tensor:
        """Summed over the queries, from the parameters of those entities and relations."""
        model, names, hyper = objective
        of_decoder, of_encoder = relation_tables(relation_rows, model)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=relation_rows.device)

        for layer, edges in enumerate(self._layers):
            vectors = module.encode(layer, vectors, Edges(*map(tensor, edges)), *of_encoder)
            checked(vectors, (len(edges.nodes), model.dim), "encode")
        scored = vectors.index_select(0, tensor(self._places))
        given, answers, *drawn = scored.split([len(ids) for ids in self._scored])
        relations = [table.index_select(0, tensor(self._asked)) for table in of_decoder]
        inputs = (rows.index_select(0, tensor(self._firsts)) for rows in (given, *relations))
        queries = checked(module(*inputs), (self.queries, model.dim), "forward")
        queries = queries.index_select(0, tensor(self._query_of))

        sizes, positive = [len(each.others) for each in self._negatives], (queries * answers).sum(1)
        loss, penalize = LOSSES[names["loss"]], PENALTIES[names["regularizer"]]
        batches = queries.split(sizes), positive.split(sizes), self._negatives, drawn
        losses = torch.cat([loss(*each, hyper) for each in zip(*batches, strict=True)])
        used = (model.entities, model.entities, *model.relations), (given, answers, *relations)
        penalties = sum(
            penalize(rows.flatten(1)) for table, rows in zip(*used, strict=True) if table.parts
        )
        return (tensor(self._weights) * (losses + float(hyper.penalty) * penalties)).sum()
