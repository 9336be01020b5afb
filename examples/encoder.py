"""Start from the vectors that a sentence encoder gives the entities' names.

    pip install ".[encoder]"
    python examples/encoder.py EDGES NODES

NODES is a tab-separated table with the columns id and name, as Hetionet's is. The encoder is
downloaded from Hugging Face. The same split is trained from nothing, from the names, and with the
names' vectors frozen, so that you can see whether they help on your graph.
"""

import argparse
import tempfile

import pandas as pd
from sentence_transformers import SentenceTransformer

import dtransx


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edges")
    parser.add_argument("nodes")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()

    nodes = pd.read_csv(options.nodes, sep="\t", dtype=str, na_filter=False)
    vectors = SentenceTransformer(options.encoder).encode(nodes["name"].tolist())
    table = pd.DataFrame({"label": nodes["id"], "vector": list(vectors)})

    starts = {
        "from nothing": {},
        "from the names": {"start_from": table},
        "frozen": {"start_from": table, "freeze": True},
    }
    for name, training in starts.items():
        with tempfile.TemporaryDirectory() as folder:
            model = dtransx.run(
                {
                    "data": {"train": options.edges, "split": {"valid": 0.05, "test": 0.05}},
                    "model": {"dim": vectors.shape[1]},
                    "training": training,
                    "evidence": False,
                    "cluster": {"dashboard": "127.0.0.1:0"},
                    "output": folder,
                }
            )
            print(f"{name}: test MRR {model.metrics['test']['filtered']['mrr']:.3f}")


if __name__ == "__main__":
    main()
