"""Every setting, declared once. Those without a default here get one from the recipe."""

import os
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from dtransx.config.data import FRAME, Data, Place, vector_format
from dtransx.config.search import Search
from dtransx.config.section import Amount, Count, Positive, Section, Whole

Device = Literal["cpu", "cuda"]

MOST_NODES, _MOST_EPOCHS = 1024, 10**12


class Piece(Section):
    """A section whose further keys are the arguments of the piece that it names."""

    model_config = ConfigDict(extra="allow")

    name: str = Field(description="a built-in name, or a Python file of your own")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ModelSettings(Piece):
    dim: Count = Field(le=10**7, description="real numbers per entity")
    inverse: bool = Field(
        default=False, description="learn an inverse of each relation, to find heads"
    )


class OptimizerSettings(Piece):
    lr: Positive = Field(description="the learning rate")
    relation_lr: Positive | None = Field(default=None, description="the relations' rate, if not lr")
    schedule: Literal["constant", "linear"] = Field(
        default="constant", description="linear falls to 0"
    )


class Negatives(Section):
    count: Count = Field(
        default=1, le=10**7, description="for each triple, or for each batch if shared"
    )
    shared: bool = Field(default=False, description="a batch of triples meets one set of negatives")
    kept: Whole = Field(
        default=0, le=10**7, description="shared negatives in a query's backward pass; 0 for all"
    )
    corrupt: Literal["uniform", "bernoulli"] = Field(
        default="uniform", description="how to choose between replacing the head and the tail"
    )
    temperature: Amount = Field(
        default=0, description="of self-adversarial weights; 0 turns them off"
    )


class Training(Section):
    epochs: Whole | None = Field(
        default=None, le=_MOST_EPOCHS, description="omit to stop when validation stops improving"
    )
    epochs_per_round: Count = Field(
        default=1, description="epochs between two merges of the groups; default: by the sizes"
    )
    epochs_per_tournament: Count = Field(
        default=1, description="passes over a bucket before blocks move on; default: by the sizes"
    )
    taper: bool = Field(
        default=False, description="shorten both towards the run's ends; default: for chosen rounds"
    )
    seed: Whole = Field(default=0, description="decides every random choice of training")
    batch_size: Count = Field(
        default=256, description="queries that meet one set of shared negatives"
    )
    blocks: Count | None = Field(default=None, le=4096, description="slices of the entity table")
    start_from: Place | None = Field(
        default=None, description="a run, or a table of labels and vectors, to start from"
    )
    freeze: bool = Field(default=False, description="keep start_from's vectors bit for bit")
    validate_every: Count | None = Field(default=None, description="epochs between two validations")
    patience: Count = Field(
        default=3, description="validations without improvement before stopping"
    )
    min_gain: Amount = Field(
        default=0.001, description="the least improvement, as a share of the best MRR so far"
    )
    keep: Literal["best", "last"] = Field(default="last", description="which model is the result")
    checkpoint_seconds: Amount | None = Field(
        default=None, description="between two checkpoints; default: 30, or ten times one's cost"
    )

    @field_validator("freeze")
    @classmethod
    def _has_an_origin(cls, freeze: bool, others: ValidationInfo) -> bool:
        if freeze and others.data.get("start_from") is None:
            raise ValueError("needs training.start_from, the run or table whose vectors to keep")
        return freeze

    @property
    def start_run(self) -> str | None:
        """``start_from``, if it is a run."""
        place = self.start_from
        if not isinstance(place, str) or place == FRAME:
            return None
        return place if not vector_format(place) or os.path.isdir(place) else None  # noqa: PTH112

    @property
    def start_table(self) -> Any:
        """``start_from``, if it is a table: a path or a dataframe."""
        return None if self.start_run else self.start_from

    @model_validator(mode="after")
    def _has_whole_tournaments(self) -> Self:
        each = self.epochs_per_tournament
        if "epochs_per_round" in self.model_fields_set and self.epochs_per_round % each:
            raise ValueError(
                f"epochs_per_round should be a multiple of epochs_per_tournament, {each}"
            )
        return self


