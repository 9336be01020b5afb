"""ConvE (Dettmers et al. 2018).  score = f(W vec(f([h; r] * filters))) . t, where f is ReLU"""

from typing import Any

from dtransx.config.section import Count, Decay
from dtransx.kernels.model import Table, normal
from dtransx.neural.model import NeuralModel

RECIPES: dict[str, Any] = {"softmax": {"regularizer": {"name": "l2", "weight": 0.5}}}


def model(
    dim: int,
    channels: Count = 8,
    input_dropout: Decay = 0.2,
    feature_dropout: Decay = 0.0,
    hidden_dropout: Decay = 0.2,
) -> NeuralModel:
    def network() -> Any:
        from dtransx.neural.conve import ConvE

        return ConvE(dim, channels, (input_dropout, feature_dropout, hidden_dropout))

    entities, relations = (Table(name, (dim,), normal(0.05)) for name in ("entities", "relations"))
    return NeuralModel(entities, (relations,), network)
