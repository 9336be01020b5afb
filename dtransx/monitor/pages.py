"""Filling the templates, and laying out the charts that they draw as SVG.

Whatever a template is given is escaped, so a label is never markup.
"""

import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from hashlib import sha256
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dtransx.monitor import labels
from dtransx.triples.describe import counted

WIDTH, HEIGHT = 360, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, WIDTH - 16, 8, HEIGHT - 36


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{1 if seconds >= 1 else 2}f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "< 1%" if 0 < share <= 0.005 else "> 99%" if 0.995 <= share < 1 else f"{share:.0%}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dtransx.monitor"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["chart"] = chart
    environment.filters.update(
        clock=clock,
        digest=lambda script: b64encode(sha256(script.encode()).digest()).decode(),
        compact=compact,
        duration=_duration,
        printable=labels.text,
        words=labels.words,
        rule=labels.rule,
        counted=counted,
        commas="{:,.0f}".format,
        percent=_percent,
        chance=lambda value: "< 0.01" if value < 0.005 else f"{min(value, 0.99):.2f}",
        figure=lambda value: "–" if value is None else f"{value:.3f}",
    )
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def compact(value: float, digits: int = 3) -> str:
    """Such as 0.125, 48k or 1.5M."""
    value = float(f"{value:.{digits}g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    step: float
    start: float  # in the picture
    stop: float

    @classmethod
    def of(cls, values: Sequence[float], start: float, stop: float, whole: bool) -> "_Axis":
        """It includes zero, so that noise does not look like a trend."""
        low, high = min(0, *values), max(0, *values)
        high = high if high - low > 1e-30 else low + 1
        rough = max((high - low) / 5, 1 if whole else 0)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough * 0.999)
        top = high if whole else math.ceil(high / step) * step
        return cls(math.floor(low / step) * step, top, step, start, stop)

    def at(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.stop - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        count = int((self.high - self.low) / self.step + 1e-6) + 1
        values = (self.low + number * self.step for number in range(count))
        return [(self.at(value), compact(value)) for value in values]


def chart(
    series: Sequence[tuple[int, Sequence[Sequence[float]]]], epochs: int | None
) -> dict[str, Any] | None:
    """``series`` has a number and (epoch, value) points for each line."""
    points = [point for _, line in series for point in line]
    if not points:
        return None
    x = _Axis.of([epochs or 0, *(point[0] for point in points)], _LEFT, _RIGHT, whole=True)
    y = _Axis.of([point[1] for point in points], _BOTTOM, _TOP, whole=False)
    lines = [(number, [(x.at(a), y.at(b)) for a, b in line]) for number, line in series]
    return {"x": x, "y": y, "lines": lines, "width": WIDTH, "height": HEIGHT}