class Group(Section):
    nodes: Count | None = Field(
        default=None, le=MOST_NODES, description="default: one for each machine or GPU"
    )
    threads: Count | None = Field(default=None, le=1024, description="of each node")
    hands: Count | None = Field(
        default=None, ge=2, le=2048, description="default: 2 for each node, more if memory is short"
    )
    device: Device = Field(default="cpu", description="what the nodes train on")
    power: Positive | None = Field(
        default=None, description="relative speed; default: nodes x threads, or 50 for each GPU"
    )

    @field_validator("device", mode="before")
    @classmethod
    def _is_not_gpu(cls, device: object) -> object:
        if str(device).lower() == "gpu":  # by spelling, the nearest name would be cpu
            raise ValueError("should be cuda, for a GPU")
        return device

    @field_validator("hands")
    @classmethod
    def _two_for_each_node(cls, hands: int | None, others: ValidationInfo) -> int | None:
        if hands and hands < (least := 2 * (others.data.get("nodes") or 1)):
            raise ValueError(f"should be at least {least}, two for each node")
        return hands


class Merge(Section):
    weights: Literal["frequency", "uniform"] = Field(
        default="frequency", description="of the groups"
    )
    compensate: bool = Field(
        default=True, description="enlarge steps by what averaging takes from them"
    )
    warmup_epochs: Whole = Field(
        default=0, le=_MOST_EPOCHS, description="first epochs, in which all are one group"
    )
    warmup_nodes: Count | None = Field(
        default=None, le=MOST_NODES, description="that train the warm-up; default: by the sizes"
    )


class Evaluation(Section):
    unseen: Literal["skip", "tie"] = Field(
        default="skip",
        description="a triple with a label unseen in training: skip it, or tie all entities",
    )


class Cluster(Section):
    address: str | None = Field(
        default=None, description="a scheduler; omit to start a local cluster"
    )
    workers: Count | None = Field(default=None, description="local worker processes")
    worker_names: tuple[str, ...] = Field(
        default=(), description="the only workers of an existing cluster to use"
    )
    memory_limit: str | int | None = Field(
        default=None, description="of each local worker, such as 4GB"
    )
    dashboard: str = Field(
        default="127.0.0.1:8787", description="host:port; port 0 picks a free one"
    )
    wait_seconds: Positive = Field(
        default=30, description="how long to wait for a scheduler or a worker, absent or silent"
    )

    @field_validator("worker_names", mode="before")
    @classmethod
    def _as_names(cls, names: object) -> object:
        """One name will do, and Dask often names its workers by numbers."""
        listed = names if isinstance(names, list | tuple) else [] if names is None else [names]
        return [str(name) if type(name) is int else name for name in listed]

    @field_validator("memory_limit")
    @classmethod
    def _is_a_size(cls, value: str | int | None) -> str | int | None:
        from dask.utils import parse_bytes

        try:
            if value is None or parse_bytes(value) >= 10**8:
                return value
        except (ValueError, OverflowError):
            pass
        raise ValueError("should be a size of at least 100MB, such as 4GB")

    @field_validator("dashboard", mode="before")
    @classmethod
    def _is_an_address(cls, value: object) -> str:
        host, _, port = str(value).rpartition(":")
        if not (port.isascii() and port.isdigit() and int(port) < 2**16):
            raise ValueError("should be host:port, such as 127.0.0.1:8787")
        return f"{host or '127.0.0.1'}:{port}"


class Settings(Section):
    data: Data
    model: ModelSettings
    loss: Piece
    regularizer: Piece
    negatives: Negatives = Negatives()
    optimizer: OptimizerSettings
    training: Training = Training()
    groups: tuple[Group, ...] = Field(default=(Group(),), min_length=1, max_length=1024)
    merge: Merge = Merge()
    evidence: bool = Field(
        default=False, description="rules and probabilities; default: if no model or loss is named"
    )
    evaluation: Evaluation = Evaluation()
    search: Search | None = Field(default=None, exclude=True, description="no part of a run")
    cluster: Cluster = Cluster()
    output: str = Field(description="the run folder")

    def with_weight(self, weight: float) -> "Settings":
        """The same, with another weight of the regularizer."""
        regularizer = self.regularizer.model_copy(update={"weight": weight})
        return self.model_copy(update={"regularizer": regularizer})

    @property
    def needs_gpu(self) -> bool:
        return any(group.device == "cuda" for group in self.groups)
