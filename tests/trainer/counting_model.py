"""A model with a dense table, whose NumPy bucket trainer takes steps that a test can predict."""

import numpy as np

from dtransx.grid import DENSE, PARTITIONED
from dtransx.kernels.model import Model, Table, normal
from dtransx.models import distmult


class CountingTrainer:
    """Each triple adds 0.001 to the layer, and 1 to Adagrad's sums of the layer and of its head."""

    def __init__(self, plan, bucket, parameters, threads):
        self.triples, self.layouts = bucket.triples, plan.recipe.compiled.rows
        self.entities, self.dense = parameters[PARTITIONED], parameters[DENSE]

    def train(self, rates, key):
        (row,), (boost,) = self.dense
        width, count = self.layouts[DENSE].width, len(self.triples)
        row[:width] += boost * count / 1000
        row[width:] += boost * count
        heads = self.triples[:, 0]
        np.add.at(self.entities.values[:, -1], heads, self.entities.boosts[heads] > 0)
        return float(count)


class WithLayer(Model):
    @property
    def parameters(self):
        return super().parameters | {DENSE: (Table("layer", (2, self.dim), normal(1)),)}


def model(dim):
    return WithLayer(**vars(distmult.model(dim)))
