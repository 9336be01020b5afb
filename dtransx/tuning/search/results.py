"""What a search leaves for its user: the table of trials, the winner's config and its figures."""

import io
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import pyarrow as pa
import yaml

from dtransx.config.settings import Settings
from dtransx.config.stated import Raw
from dtransx.scoring.output import write_csv
from dtransx.tuning.search.record import Record, Trial
from dtransx.tuning.search.space import Space, as_text


def spread(values: Sequence[float]) -> dict[str, float | None]:
    """The mean, and the sample standard deviation where there is one."""
    return {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else None}


def describe_spread(values: Sequence[float]) -> str:
    mean, std = spread(values).values()
    return f"{mean:.4f}" + ("" if std is None else f" ± {std:.4f}")


def _over_seeds(splits: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Of one split's entry in each seed's ``metrics.json``."""
    figures = {
        kind: {
            name: None if value is None else spread([each[kind][name] for each in splits])
            for name, value in splits[0][kind].items()
        }
        for kind in ("raw", "filtered")
        if kind in splits[0]
    }
    return splits[0] | figures


def tested(winner: Trial, seeds: int) -> dict[str, Any]:
    """The winner's test figures, laid out as in ``metrics.json``."""
    runs, found = winner.metrics[:seeds], {}
    if all("test" in each for each in runs):
        found["test"] = _over_seeds([each["test"] for each in runs])
    if all("test" in each.get("answers", {}) for each in runs):
        found["answers"] = {"test": _over_seeds([each["answers"]["test"] for each in runs])}
    return found


def _column(values: list[Any]) -> list[Any]:
    """Numbers stay numbers, since text that begins with a minus gets an apostrophe."""
    are_numbers = all(type(each) in (int, float) for each in values)
    return values if are_numbers else list(map(as_text, values))


def table(record: Record, space: Space, seeds: int) -> bytes:
    trials, best = record.trials, record.result and record.result["trial"]
    spreads = [spread(t.mrrs[:seeds]) if len(t.mrrs) >= seeds else {} for t in trials]
    columns = {
        "trial": [t.number for t in trials],
        "state": ["best" if t.number == best else t.state for t in trials],
        **{key: _column([t.values[key] for t in trials]) for key in space.dimensions},
        "valid_mrr": [t.mrr for t in trials],
        "valid_mrr_mean": [each.get("mean") for each in spreads],
        "valid_mrr_std": [each.get("std") for each in spreads],
        "epochs": [t.epochs for t in trials],
        "seconds": [round(t.seconds, 1) for t in trials],
        "error": [t.error for t in trials],
    }
    write_csv([pa.table(columns)], file := io.BytesIO())
    return file.getvalue()


def best_config(config: Raw, settings: Settings, ran: Raw, output: str) -> bytes:
    """The stated ``config`` of the winner's first run, with the layout of the settings it ``ran``.

    Left open, the layout would be that of all the workers, and not of a trial's share of them.
    As in a run's own config, URLs lose their secrets.
    """
    data = settings.data.model_dump(mode="json", exclude_defaults=True)
    groups = [
        stated | {key: chosen[key] for key in ("nodes", "threads", "hands")}
        for stated, chosen in zip(config["groups"], ran["groups"], strict=False)
    ]
    config = config | {"data": data, "groups": groups, "output": output}
    note = "# The winner of dtransx search, which rewrites this file: edit a copy.\n"
    return (note + yaml.safe_dump(config, sort_keys=False, allow_unicode=True)).encode()
