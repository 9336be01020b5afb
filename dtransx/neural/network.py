"""A module's parameters and buffers as dense tables, which lie end to end in one row."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dtransx.errors import InputError
from dtransx.grid import REPLICATED
from dtransx.kernels.model import Table
from dtransx.neural.model import NETWORK, NeuralModel
from dtransx.neural.runtime import seeded, using_threads

MakeNetwork = Callable[[], nn.Module]


def build(make: MakeNetwork, seed: int = 0) -> nn.Module:
    with seeded(seed), using_threads(1):
        network = make()
    if not isinstance(network, nn.Module):
        raise InputError(f"a model's network should be a torch.nn.Module, not {network!r}")
    return network


def dense_tensors(network: nn.Module) -> dict[str, Tensor]:
    """By the name of their table, such as ``network_conv_weight``."""
    found: dict[str, Tensor] = {}
    for path, tensor in (*network.named_parameters(), *network.named_buffers()):
        name = NETWORK + re.sub(r"\W", "_", path, flags=re.ASCII)
        if name in found or nn.parameter.is_lazy(tensor) or tensor.is_complex():
            raise InputError(
                f"the network's {path} cannot be stored as {name}: it needs a name of its own, "
                "real numbers, and a size that is known before the first call"
            )
        if tensor.numel():
            found[name] = tensor
    return found


def _start(
    make: MakeNetwork, name: str, rng: np.random.Generator, shape: Sequence[int]
) -> np.ndarray:
    """The module's own start values. All its tables get one seed, since they may be related."""
    seed = int(rng.bit_generator.seed_seq.generate_state(1)[0])  # type: ignore[attr-defined]
    return np.broadcast_to(dense_tensors(build(make, seed))[name].detach().numpy(), shape)


def dense_tables(make: MakeNetwork) -> tuple[Table, ...]:
    return tuple(
        Table(name, tuple(tensor.shape) or (1,), partial(_start, make, name), parts=0)
        for name, tensor in dense_tensors(build(make)).items()
    )


def split(rows: Tensor, tables: Sequence[Table]) -> list[Tensor]:
    """Each table's part of some rows, in its own shape."""
    parts = rows.split([table.size for table in tables], dim=1)
    return [part.unflatten(1, table.shape) for part, table in zip(parts, tables, strict=True)]


def relation_tables(rows: Tensor, model: NeuralModel) -> tuple[list[Tensor], list[Tensor]]:
    """Some relations' rows, as the tables that ``forward`` takes and those that ``encode`` does."""
    tables, count = split(rows, model.parameters[REPLICATED]), len(model.relations)
    return tables[:count], tables[count:]


class Network:
    """A module whose numbers are views of ``row``, and whose gradients are of ``gradient``."""

    def __init__(self, make: MakeNetwork, row: Tensor) -> None:
        self.module = build(make).to(row.device, row.dtype)
        self.gradient = torch.zeros_like(row)
        self._views: dict[str, Tensor] = {}
        tensors = dense_tensors(self.module)
        sizes = [tensor.numel() for tensor in tensors.values()]
        parts = zip(tensors.items(), row.split(sizes), self.gradient.split(sizes), strict=True)
        for (name, tensor), values, gradient in parts:
            self._views[name] = values = values.view(tensor.shape)
            tensor.data = values if tensor.is_floating_point() else values.round().to(tensor.dtype)
            if tensor.requires_grad:
                tensor.grad = gradient.view(tensor.shape)

    def flush(self) -> None:
        """Copy to the row what is no view of it: integers, and whatever the module has replaced."""
        tensors = dense_tensors(self.module)
        for name, values in self._views.items():
            if (tensor := tensors[name]).data_ptr() != values.data_ptr():
                values.copy_(tensor.detach())
                if tensor.is_floating_point():
                    tensor.data = values


def checked(vectors: Tensor, shape: Sequence[int], method: str) -> Tensor:
    if not (isinstance(vectors, Tensor) and vectors.shape == tuple(shape)):
        found = tuple(vectors.shape) if isinstance(vectors, Tensor) else type(vectors).__name__
        raise InputError(
            f"the network's {method} should return a vector of model.dim numbers for each row: "
            f"a tensor of shape {tuple(shape)}, not {found}"
        )
    return vectors
