"""What ``search`` is asked for. ``check`` shows it too, so this needs no Optuna."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from dtransx.config.search import Search
from dtransx.config.stated import Config, Raw, flatten, stated
from dtransx.errors import InputError
from dtransx.pipeline.request import Request
from dtransx.pipeline.resume import refuse_changed_origin
from dtransx.triples.reading.fingerprint import changed
from dtransx.tuning.search.record import Record
from dtransx.tuning.search.space import Space

NO_VALIDATION = (
    "a search chooses on validation triples, and there are none; give data.valid or "
    "data.split.valid"
)
NO_TEST = (
    "there are no test triples, so the winner will have only the figure that chose it; give "
    "data.test or data.split.test before the search begins"
)
_FREE = ("data.", "cluster.", "output.", "training.checkpoint_seconds.", "training.start_from.")
_ADVICE = "choose another output, or begin a new search with --overwrite"


def missing_extra() -> str | None:
    absent = [name for name in ("optuna", "matplotlib") if find_spec(name) is None]
    return f"a search needs {absent[0]}: pip install 'dtransx[search]'" if absent else None


@dataclass(frozen=True)
class SearchRequest:
    config: Raw  # as stated, without its search section
    request: Request
    search: Search
    space: Space

    @classmethod
    def of(cls, config: Config, overrides: Sequence[str]) -> "SearchRequest":
        raw = stated(config, overrides)
        request = replace(Request.of(raw, ()), is_compared=True)
        raw.pop("search", None)
        settings = request.settings
        return cls(raw, request, settings.search or Search(), Space.of(raw, settings))

    @property
    def trials(self) -> int:
        """No combination is tried twice."""
        return int(min(self.search.trials, self.space.size))

    @property
    def at_once(self) -> int:
        """At most; the workers may allow fewer."""
        return min(self.search.parallel, self.trials)

    @property
    def seeds(self) -> list[int]:
        return [self.request.settings.training.seed + n for n in range(self.search.seeds)]

    @cached_property
    def fixed(self) -> dict[str, Any]:
        """All that recorded trials depend on, but for the data and any origin."""
        found = {k: v for k, v in flatten(self.config) if not f"{k}.".startswith(_FREE)}
        found["groups"] = len(self.config["groups"])
        found |= {f"search.space: {k}": str(each) for k, each in self.space.dimensions.items()}
        for sources in (self.request.sources, *(each.sources for each in self.space.examples)):
            found |= {f"the code in {path}": code for path, code in sources.items()}
        return json.loads(json.dumps(found))

    def refuse_changes(self, record: Record, inputs: dict[str, Any]) -> None:
        settings = self.request.settings
        before, now = record.fixed, self.fixed
        keys = (key for key in sorted({*before, *now}) if before.get(key) != now.get(key))
        if name := changed(record.inputs, inputs) or next(keys, None):
            raise InputError(
                f"{name} has changed since the search in {settings.output} began; {_ADVICE}"
            )
        if bool(record.origin) != bool(settings.training.start_run):
            raise InputError(f"training.start_from was added or removed; {_ADVICE}")
        refuse_changed_origin(record.origin, settings)

    def describe(self, at_once: int) -> Iterator[str]:
        every = ", one for each combination" * (self.trials == self.space.size)
        yield (
            f"search: trials {self.trials}{every}, at once {at_once}, "
            f"seeds {len(self.seeds)}, prune {self.search.prune}"
        )
        yield from self.space.describe()
