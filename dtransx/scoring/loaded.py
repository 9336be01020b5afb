"""A run's result, opened for use. Each part is read when it is first needed, and none changes.

A command asks once, so it reads block by block and keeps nothing. A model that ``dtransx.load``
returns is asked again and again, so it keeps each part that fits in memory.
"""

import json
import os
from copy import copy
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from dtransx.errors import InputError
from dtransx.scoring.memory import Memory
from dtransx.store.arrays import read_arrays
from dtransx.store.faults import intact
from dtransx.store.graph import StoredGraph
from dtransx.store.labels_in_memory import LabelsInMemory
from dtransx.store.manifest import CLASSIFIERS, METRICS, RULES
from dtransx.store.run import RunFolder
from dtransx.store.tables import StoredTable

if TYPE_CHECKING:
    from dtransx.evidence.index import GraphIndex
    from dtransx.evidence.rules import Rules
    from dtransx.scoring.embedding import Embedding
    from dtransx.scoring.evidence import Evidence
    from dtransx.scoring.index import TripleIndex


class LoadedRun:
    def __init__(
        self,
        path: str | os.PathLike[str],
        trust_code: bool = False,
        final: bool = True,
        evidence: bool = True,
    ) -> None:
        """Without ``final``, the model is the one that has learned no validation triple."""
        self._trust_code = trust_code
        self.run, self.manifest, self._metrics = RunFolder.at(path).snapshot()
        self.manifest = self.manifest if final else replace(self.manifest, final=None)
        if not (final and evidence):
            self.manifest = replace(self.manifest, evidence=None)
        self.stored_graph = self.run.graph(self.manifest)
        self.checkpoint = self.run.checkpoint(self.manifest.result)
        self.validated = self.run.checkpoint(self.manifest.kept)  # before any final pass
        self.memory = Memory(is_used=False)

    def keeping_what_fits(self) -> "LoadedRun":
        kept = copy(self)
        kept.memory = Memory(is_used=True)
        return kept

    @property
    def graph(self) -> StoredGraph:
        """With its labels in memory, if they are kept."""
        stored = self.stored_graph

        def with_labels() -> StoredGraph:
            graph = copy(stored)
            graph.entities = LabelsInMemory(stored.entities)
            graph.relations = LabelsInMemory(stored.relations)
            return graph

        def size() -> int:
            return LabelsInMemory.size(stored.entities) + LabelsInMemory.size(stored.relations)

        return self.memory.keep("labels", size, with_labels) or stored

    def index(self, *splits: str) -> "TripleIndex | None":
        """Of some splits, such as ``graph.learned``, or by default of all; if it is kept."""
        from dtransx.scoring.index import BYTES_PER_TRIPLE, TripleIndex
        from dtransx.scoring.known import known_triples

        graph = self.stored_graph
        splits = splits or graph.splits
        return self.memory.keep(
            f"index of {splits}",
            lambda: BYTES_PER_TRIPLE * sum(map(graph.count, splits)),
            lambda: TripleIndex(known_triples(graph, *splits)),
        )

    @property
    def metrics(self) -> dict[str, Any] | None:
        with intact(self.run.folder / METRICS):
            return None if self._metrics is None else json.loads(self._metrics)

    def vectors(self, kind: str) -> StoredTable:
        return next(iter(self.checkpoint.parameters(kind).values()))

    @cached_property
    def has_loops(self) -> np.ndarray:
        from dtransx.scoring.known import has_loops

        return has_loops(self.stored_graph)

    @cached_property
    def index_and_rules(self) -> "tuple[GraphIndex, Rules]":
        """Of a run that has evidence. Walking the graph needs them in memory."""
        from dtransx.evidence.rules import Rules
        from dtransx.scoring.evidence import index_of

        rules = read_arrays(self.run.folder / str(self.manifest.evidence), RULES, Rules)
        return index_of(self.stored_graph), rules

    @cached_property
    def evidence(self) -> "Evidence | None":
        if self.manifest.evidence is None:
            return None
        from dtransx.scoring.evidence import Classifiers, Evidence, Sources

        sources = Sources(self.embedding, *self.index_and_rules, self.has_loops, self.stored_graph)
        folder = self.run.folder / self.manifest.evidence
        return Evidence(sources, read_arrays(folder, CLASSIFIERS, Classifiers))

    @property
    def embedding(self) -> "Embedding":
        """With the entities' vectors in memory, if they are kept."""
        stored = self.stored_embedding
        kept = self.memory.keep(
            "vectors", lambda: 4 * prod(stored.entities.shape), stored.in_memory
        )
        return kept or stored

    @cached_property
    def stored_embedding(self) -> "Embedding":
        name, sources = self.manifest.settings["model"]["name"], self.manifest.sources
        if name in sources and not self._trust_code:
            raise InputError(
                f"using this run's model executes the Python code that it keeps of {name}; if you "
                "trust it, load the run with trust_code=True, or pass --trust-code"
            )
        from dtransx.models.recipes.recipe import Recipe
        from dtransx.scoring.embedding import Embedding

        return Embedding(Recipe.of(self.manifest.settings, sources), self.checkpoint)
