"""TuckER (Balažević et al. 2019).  score = core x h x r x t, over the core's three axes"""

import torch
from torch import nn

from dtransx.custom import NeuralModel, Table, normal

RECIPES = {"softmax": {"model": {"dim": 100}}}


class TuckER(nn.Module):
    def __init__(self, dim, relation_dim, dropout):
        super().__init__()
        self.core = nn.Parameter(torch.empty(relation_dim, dim, dim).uniform_(-1, 1))
        self.entity_norm, self.query_norm = nn.BatchNorm1d(dim), nn.BatchNorm1d(dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, entity, relation):
        entity = self.dropout(self.entity_norm(entity))
        pairs = relation[:, :, None] * entity[:, None, :]
        return self.dropout(self.query_norm(torch.tensordot(pairs, self.core)))


def model(dim: int, relation_dim: int = 30, dropout: float = 0.3):
    entities = Table("entities", (dim,), normal(0.05))
    relations = Table("relations", (relation_dim,), normal(0.05))
    return NeuralModel(entities, (relations,), lambda: TuckER(dim, relation_dim, dropout))
