"""Comparing a piece's gradients with finite differences. It runs uncompiled, in float64."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from dtransx.errors import InputError
from dtransx.kernels.model import HEAD, TAIL, Model
from dtransx.kernels.pieces import Loss, Optimizer, Regularizer
from dtransx.neural.model import NeuralModel

# A short step avoids kinks, and a long one the rounding where a piece falls back to float32.
_STEPS, _TOLERANCE, _DIRECTIONS = (1e-6, 1e-4, 1e-3, 1e-2), 1e-3, 3
_NEGATIVES, _SIZE = 7, 12

Arrays = Mapping[str, np.ndarray]


class GradientError(InputError):
    """A backward pass that is not the derivative of its forward pass."""


def _compare(
    name: str, value: Callable[..., float], at: Arrays, found: Arrays, rng: np.random.Generator
) -> None:
    for key, gradient in found.items():
        for direction in rng.standard_normal((_DIRECTIONS, *gradient.shape)):
            got, estimates = float(np.sum(gradient * direction)), []
            for step in _STEPS:
                up, down = (value(**{**at, key: at[key] + s * direction}) for s in (step, -step))
                estimates.append((up - down) / (2 * step))
            wanted = min(estimates, key=lambda estimate: abs(estimate - got))
            if not abs(got - wanted) <= _TOLERANCE * (np.linalg.norm(gradient) + 0.01):
                raise GradientError(
                    f"{name} gives a wrong gradient for {key}: along a random direction it says "
                    f"{got:.6g}, and finite differences say {wanted:.6g}"
                )


def _added(backward: Callable[..., object], at: Arrays, rng: np.random.Generator) -> Arrays:
    """What a backward pass adds to buffers that already hold something."""
    before = {key: rng.standard_normal(len(values)) for key, values in at.items()}
    after = {key: values.copy() for key, values in before.items()}
    backward(*after.values())
    return {key: after[key] - before[key] for key in at}


def _check_pass(name: str, model: Model, extra: tuple[int, ...], rng: np.random.Generator) -> None:
    forward, backward, dim = getattr(model, name), getattr(model, f"{name}_backward"), model.dim
    width = sum(table.size for table in model.relations)
    at = {"entity": rng.standard_normal(dim), "relation": rng.standard_normal(width)}
    slope = rng.standard_normal(dim)

    def value(entity: np.ndarray, relation: np.ndarray) -> float:
        out = np.full(dim, np.nan)  # it must all be written
        forward(entity, relation, *extra, out, dim)
        return float(slope @ out)

    found = _added(lambda *sums: backward(*at.values(), *extra, slope, *sums, dim), at, rng)
    _compare(f"{name}_backward", value, at, found, rng)


def _check_model(model: Model, rng: np.random.Generator) -> None:
    for side in (TAIL, HEAD):
        _check_pass("query", model, (side,), rng)
    if model.project:
        _check_pass("project", model, (), rng)
    for table in (model.entities, *model.relations):
        if table.constraint:
            table.constraint(rng.standard_normal(table.shape[-1]), table.shape[-1])
    dim, metric = model.dim, model.metric
    at = {"query": rng.standard_normal(dim), "entity": rng.standard_normal(dim)}
    score = metric.score(*at.values(), dim)
    found = _added(lambda *sums: metric.backward(*at.values(), score, 1.0, *sums, dim), at, rng)
    _compare("the metric", partial(metric.score, dim=dim), at, found, rng)


def _check_loss(loss: Loss, rng: np.random.Generator) -> None:
    weights = np.append(rng.dirichlet(np.ones(_NEGATIVES - 1)), 0)

    def evaluate(positive: np.ndarray, scores: np.ndarray) -> tuple[float, Arrays]:
        slopes = np.full(_NEGATIVES, np.nan)
        value, slope = loss.evaluate(
            positive[0], scores, weights, slopes, _NEGATIVES, 50.0, loss.constants
        )
        return float(value), {"positive": np.array([slope]), "scores": slopes}

    for spread in (1, 5):
        at = {"positive": rng.normal(0, spread, 1), "scores": rng.normal(0, spread, _NEGATIVES)}
        _compare("the loss", lambda **moved: evaluate(**moved)[0], at, evaluate(**at)[1], rng)


def _check_penalty(penalize: Callable[..., float], parts: int, rng: np.random.Generator) -> None:
    at = {"vector": rng.standard_normal(_SIZE)}
    found = _added(lambda sums: penalize(at["vector"], _SIZE, parts, sums, 0.5), at, rng)

    def value(vector: np.ndarray) -> float:
        return penalize(vector, _SIZE, parts, np.zeros(_SIZE), 0.5)

    _compare("the regularizer", value, at, found, rng)


def _check_optimizer(optimizer: Optimizer, rng: np.random.Generator) -> None:
    row, gradient = np.zeros(_SIZE), rng.standard_normal(_SIZE)
    moments = np.append(np.zeros(_SIZE * len(optimizer.moments)), [1.0] * optimizer.counts_steps)
    optimizer.step(row, gradient.copy(), moments, 0.1, _SIZE, optimizer.constants)
    if not row @ gradient < 0:
        raise GradientError("the optimizer's first step does not move against the gradient")


def check_gradients(piece: Model | Loss | Optimizer | Regularizer) -> None:
    """Raise ``GradientError`` unless the piece's gradients agree with finite differences.

    An optimizer has none, and must take its first step downhill. PyTorch finds a network's,
    so that is only tried on a few rows.
    """
    rng = np.random.default_rng(0)
    if isinstance(piece, NeuralModel):
        from dtransx.neural.checks import check_network

        check_network(piece, rng)
    elif isinstance(piece, Model):
        _check_model(piece, rng)
    elif isinstance(piece, Loss):
        _check_loss(piece, rng)
    elif isinstance(piece, Optimizer):
        _check_optimizer(piece, rng)
    elif isinstance(piece, Regularizer):
        for parts in (1, 2, 4) if piece.penalize else ():
            _check_penalty(piece.penalize, parts, rng)  # type: ignore[arg-type]
    else:
        raise InputError(f"expected a Model, Loss, Optimizer or Regularizer, not {piece!r}")
