"""Every setting, declared once. Those without a default here get one from the recipe."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from dtransx.config.data import Data
from dtransx.config.section import Section


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Whole = Annotated[int, BeforeValidator(_no_bool), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_no_bool), Field(ge=1, lt=2**31)]
Amount = Annotated[float, BeforeValidator(_no_bool), Field(ge=0, le=1e38)]
Positive = Annotated[float, BeforeValidator(_no_bool), Field(gt=0, le=1e38)]
Decay = Annotated[float, BeforeValidator(_no_bool), Field(ge=0, le=0.99999)]
Epsilon = Annotated[float, BeforeValidator(_no_bool), Field(ge=1e-18, le=1)]


class Piece(Section):
    """A section whose further keys are the arguments of the piece that it names."""

    model_config = ConfigDict(extra="allow")

    name: str = Field(description="a built-in name, or a Python file of your own")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ModelSettings(Piece):
    dim: Count = Field(description="real numbers per entity")
    inverse: bool = Field(False, description="learn an inverse of each relation, to find heads")


class OptimizerSettings(Piece):
    lr: Positive = Field(description="the learning rate")
    relation_lr: Positive | None = Field(None, description="the relations' rate, if not lr")
    schedule: Literal["constant", "linear"] = Field("constant", description="linear falls to 0")


class Negatives(Section):
    count: Count = Field(1, description="for each triple, or for each batch if shared")
    shared: bool = Field(False, description="a batch of triples meets one set of negatives")
    corrupt: Literal["uniform", "bernoulli"] = Field(
        "uniform", description="how to choose between replacing the head and the tail"
    )
    temperature: Amount = Field(0, description="of self-adversarial weights; 0 turns them off")


class Training(Section):
    epochs: Whole | None = Field(None, description="omit to stop when validation stops improving")
    epochs_per_round: Count = Field(1, description="epochs between two merges of the groups")
    seed: Whole = Field(0, description="decides every random choice")
    batch_size: Count = Field(256, description="queries that meet one set of shared negatives")
    blocks: Count | None = Field(None, le=4096, description="slices of the entity table")
    start_from: str | None = Field(None, description="a run whose vectors to start from")
    validate_every: Count | None = Field(None, description="epochs between two validations")
    patience: Count = Field(3, description="validations without improvement before stopping")
    keep: Literal["best", "last"] = Field("last", description="which model is the result")
    checkpoint_seconds: Amount = Field(30, description="time between two checkpoints")


class Group(Section):
    nodes: Count | None = Field(None, le=1024, description="default: one for each machine")
    threads: Count | None = Field(None, le=1024, description="of each node")
    device: Literal["cpu"] = Field("cpu", description="what the nodes train on")
    power: Positive | None = Field(None, description="relative speed; default: nodes x threads")


class Merge(Section):
    weights: Literal["frequency", "uniform"] = Field("frequency", description="of the groups")
    compensate: bool = Field(True, description="enlarge steps by what averaging takes from them")


class Evaluation(Section):
    unseen: Literal["skip", "tie"] = Field(
        "skip", description="a triple with a label unseen in training: skip it, or tie all entities"
    )


class Cluster(Section):
    address: str | None = Field(None, description="a scheduler; omit to start a local cluster")
    workers: Count | None = Field(None, description="local worker processes")
    memory_limit: str | int | None = Field(None, description="of each local worker, such as 4GB")
    dashboard: str = Field("127.0.0.1:8787", description="host:port; port 0 picks a free one")
    wait_seconds: Positive = Field(30, description="how long to wait for a scheduler or a worker")

    @field_validator("memory_limit")
    @classmethod
    def _is_a_size(cls, value: str | int | None) -> str | int | None:
        from dask.utils import parse_bytes

        try:
            if value is None or parse_bytes(value) >= 10**8:
                return value
        except ValueError:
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
    groups: tuple[Group, ...] = Field((Group(),), min_length=1, max_length=1024)
    merge: Merge = Merge()
    evaluation: Evaluation = Evaluation()
    cluster: Cluster = Cluster()
    output: str = Field(description="the run folder")
