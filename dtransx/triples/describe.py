"""What was understood of the input, in words."""

from dtransx.store.graph import StoredGraph


def describe(graph: StoredGraph) -> list[str]:
    return [f"{split}: {graph.count(split):,} triples" for split in graph.splits]


def warnings(graph: StoredGraph) -> list[str]:
    return [f"{s}: {graph.unseen(s):,} unseen" for s in graph.splits if graph.unseen(s)]
