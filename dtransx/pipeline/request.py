"""What a command asks for: its settings, and the graph and the layout that they describe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dtransx.cluster.executor import Executor
from dtransx.cluster.gpu import local_gpus
from dtransx.config.settings import Settings
from dtransx.config.stated import PIECES, Config, flatten, stated
from dtransx.configurator.capacity import Capacity
from dtransx.configurator.forecast import sizes_of
from dtransx.configurator.penalty import suited_weight
from dtransx.configurator.resolve import resolve
from dtransx.errors import InputError
from dtransx.models.recipes.complete_settings import complete
from dtransx.models.recipes.gradient_check import GradientError, check_gradients
from dtransx.models.recipes.recipe import Recipe
from dtransx.models.recipes.user_files import pointing_into
from dtransx.neural.model import NeuralModel
from dtransx.store.folder import Folder, copy_files
from dtransx.store.graph import StoredGraph
from dtransx.store.run import RunFolder
from dtransx.triples.prepare import prepare
from dtransx.triples.reading.fingerprint import fingerprint, with_vectors
from dtransx.update.given import GivenVectors
from dtransx.update.origin import Origin, refuse_misnamed_table, trace_ancestry
from dtransx.update.origin_rows import ADDED_BY_UPDATE
from dtransx.update.start_values import prepare_table, prepare_update


@dataclass(frozen=True)
class Request:
    settings: Settings
    sources: dict[str, str]  # of the user's own pieces
    keys: set[str]  # that the user stated
    is_compared: bool = False  # with others in a search, on validation triples
    stored: Folder | None = None  # the graph of the same data, if that has been read

    @classmethod
    def of(cls, config: Config, overrides: Sequence[str]) -> "Request":
        raw = stated(config, overrides)
        keys = {key for key, value in flatten(raw) if value is not None}
        settings, sources = complete(raw)
        if settings.training.start_run:
            refuse_misnamed_table(settings.training.start_run)
        return cls(settings, sources, {k for k in keys if not k.startswith(("data.", "search."))})

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.settings, self.sources)

    @cached_property
    def origin(self) -> Origin | None:
        """Opened once, so that all stages see one checkpoint even if that run trains on."""
        path, freeze = self.settings.training.start_run, self.settings.training.freeze
        return Origin.open(path, self.recipe, freeze) if path else None

    def start(self, graph: StoredGraph) -> Origin | GivenVectors | None:
        """Where the start values come from, for a graph that ``read`` has stored."""
        if self.settings.training.start_table is None:
            return self.origin
        return GivenVectors.of(graph, self.recipe.compiled.model)

    @property
    def needs_validation(self) -> bool:
        """Whether to hold out validation triples if there are none."""
        asks_evidence = self.settings.evidence and "evidence" in self.keys
        return self.settings.training.epochs is None or asks_evidence or self.is_compared

    def refuse_early(self, has_client: bool) -> None:
        """What can be refused before the output folder is touched, or any input is fetched."""
        settings, origin = self.settings, self.settings.training.start_run
        if origin and RunFolder.at(origin) == RunFolder.at(settings.output):
            raise InputError(
                "training.start_from names the output folder itself, and a run that is started "
                "from stays untouched; choose another output"
            )
        if settings.needs_gpu and not has_client and not settings.cluster.address:
            local_gpus()

    def try_user_pieces(self) -> list[str]:
        """Run the user's own pieces uncompiled, where a wrong index is an error and not a crash.

        Returns what the gradient check found.
        """
        found = []
        for kind in PIECES:
            if (name := getattr(self.settings, kind).name) in self.sources:
                try:
                    with pointing_into(name):
                        check_gradients(getattr(self.recipe.compiled.pieces, kind))
                except GradientError as error:
                    found.append(f"{name}: {error}")
        return found

    def inputs(self, known: dict[str, Any] | None) -> dict[str, Any]:
        """Their fingerprint. Files that are ``known`` and look untouched are not opened."""
        found, table = fingerprint(self.settings.data, known), self.settings.training.start_table
        return (
            found if table is None else with_vectors(found, table, self.settings.model.dim, known)
        )

    def _store_graph(self, folder: Folder, executor: Executor) -> StoredGraph:
        if self.stored:  # what an update adds to it depends on the seed and the model
            executor.map("copy-graph", copy_files, [(self.stored, folder, ADDED_BY_UPDATE)])
            return StoredGraph(folder)
        origin = self.origin
        ancestry = trace_ancestry(origin, self.settings.training.freeze) if origin else None
        return prepare(
            self.settings.data,
            folder,
            executor,
            needs_validation=self.needs_validation,
            of_all_relations=self.settings.evidence,
            ancestry=ancestry,
        )

    def read(self, folder: Folder, executor: Executor) -> StoredGraph:
        """Store the graph and, for an update, how it descends from its origin's."""
        graph, training = self._store_graph(folder, executor), self.settings.training
        if origin := self.origin:
            prepare_update(executor, self.recipe, graph, origin, training.seed)
            origin.copy_blend(folder)
        elif training.start_table is not None:
            prepare_table(executor, self.recipe, graph, training.start_table, training.seed)
        return graph

    def resolved(self, capacity: Capacity, graph: StoredGraph) -> Settings:
        sizes, model = sizes_of(self.recipe, graph), self.recipe.compiled.model
        settings = resolve(self.settings, capacity, sizes, self.keys)
        if not self.leaves_weight_open:
            return settings
        default = suited_weight(settings.regularizer.options["weight"], model, sizes)
        return settings.with_weight(self._origins_weight or default)

    @property
    def leaves_weight_open(self) -> bool:
        has_weight = bool(self.settings.regularizer.options.get("weight"))
        return has_weight and "regularizer.weight" not in self.keys

    @property
    def _origins_weight(self) -> float | None:
        """Trials would cost more than most updates do."""
        theirs = self.origin.regularizer if self.origin else {}
        return (
            theirs.get("weight") if theirs.get("name") == self.settings.regularizer.name else None
        )

    def needs_trials(self, graph: StoredGraph) -> bool:
        is_compiled = not isinstance(self.recipe.compiled.model, NeuralModel)
        can_try = is_compiled and graph.count("valid") > 0
        return can_try and self.leaves_weight_open and not self._origins_weight

    def describe_recipe(self, settings: Settings, graph: StoredGraph) -> Iterator[str]:
        """A line for each section of the resolved ``settings`` that decides what is learned."""
        merges = ["merge"] if len(settings.groups) > 1 else []
        for key in (*PIECES, "negatives", "training", *merges):
            section = getattr(settings, key).model_dump(exclude_none=True)
            if key == "regularizer" and self.needs_trials(graph):
                section["weight"] = "to be chosen by trials"
            yield f"{key}: " + ", ".join(f"{name} {value}" for name, value in section.items())
