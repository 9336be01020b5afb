"""The benchmarks' graphs are what they were asked to be."""

from pathlib import Path

import pytest

from benchmarks import generate


@pytest.mark.parametrize("sizes", [(3000, 900, 60), (500, 500, 500), (400, 70, 4)])
def test_a_generated_graph_has_exactly_its_sizes(sizes, load, tmp_path, monkeypatch):
    monkeypatch.setattr(generate, "_BATCH", 200)
    data, again, other = (
        generate.generate(tmp_path / name, *sizes, valid=7, test=50, seed=seed)
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    graph = load(**data)
    assert (graph.count("train"), len(graph.entities), len(graph.relations)) == sizes
    assert (graph.count("valid"), graph.count("test")) == (7, 50)
    splits = graph.summary["splits"].values()
    assert not any(each["repeats"] or each.get("in_train") for each in splits)
    texts = [Path(each["train"]).read_text() for each in (data, again, other)]
    assert texts[0] == texts[1] != texts[2]
