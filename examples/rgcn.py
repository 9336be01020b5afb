"""Train an R-GCN in PyTorch Geometric on sampled mini-batches, with dtransx vectors as features.

    pip install ".[pyg]"
    python examples/rgcn.py

The graph is made up: researchers belong to labs and write papers, which appear in venues, mostly
within their own field. No triple names a field. The R-GCN learns it from a fifth of the people.
"""

import tempfile

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader
from torch_geometric.nn import RGCNConv

import dtransx
from dtransx.sampling import KnowledgeGraph
from dtransx.sampling.pyg import NeighborSampler

FIELDS = 5
COUNTS = {"person": 1000, "paper": 1500, "lab": 50, "venue": 20}  # number i is in field i % FIELDS
LINKS = [  # and how many of them each head has
    ("person", "member_of", "lab", 1),
    ("person", "wrote", "paper", 4),
    ("paper", "appeared_in", "venue", 1),
]


def made_up_triples() -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), []
    for source, relation, target, each in LINKS:
        for head in np.repeat(np.arange(COUNTS[source]), each):
            field = head % FIELDS if rng.random() < 0.8 else rng.integers(FIELDS)
            tail = rng.integers(COUNTS[target] // FIELDS) * FIELDS + field
            rows.append((f"{source} {head}", relation, f"{target} {tail}"))
    return pd.DataFrame(rows, columns=["head", "relation", "tail"]).drop_duplicates()


def embedded(triples: pd.DataFrame) -> tuple[Data, torch.Tensor]:
    """The graph with trained vectors as ``x``, and the people's nodes."""
    with tempfile.TemporaryDirectory() as folder:
        model = dtransx.run(
            {
                "data": {"train": triples},
                "model": {"name": "transe", "dim": 32},
                "training": {"epochs": 200},
                "cluster": {"dashboard": "127.0.0.1:0"},
                "output": folder,
            }
        )
        # With the model's entities, node i is row i of its vectors.
        graphs = list(KnowledgeGraph(triples, model.entities, inverse=True).values())
        vectors = np.asarray(model.entity_vectors)
        people = model.entities.find([f"person {i}" for i in range(COUNTS["person"])])
    data = Data(  # RGCNConv takes one list of edges, and the type of each
        x=torch.tensor(vectors / vectors.std()),
        edge_index=torch.from_numpy(np.hstack([graph.edge_index for graph in graphs])),
        edge_type=torch.repeat_interleave(torch.tensor([graph.num_edges for graph in graphs])),
    )
    return data, torch.from_numpy(people)


class RGCN(torch.nn.Module):
    def __init__(self, features: int, relations: int) -> None:
        super().__init__()
        self.first = RGCNConv(features, 32, relations)
        self.second = RGCNConv(32, FIELDS, relations)

    def forward(self, batch: Data) -> torch.Tensor:
        hidden = self.first(batch.x, batch.edge_index, batch.edge_type).relu()
        return self.second(hidden, batch.edge_index, batch.edge_type)[: batch.batch_size]


def main() -> None:
    torch.manual_seed(0)
    data, people = embedded(made_up_triples())
    data.y = torch.full((data.num_nodes,), -1)
    data.y[people] = torch.arange(len(people)) % FIELDS
    known, held_out = people[: len(people) // 5], people[len(people) // 5 :]

    sampler = NeighborSampler(data, [10, 10])
    network = RGCN(data.num_features, data.num_edge_types)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(10):
        for batch in NodeLoader(data, sampler, known, batch_size=50, shuffle=True):
            loss = torch.nn.functional.cross_entropy(network(batch), batch.y[: batch.batch_size])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    with torch.no_grad():
        batches = NodeLoader(data, sampler, held_out, batch_size=200)
        guesses = torch.cat([network(batch).argmax(dim=1) for batch in batches])
    accuracy = (guesses == data.y[held_out]).float().mean()
    print(f"held-out accuracy: {accuracy:.2f} (guessing: {1 / FIELDS:.2f})")


if __name__ == "__main__":
    main()
