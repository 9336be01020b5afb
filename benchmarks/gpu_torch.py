"""Two training steps in plain PyTorch, for ``gpu.py``. Each takes a batch of triples."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Embedding, functional


def _table(rows: int, dim: int, deviation: float, device: str) -> Embedding:
    table = Embedding(rows, dim, sparse=True, device=device)
    torch.nn.init.normal_(table.weight, std=deviation)
    return table


def transe(shape: tuple[int, int], dim: int, margin: float, device: str) -> Callable[..., None]:
    """L1, the margin loss, one negative, SGD and the unit ball. No negative is rejected."""
    entities, relations = (_table(rows, dim, 1 / dim, device) for rows in shape)
    optimizer = torch.optim.SGD([entities.weight, relations.weight], lr=0.001)

    def step(triples: Tensor) -> None:
        head, relation, tail = triples.T
        for_head = torch.rand(len(triples), device=device) < 0.5
        given, answer = torch.where(for_head, tail, head), torch.where(for_head, head, tail)
        rows = torch.stack([given, answer, torch.randint_like(head, shape[0])])
        vectors = entities(rows)
        query = vectors[0] + (1 - 2.0 * for_head)[:, None] * relations(relation)
        true, false = (query - vectors[1:]).abs().sum(-1)
        optimizer.zero_grad()
        functional.relu(margin + true - false).sum().backward()
        optimizer.step()
        with torch.no_grad():
            for table, moved in ((entities.weight, rows.ravel()), (relations.weight, relation)):
                table[moved] = table[moved].renorm(2, 0, 1)

    return step


def complex_softmax(
    shape: tuple[int, int], dim: int, negatives: int, device: str
) -> Callable[..., None]:
    """Both sides through inverse relations, shared negatives, N3 and Adagrad."""
    entities, relations = (_table(rows, dim, 1e-3, device) for rows in (shape[0], 2 * shape[1]))
    optimizer = torch.optim.Adagrad([entities.weight, relations.weight], lr=0.3)
    stands_for = torch.tensor(shape[0] / negatives).log().item()

    def step(triples: Tensor) -> None:
        head, relation, tail = triples.T
        given, answer = entities(torch.cat([head, tail])), entities(torch.cat([tail, head]))
        turn = relations(torch.cat([relation, relation + shape[1]]))
        others = entities(torch.randint(shape[0], (negatives,), device=device))
        (a, b), (c, d) = given.chunk(2, -1), turn.chunk(2, -1)
        query = torch.cat([a * c - b * d, a * d + b * c], -1)
        true = (query * answer).sum(-1)
        total = torch.cat([true[:, None], query @ others.T + stands_for], 1).logsumexp(1)
        real, imaginary = torch.cat([given, answer, turn]).chunk(2, -1)
        optimizer.zero_grad()
        ((total - true).sum() + 0.05 * ((real**2 + imaginary**2) ** 1.5).sum()).backward()
        optimizer.step()

    return step
