"""``trials.png``: the trials' curves, and their MRR by trial and by each setting."""

import io
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dtransx.tuning.search.record import COMPLETE, STOPPED, Record, Trial
from dtransx.tuning.search.space import Choices, Interval, Space, as_text

_COLUMNS, _LONGEST_TICK = 2, 24
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}

Kinds = list[tuple[str, str, list[Trial]]]  # each with its name and its colour


def _curves(axes: Axes, kinds: Kinds) -> None:
    for _, colour, trials in kinds:
        for trial in filter(lambda trial: trial.curve, trials):
            axes.plot(*zip(*trial.curve, strict=True), ".-", color=colour, linewidth=1)
    axes.set_xlabel("epoch")


def _points(axes: Axes, kinds: Kinds, title: str, place: Callable[[Trial], float]) -> None:
    for name, colour, trials in kinds:
        if trials := [trial for trial in trials if trial.mrr is not None]:
            mrrs: list[Any] = [trial.mrr for trial in trials]
            axes.scatter(list(map(place, trials)), mrrs, color=colour, label=name)
    axes.set_xlabel(title)


def _setting(axes: Axes, kinds: Kinds, key: str, dimension: Choices | Interval) -> None:
    if isinstance(dimension, Choices):
        _points(axes, kinds, key, lambda trial: dimension.encode(trial.values[key]))
        ticks = [as_text(value)[-_LONGEST_TICK:] for value in dimension.values]
        axes.set_xticks(range(len(ticks)), ticks)
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    else:
        _points(axes, kinds, key, lambda trial: trial.values[key])
        if dimension.log:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.set_xticks([dimension.low, *_powers_within(dimension), dimension.high])


def _powers_within(interval: Interval) -> list[float]:
    """Those of ten that are clear of its ends."""
    return [10.0**n for n in range(-38, 39) if 1.6 * interval.low < 10.0**n < interval.high / 1.6]


def plot(record: Record, space: Space, winner: Trial) -> bytes:
    def in_state(state: str) -> list[Trial]:
        return [trial for trial in record.trials if trial.state == state]

    kinds = [
        ("stopped early", "#aeb6c2", in_state(STOPPED)),
        ("complete", "#1f6fb5", in_state(COMPLETE)),
        ("best over the seeds", "#e08a00", [winner]),
    ]
    panels = 2 + len(space.dimensions)
    rows = -(-panels // _COLUMNS)
    with rc_context(_STYLE):
        figure = Figure(figsize=(5 * _COLUMNS, 3.2 * rows), layout="constrained")
        curves, by_trial, *rest = (figure.add_subplot(rows, _COLUMNS, n + 1) for n in range(panels))
        _curves(curves, kinds)
        _points(by_trial, kinds, "trial", lambda trial: trial.number)
        by_trial.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside upper center", ncols=len(kinds), frameon=False)
        for axes, (key, dimension) in zip(rest, space.dimensions.items(), strict=True):
            _setting(axes, kinds, key, dimension)
        figure.supylabel("validation MRR, with the first seed")
        figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()
