"""The `search:` section: which settings `dtransx search` varies, and how often."""

import json
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from dtransx.config.loading import validate
from dtransx.config.section import Count, Section

_ON_ONE_SPLIT = "all trials share one graph and one split"
_NO_EFFECT = "it does not change the vectors' validation MRR"
_FIXED = {
    "data": _ON_ONE_SPLIT,
    "training.start_from": _ON_ONE_SPLIT,
    "training.freeze": _ON_ONE_SPLIT,
    "training.seed": "search.seeds says how many seeds to use",
    **dict.fromkeys(("evidence", "evaluation", "cluster", "output", "search"), _NO_EFFECT),
}


class Range(Section):
    low: Any
    high: Any
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if not {type(self.low), type(self.high)} <= {int, float}:
            raise ValueError("low and high should be numbers")
        if not self.low < self.high:
            raise ValueError("low should be below high")
        if self.log and self.low <= 0:
            raise ValueError("low should be above 0, for log: true")
        return self


def _dotted(section: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An override such as ``search.space.model.dim=[64,128]`` nests its keys."""
    for key, value in section.items():
        if isinstance(value, dict) and value and not value.keys() & Range.model_fields.keys():
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _values(key: str, given: Any) -> list[Any] | Range:
    for fixed, why in _FIXED.items():
        if f"{key}.".startswith(f"{fixed}."):
            raise ValueError(f"cannot be searched: {why}")
    if key == "training":
        raise ValueError("cannot be searched whole; name its keys, such as training.epochs")
    if isinstance(given, dict):
        return validate(Range, given)
    if not isinstance(given, list) or not given:
        raise ValueError("should be a list of choices, or a range such as {low: 0.01, high: 1}")
    try:
        return list({json.dumps(each, sort_keys=True): each for each in given}.values())
    except TypeError:
        raise ValueError("should have only numbers, text and sections as choices") from None


class Search(Section):
    trials: Count = Field(default=20, le=10_000, description="combinations of settings to try")
    seeds: Count = Field(default=3, le=100, description="for each of the finalists")
    prune: bool = Field(default=True, description="stop poor trials early")
    parallel: Count = Field(default=4, le=64, description="the most trials at once")
    space: dict[str, Any] = Field(
        default={}, description="for each dotted key, a list of choices or a range"
    )

    @field_validator("space", mode="before")
    @classmethod
    def _has_lists_and_ranges(cls, space: object) -> dict[str, list[Any] | Range]:
        if not isinstance(space, dict):
            raise ValueError("should give settings their values, as in {model.dim: [64, 128]}")
        checked = {}
        for key, given in dict(_dotted(space)).items():
            try:
                checked[key] = _values(key, given)
            except ValueError as error:
                raise ValueError(f"search.space: {key}: {error}") from None
        return checked
