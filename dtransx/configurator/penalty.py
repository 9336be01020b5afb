"""The regularizer's default weight, suited to the graph. Trials, if any, start from it."""

from dtransx.configurator.memory import Sizes
from dtransx.kernels.model import Model
from dtransx.neural.model import NeuralModel

_SPARSE = 5  # triples for each entity; with fewer, a model overfits sooner
_DENSE = 1 / 40  # triples for each pair of entities


def suited_weight(weight: float, model: Model, sizes: Sizes) -> float:
    is_sparse = sizes.triples < _SPARSE * sizes.entities
    if isinstance(model, NeuralModel):
        is_dense = sizes.triples >= _DENSE * sizes.entities**2
        # On such graphs a penalty costs more than overfitting does, and a network has no trials.
        if is_dense or (is_sparse and not model.encoder):
            return weight / 20
    return 2 * weight if is_sparse else weight
