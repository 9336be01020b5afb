import os
from pathlib import Path

import pandas as pd

from tests.support import follow_page, needs_data

GABAPENTIN = "Compound::DB00996"


@needs_data("hetionet-slice")
def test_the_pages_commands_give_a_drug_shortlist(tmp_path):
    files = Path(os.environ["DTRANSX_DATA"], "hetionet-slice").resolve()
    nodes = pd.read_csv(files / "nodes.tsv.gz", sep="\t", index_col="id")
    nodes.to_csv(tmp_path / "hetionet-v1.0-nodes.tsv", sep="\t")
    # Fewer edges and epochs keep it short.
    edges = pd.read_csv(files / "edges.tsv.gz", sep="\t")
    edges = edges[
        (edges["metaedge"] == "CtD") | (edges.index % 10 == 0) | (edges["source"] == GABAPENTIN)
    ]
    edges.to_csv(tmp_path / "hetionet-v1.0-edges.sif.gz", sep="\t", index=False)
    printed = follow_page(
        "hetionet.md", tmp_path, "training.epochs=20 regularizer.weight=0.05 evidence=true"
    )
    assert "CtD: from Compound to Disease" in printed
    assert "rule\tconfidence\tsupport\tfacts\nif " in printed

    edges.columns = ["head", "relation", "tail"]
    for name, count in (("shortlist.csv", 20), ("best.csv", 100)):
        found = pd.read_csv(tmp_path / name)
        assert len(found) == count and found.merge(edges).empty
        assert set(nodes["kind"][found["head"]]) == {"Compound"}
        assert set(nodes["kind"][found["tail"]]) == {"Disease"}
        assert found["probability"].is_monotonic_decreasing and 0 < found["probability"][0] < 1
        assert found["reason"].str.contains("; true for ").mean() > 0.9
