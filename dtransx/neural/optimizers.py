"""The built-in optimizers on tensors, with the state and constants of ``models/optimizers``.

Each changes ``state`` in place, and returns the step for a rate of 1.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

Optimize = Callable[[Tensor, Tensor, Sequence[float]], Tensor]


def _sgd(gradient: Tensor, state: Tensor, constants: Sequence[float]) -> Tensor:
    return gradient


def _momentum(gradient: Tensor, means: Tensor, constants: Sequence[float]) -> Tensor:
    return means.lerp_(gradient, 1 - constants[0]).clone()


def _adagrad(gradient: Tensor, squares: Tensor, constants: Sequence[float]) -> Tensor:
    return gradient / squares.addcmul_(gradient, gradient).sqrt().add_(constants[0])


def _rmsprop(gradient: Tensor, squares: Tensor, constants: Sequence[float]) -> Tensor:
    alpha, eps = constants
    squares.mul_(alpha).addcmul_(gradient, gradient, value=1 - alpha)
    return gradient / squares.sqrt().add_(eps)


def _adam(gradient: Tensor, state: Tensor, constants: Sequence[float]) -> Tensor:
    beta1, beta2, eps, *_ = constants
    means, squares, steps = state.split(gradient.shape[1], dim=1)
    steps += 1
    means.lerp_(gradient, 1 - beta1)
    squares.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    sizes = (squares / (1 - beta2**steps)).sqrt_().add_(eps).mul_(1 - beta1**steps)
    return means / sizes


OPTIMIZERS: dict[str, Optimize] = {
    "sgd": _sgd,
    "momentum": _momentum,
    "adagrad": _adagrad,
    "rmsprop": _rmsprop,
    "adam": _adam,
}
