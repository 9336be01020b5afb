"""Training a network and its rows, a step at a time, on the device where the rows are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dtransx.errors import OutOfMemoryError, RunError
from dtransx.grid import DENSE, PARTITIONED, REPLICATED
from dtransx.kernels.rows import Row
from dtransx.kernels.training import Rows
from dtransx.neural.edges import EncoderGraph
from dtransx.neural.network import Network
from dtransx.neural.optimizers import OPTIMIZERS
from dtransx.neural.runtime import RandomFrom, using_threads
from dtransx.neural.step import Batch, Objective, Step

_FEWEST_FOR_STATISTICS = 8  # queries; a smaller batch is normalised by the running statistics


class StepInputs(NamedTuple):
    """What one step learns from. The network has the relations' rate."""

    batches: Sequence[Batch]
    entity_rate: float
    relation_rate: float


def _shared_with(array: Any) -> Tensor:
    """The same memory, of NumPy's or CuPy's array."""
    if not (isinstance(array, np.ndarray) or torch.cuda.is_available()):
        raise RunError(
            f"PyTorch {torch.__version__} finds no GPU; install a build of it for CUDA, or set "
            "groups.N.device to cpu"
        )
    return torch.from_dlpack(array)


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise OutOfMemoryError.of_gpu(error, "a lower training.batch_size") from None


class _Table:
    """Rows with their optimizer's state. A relation's two directions are rows of their own."""

    def __init__(self, layout: Row, rows: Rows) -> None:
        self.width, self.values = layout.width, _shared_with(rows.values).view(-1, layout.span)
        self.boosts = _shared_with(rows.boosts).repeat_interleave(layout.directions)
        self.has_frozen = not self.boosts.all()


class _Copy:
    """Some rows of a table, taken out for one step."""

    def __init__(self, table: _Table, ids: np.ndarray) -> None:
        self._table, self._ids = table, torch.as_tensor(ids, dtype=int, device=table.values.device)
        self.rows, self.boosts = table.values.index_select(0, self._ids), table.boosts[self._ids]
        self.parameters = self.rows[:, : table.width].detach().requires_grad_()

    def put_back(self) -> None:
        free = self.boosts > 0 if self._table.has_frozen else slice(None)
        self._table.values.index_copy_(0, self._ids[free], self.rows[free])


class Learner:
    """It changes ``parameters`` in place."""

    def __init__(
        self, objective: Objective, layouts: Mapping[str, Row], parameters: Mapping[str, Rows]
    ) -> None:
        self._objective, self._optimizer = objective, OPTIMIZERS[objective.names["optimizer"]]
        self._tables = {kind: _Table(layouts[kind], rows) for kind, rows in parameters.items()}

    def learn(
        self, steps: Iterable[StepInputs], graph: EncoderGraph | None, threads: int, seed: int
    ) -> float:
        """Take the steps, and return the summed loss. An encoder reads ``graph``."""
        rng, table = np.random.default_rng(seed), self._tables.get(DENSE)
        make = self._objective.model.network
        with using_threads(threads), torch.enable_grad(), _enough_memory():
            # A copy, since the bits of a product depend on how its operands are aligned.
            dense = table.values.clone() if table else self._tables[PARTITIONED].values[:1, :0]
            network = Network(make, dense[0, : table.width if table else 0])
            learns, total = not (table and table.has_frozen), dense.new_zeros((), dtype=float)
            for inputs in steps:
                step = Step(inputs.batches, graph, rng)
                network.module.train(learns and step.queries >= _FEWEST_FOR_STATISTICS)
                total += self._step_rows(step, network, inputs, rng)
                if table and learns:
                    network.flush()
                    self._move(dense, network.gradient[None], inputs.relation_rate)
                network.gradient.zero_()
            if table and learns:
                table.values.copy_(dense)
        return float(total)

    def _step_rows(
        self, step: Step, network: Network, inputs: StepInputs, rng: np.random.Generator
    ) -> Tensor:
        """Move the entities and the relations, and leave the network's gradient."""
        entities = _Copy(self._tables[PARTITIONED], step.entities)
        relations = _Copy(self._tables[REPLICATED], step.relations)
        with RandomFrom(rng):
            rows = entities.parameters, relations.parameters
            loss = step.loss(self._objective, network.module, *rows)
        loss.backward()
        for copy, rate in ((entities, inputs.entity_rate), (relations, inputs.relation_rate)):
            if copy.parameters.grad is not None:
                self._move(copy.rows, copy.parameters.grad, rate * copy.boosts[:, None])
                copy.put_back()
        return loss.detach()

    def _move(self, rows: Tensor, gradient: Tensor, rates: Tensor | float) -> None:
        values, state = rows.tensor_split([gradient.shape[1]], dim=1)
        constants = [float(each) for each in self._objective.hyper.optimizer]
        values -= self._optimizer(gradient, state, constants).mul_(rates)
