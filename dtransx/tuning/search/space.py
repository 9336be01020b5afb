"""The settings that a search varies, and the values that each may take. Needs no Optuna."""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dtransx.config.search import Range
from dtransx.config.settings import Settings
from dtransx.config.stated import Raw, flatten, stated
from dtransx.errors import InputError
from dtransx.models.recipes.complete_settings import complete

Values = dict[str, Any]  # by dotted key

# Without a space, these go from so many times below the config's value to so many times above.
_AROUND = {"optimizer.lr": (5, 5), "regularizer.weight": (20, 5), "loss.margin": (3, 3)}
_COMBINATIONS = 20  # in which a value is tried, before it counts as one that cannot work
_DIGITS = 3  # of a drawn number, so that it is easy to read and to type
_MOST_PARTS = 4  # of a vector, as in a quaternion


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def describe(values: Values) -> str:
    return ", ".join(f"{key} {as_text(value)}" for key, value in values.items())


def with_values(config: Raw, values: Values) -> Raw:
    """In the order of their keys, so a whole section is set before any key within it."""
    overrides = [f"{key}={json.dumps(values[key], ensure_ascii=False)}" for key in sorted(values)]
    return stated(config, overrides)


def _setting(settings: Settings, key: str) -> Any:
    """The value at a dotted key, or of a whole section its name."""
    flat = dict(flatten(settings.model_dump(mode="json")))
    return len(settings.groups) if key == "groups" else flat.get(key, flat.get(f"{key}.name"))


def _rounded(value: float, digits: int = _DIGITS) -> float:
    return float(f"{value:.{digits}g}")


@dataclass(frozen=True)
class Choices:
    """A sampler sees the places in the list, so a choice may be a whole section."""

    values: list[Any]

    @property
    def size(self) -> float:
        return len(self.values)

    def __str__(self) -> str:
        return " or ".join(map(as_text, self.values))

    def encode(self, value: Any) -> float:
        return self.values.index(value)

    def decode(self, number: float) -> Any:
        return self.values[int(number)]


@dataclass(frozen=True)
class Interval:
    """Whole multiples of ``unit``, or without one, numbers of a few digits."""

    low: float
    high: float
    log: bool
    unit: int | None

    @property
    def size(self) -> float:
        return (self.high - self.low) // self.unit + 1 if self.unit else math.inf

    def __contains__(self, value: Any) -> bool:
        is_inside = type(value) in (int, float) and self.low <= value <= self.high
        return is_inside and not (self.unit and value % self.unit)

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + ", on a log scale" * self.log

    def encode(self, value: Any) -> float:
        return value // self.unit if self.unit else value

    def decode(self, number: float) -> Any:
        if self.unit:
            return int(number) * self.unit
        # The digits that the ends share, as 0.99 and 0.999 do, would leave too few numbers.
        shared = int(math.log10(max(-self.low, self.high) / (self.high - self.low)))
        return float(min(max(_rounded(number, _DIGITS + shared), self.low), self.high))


def _default_space(settings: Settings) -> dict[str, Range]:
    return {
        key: Range(low=_rounded(value / below), high=_rounded(value * above), log=True)
        for key, (below, above) in _AROUND.items()
        if isinstance(value := _setting(settings, key), float) and value > 0
    }


@dataclass(frozen=True)
class Example:
    """A combination of values that is known to give valid settings."""

    values: Values
    settings: Settings
    sources: dict[str, str]


def _example(config: Raw, ends: dict[str, list[Any]], key: str, value: Any) -> Example:
    """Some values work only with some others, as a norm does with only some models."""
    draws, errors = random.Random(0), {}
    for _ in range(_COMBINATIONS):
        values = {other: draws.choice(own) for other, own in ends.items()} | {key: value}
        if (text := describe(values)) not in errors:
            try:
                return Example(values, *complete(with_values(config, values)))
            except InputError as error:
                errors[text] = error
    raise InputError("search.space: with {}: {}".format(*next(iter(errors.items()))))


def _dimension(key: str, given: list[Any] | Range, examples: list[Example]) -> Choices | Interval:
    if not isinstance(given, Range):
        return Choices(given)
    unit, kinds = None, {type(_setting(each.settings, key)) for each in examples}
    if bool in kinds:
        raise InputError(f"search.space: {key}: should be a list of choices, as in [true, false]")
    if kinds == {int}:
        unit = math.gcd(int(given.low), int(given.high), _MOST_PARTS) if key == "model.dim" else 1
    return Interval(given.low, given.high, given.log, unit)


@dataclass(frozen=True)
class Space:
    dimensions: dict[str, Choices | Interval]
    examples: list[Example]  # with every choice, and both ends of every range

    @classmethod
    def of(cls, config: Raw, settings: Settings) -> "Space":
        """``config`` is what the user stated. Refuses a value that works with no others."""
        given = (settings.search and settings.search.space) or _default_space(settings)
        ends = {k: [v.low, v.high] if isinstance(v, Range) else v for k, v in given.items()}
        examples: list[Example] = []
        for key, values in ends.items():
            for value in values:
                if all(each.values[key] != value for each in examples):
                    examples.append(_example(config, ends, key, value))
        if any(each.settings.needs_gpu != settings.needs_gpu for each in examples):
            raise InputError("search.space: all trials share one cluster, and so one device")
        return cls({key: _dimension(key, each, examples) for key, each in given.items()}, examples)

    @property
    def size(self) -> float:
        """How many combinations there are."""
        return math.prod(each.size for each in self.dimensions.values())

    def values_of(self, settings: Settings) -> Values:
        """Those of the settings' values that are in the space, spelled as they are there."""
        found = {}
        for key, dimension in self.dimensions.items():
            own = _setting(settings, key)
            if isinstance(dimension, Choices):
                alike = [e.values[key] for e in self.examples if _setting(e.settings, key) == own]
            else:
                alike = [own] if own in dimension else []
            if alike:
                found[key] = alike[0]
        return found

    def describe(self) -> Iterator[str]:
        return (f"  {key}: {each}" for key, each in self.dimensions.items())
