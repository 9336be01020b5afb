"""One look for the plots in the docs. Needs the ``benchmarks`` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

IMAGES = Path(__file__).parent.parent / "docs" / "images"
_STYLE = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "dtransx",  # the same figures give the same file
}


@contextmanager
def plot(path: Path, panels: int = 1) -> Iterator[list[Axes]]:
    """Axes side by side, saved as SVG on leaving, above a legend of the first one's labels."""
    with matplotlib.style.context(["tableau-colorblind10", _STYLE]):
        figure = Figure(figsize=(2 + 3.5 * panels, 3.6), layout="constrained")
        axes = list(figure.subplots(1, panels, squeeze=False)[0])
        yield axes
        lines, labels = axes[0].get_legend_handles_labels()
        figure.legend(lines, labels, loc="outside lower center", ncols=2 * panels)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
