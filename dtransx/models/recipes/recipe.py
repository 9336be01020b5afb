"""A recipe names the pieces and travels to workers; each process builds and compiles it once."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dtransx.config.settings import ModelSettings, OptimizerSettings, Piece, Settings
from dtransx.config.stated import PIECES
from dtransx.errors import InputError
from dtransx.grid import DENSE, Column
from dtransx.kernels.model import Model
from dtransx.kernels.per_sample import per_sample_routine
from dtransx.kernels.pieces import Loss, Optimizer, Pieces, Regularizer
from dtransx.kernels.rows import Row, rows_by_kind
from dtransx.kernels.scoring import Scorer
from dtransx.kernels.shared import SharedRoutine
from dtransx.models.recipes import catalog
from dtransx.models.recipes.user_files import code_digest, pointing_into
from dtransx.neural.model import NeuralModel

FormQueries = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # as Scorer.queries

_SECTIONS = {"model": ModelSettings, "optimizer": OptimizerSettings}
_TYPES = {"model": Model, "loss": Loss, "optimizer": Optimizer, "regularizer": Regularizer}


@dataclass(frozen=True)
class Recipe:
    """A run's model, loss, optimizer, regularizer and negatives, with every default filled in.

    It is JSON text, which is small to send and is its own cache key.
    """

    text: str = field(repr=False)

    @classmethod
    def of(cls, settings: Settings | dict[str, Any], sources: dict[str, str]) -> "Recipe":
        wanted = (*PIECES, "negatives")
        if isinstance(settings, Settings):
            settings = settings.model_dump(mode="json", include=set(wanted))
        sections = {key: settings[key] for key in wanted}
        return cls(json.dumps(sections | {"sources": sources}, sort_keys=True))

    @property
    def compiled(self) -> "CompiledRecipe":
        return _compiled(self.text)


class CompiledRecipe:
    """The pieces of a recipe, each made when it is first needed."""

    def __init__(self, sections: dict[str, Any]) -> None:
        self._sections = sections
        self.sources: dict[str, str] = sections["sources"]
        self.names: dict[str, str] = {kind: sections[kind]["name"] for kind in PIECES}
        self.inverse: bool = sections["model"]["inverse"]
        self.shared: bool = sections["negatives"]["shared"]
        self._kept: int = sections["negatives"].get("kept") or 0
        # A user's own functions may have the dimension built in.
        self._any_dim = bool(self._kept) and not self.sources

    def _section(self, kind: str) -> Piece:
        return _SECTIONS.get(kind, Piece)(**self._sections[kind])

    def _make(self, kind: str, **arguments: Any) -> Any:
        section = self._section(kind)
        make = getattr(catalog.find(kind, section.name, self.sources), kind)
        with pointing_into(section.name):
            piece = make(**arguments, **section.options)
        if not isinstance(piece, _TYPES[kind]):
            raise InputError(f"{section.name}: {kind}() should return a {_TYPES[kind].__name__}")
        return piece

    def _key(self, kind: str) -> str:
        section = self._section(kind)
        if section.name in self.sources:
            return f"{code_digest(section.name, self.sources[section.name])}{section.options}"
        # Built-in pieces pass their settings as constants, apart from models.
        return section.name + (str(section.options) if kind == "model" else "")

    @cached_property
    def model(self) -> Model:
        return self._make("model", dim=self._sections["model"]["dim"])

    @cached_property
    def _model_key(self) -> str:
        return f"{self._key('model')}/{self._any_dim or self.model.dim}/{self.inverse}"

    @cached_property
    def scorer(self) -> Scorer:
        if isinstance(model := self.model, NeuralModel):
            model = model.decoder
        return Scorer(self._model_key, model, self.inverse, self._any_dim)

    def query_former(self, read: Callable[[list[Column], int], np.ndarray]) -> FormQueries:
        """The compiled code, or else the network whose tables a checkpoint's ``read`` gives."""
        if not (isinstance(self.model, NeuralModel) and self.model.scores_by_network):
            return self.scorer.queries
        dense = rows_by_kind(self.model, self.inverse).get(DENSE)
        from dtransx.neural.inference import NetworkQueries

        return NetworkQueries(self.model, read(dense.columns(), 0)[0] if dense else np.empty(0))

    @cached_property
    def pieces(self) -> Pieces:
        count, temperature = (self._sections["negatives"][key] for key in ("count", "temperature"))
        others = PIECES[1:]
        negatives = "sampled" if self._kept else f"{count}/{temperature > 0}"
        key = "/".join([self._model_key, *map(self._key, others), negatives])
        made = {kind: self._make(kind) for kind in others}
        return Pieces(
            key,
            self.model,
            **made,
            inverse=self.inverse,
            negatives=count,
            temperature=temperature,
            kept=self._kept,
            any_dim=self._any_dim,
        )

    @cached_property
    def rows(self) -> dict[str, Row]:
        """The layouts in training, by kind of parameter."""
        with pointing_into(*self.sources):  # a network is first built here
            return rows_by_kind(self.model, self.inverse, self.pieces.optimizer)

    @cached_property
    def restore(self) -> dict[str, Callable[[np.ndarray, np.ndarray], None]]:
        return {kind: row.restorer(self._model_key) for kind, row in self.rows.items()}

    @cached_property
    def adding(self) -> dict[str, np.ndarray]:
        return {kind: row.adding() for kind, row in self.rows.items()}

    @cached_property
    def routine(self) -> Any:
        return SharedRoutine(self.pieces) if self.shared else per_sample_routine(self.pieces)

    @cached_property
    def exact_routine(self) -> Any:
        """The CPU's routine without sampled gradients, which is what a GPU computes."""
        negatives = self._sections["negatives"] | {"kept": 0}
        return CompiledRecipe(self._sections | {"negatives": negatives}).routine

    @cached_property
    def cuda_routine(self) -> Any:
        from dtransx.cuda.per_sample import CudaPerSample
        from dtransx.cuda.shared import CudaShared

        return (CudaShared if self.shared else CudaPerSample)(replace(self.pieces, any_dim=False))

    @cached_property
    def cuda_restore(self) -> dict[str, Callable[[Any, Any], None]]:
        from dtransx.cuda.merging import restorer

        return {kind: restorer(row) for kind, row in self.rows.items()}

    @cached_property
    def cuda_estimator(self) -> Any:
        from dtransx.cuda.scoring import Estimator

        return Estimator(self.model)


@lru_cache(maxsize=64)
def _compiled(text: str) -> CompiledRecipe:
    return CompiledRecipe(json.loads(text))
