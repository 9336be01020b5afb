"""The same triples give the same model, bit for bit, however they arrive."""

import random
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import dtransx
from dtransx.pipeline.check import check
from tests.triples.support import COMPRESSORS, HEADER, WRITERS, made_up, openke, public


def test_every_format_order_and_split_into_files(write, tmp_path, client):
    triples = made_up(150, stem="urn:é")

    def shuffled():
        random.Random(len(sources)).shuffle(triples)
        return list(triples)

    sources = {}
    for name, writer in WRITERS.items():
        sources[name] = write(name, writer(shuffled()))
    sources["openke"], *_ = (write(*file) for file in openke(shuffled()).items())
    sources["pandas"] = pd.DataFrame(shuffled(), columns=HEADER)
    sources["dask"] = dd.from_pandas(pd.DataFrame(shuffled(), columns=HEADER), 3)
    sources["files"] = [
        write(f"{name}.{suffix}", compress(WRITERS[name](triples[35 * n : 35 * n + 45])))
        for n, ((suffix, compress), name) in enumerate(
            zip(
                COMPRESSORS.items(),
                ["comma.csv", "graph.nt", "lines.jsonl", "plain.tsv"],
                strict=True,
            )
        )
    ]

    def train(name):
        config = {
            "data": {"train": sources[name], "split": {"test": 5}},
            "model": {"name": "transe", "dim": 8},
            "training": {"epochs": 2},
            "groups": [{"nodes": 1, "threads": 1}],
            "output": str(tmp_path / "runs" / name),
        }
        model = dtransx.run(config, client=client)
        vectors = np.asarray(model.entity_vectors), np.asarray(model.relation_vectors)
        return list(model.entities), list(model.relations), *(v.tobytes() for v in vectors)

    expected = train("plain.tsv")
    for name in list(sources)[1:]:
        assert train(name) == expected, name


def test_the_wikidata_config_reads_the_sample():
    config = Path(__file__).parents[2] / "pipelines" / "wikidata.yaml"
    truthy = public("wild/wikidata-truthy.nt")
    assert "train: 54 distinct triples" in check(config, [f"data.train={truthy}"])
    sample = public("wild/wikidata-Q42.ttl")
    lines = check(config, [f"data.train={sample}", "data.split.test=100"])
    assert "936 entities in training" in lines
    assert "test: 100 distinct triples, held out of train" in lines
