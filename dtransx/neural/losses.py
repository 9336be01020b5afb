"""The built-in losses and regularizers on tensors. ``models/`` has their formulas."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from dtransx.kernels.training import Hyperparameters

_NEVER = -1e30  # a score; infinity would give NaN where a query has no other negative


class Negatives(NamedTuple):
    """A batch's distinct negatives. A small graph has far fewer of them than draws."""

    ids: np.ndarray
    log_draws: np.ndarray  # of each
    own: tuple[np.ndarray, np.ndarray]  # queries, and where their own answer is among the ids
    others: np.ndarray  # for each query, the draws that are not its answer

    @classmethod
    def of(cls, drawn: np.ndarray, answers: np.ndarray) -> "Negatives":
        ids, draws = np.unique(drawn, return_counts=True)
        places = np.minimum(ids.searchsorted(answers), len(ids) - 1)
        is_own = ids[places] == answers
        own = np.flatnonzero(is_own), places[is_own]
        return cls(ids, np.log(draws), own, len(drawn) - is_own * draws[places])

    def logits(self, queries: Tensor, vectors: Tensor) -> Tensor:
        """Scores whose softmax counts every draw, except those of a query's own answer."""
        logits = torch.addmm(queries.new_tensor(self.log_draws), queries, vectors.T)
        with torch.no_grad():  # these get no gradient anyway, and recording it would copy them all
            logits[self.own] = _NEVER
        return logits


# Each query's loss, from the queries, their answers' scores, and the negatives with their vectors.
Loss = Callable[[Tensor, Tensor, Negatives, Tensor, Hyperparameters], Tensor]


def _softmax(
    queries: Tensor, positive: Tensor, negatives: Negatives, vectors: Tensor, hyper: Hyperparameters
) -> Tensor:
    logits = negatives.logits(queries, vectors)
    top = logits.detach().amax(dim=1)
    rest = logits.sub_(top[:, None]).exp_().sum(dim=1).log() + top  # logsumexp, without copies
    stands_for = queries.new_tensor(hyper.entities / np.maximum(negatives.others, 1))
    return softplus(rest + stands_for.log() - positive)


def _weighing(formula: Callable[[Tensor, Tensor, Tensor, float], Tensor]) -> Loss:
    """A loss from ``formula(positive, scores, weights, margin)``."""

    def loss(
        queries: Tensor,
        positive: Tensor,
        negatives: Negatives,
        vectors: Tensor,
        hyper: Hyperparameters,
    ) -> Tensor:
        with torch.no_grad():
            weights = negatives.logits(float(hyper.sharpness) * queries, vectors).softmax(dim=1)
            weights[negatives.own] = 0
        return formula(positive, queries @ vectors.T, weights, float(hyper.loss[0]))

    return loss


def _margin(positive: Tensor, scores: Tensor, weights: Tensor, margin: float) -> Tensor:
    return (weights * (margin - positive[:, None] + scores).relu()).sum(dim=1)


def _nll(positive: Tensor, scores: Tensor, weights: Tensor, margin: float) -> Tensor:
    return softplus(-margin - positive) + (weights * softplus(margin + scores)).sum(dim=1)


def _mse(positive: Tensor, scores: Tensor, weights: Tensor, margin: float) -> Tensor:
    return (margin + positive - 1).square() + (weights * (margin + scores).square()).sum(dim=1)


LOSSES: dict[str, Loss] = {
    "softmax": _softmax,
    "margin": _weighing(_margin),
    "nll": _weighing(_nll),
    "mse": _weighing(_mse),
}
PENALTIES: dict[str, Callable[[Tensor], Tensor | float]] = {  # of each row
    "none": lambda rows: 0.0,
    "l2": lambda rows: rows.square().sum(dim=1),
    "n3": lambda rows: rows.abs().pow(3).sum(dim=1),
}
