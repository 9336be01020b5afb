"""``history.csv``: a row for each round up to the last checkpoint, and curves of bounded size."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from dtransx.configurator.layout import Layout
from dtransx.monitor.log import AppendedFile
from dtransx.shards.replica import StepStats
from dtransx.store.manifest import HISTORY
from dtransx.store.run import RunFolder

_POINTS = 200  # of a curve
_GROUP_CURVES, _GROUP_ROWS = 8, 32
_ROWS_AT_ONCE = 1024
COLUMNS = ("round", "epoch", "loss", "valid_mrr", "seconds", "triples")
ROUND, EPOCH, LOSS, MRR, SECONDS, TRIPLES = range(len(COLUMNS))
GROUP_COLUMNS = ("triples", "training_seconds", "waiting_seconds")

OnEpoch = Callable[[dict[str, Any]], object]


def _cell(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.0f}" if value.is_integer() else f"{value:.7g}"


def _named(names: Sequence[str], row: np.ndarray) -> dict[str, Any]:
    """Counts are integers. A round that was not validated has no ``valid_mrr``."""
    return {
        name: int(value) if name.endswith(("round", "epoch", "triples")) else value
        for name, value in zip(names, row.tolist(), strict=True)
        if not math.isnan(value)
    }


class History:
    """Call ``rewind`` first, then ``add`` as rounds end, and ``save`` with checkpoints."""

    def __init__(
        self,
        run: RunFolder,
        layout: Layout,
        stride: int,
        warn: Callable[[str], None],
        on_epoch: OnEpoch | None = None,
    ) -> None:
        self._run, self._layout, self._stride, self._warn = run, layout, stride, warn
        self._names = column_names(len(layout.powers))
        self._file = AppendedFile(run, HISTORY, warn)
        self._on_epoch, self._told_epoch = on_epoch, 0
        self._clear()

    def _clear(self) -> None:
        self._unsaved: list[np.ndarray] = []
        self._untold: list[np.ndarray] = []
        self._curve, self._width = np.empty((0, len(self._names))), 1
        self._validations: list[list[float]] = []
        self._intact_bytes = 0

    def rewind(self, epoch: int) -> None:
        """Go back to a checkpoint: the rounds after it will be trained again."""
        self._clear()
        try:
            if self._run.folder.exists(HISTORY):
                with self._run.folder.open(HISTORY) as file:
                    rows = self._read(file, epoch)
                    while some := list(islice(rows, _ROWS_AT_ONCE)):
                        self._add_to_curves(np.array(some))
                self._run.cut(HISTORY, self._intact_bytes)
        except OSError as error:
            return self._file.give_up(error)
        if not self._intact_bytes:
            self._file.append(",".join(self._names) + "\n")
        reached = int(self._curve[-1, EPOCH]) if len(self._curve) else 0
        if reached < epoch:
            self._warn(f"{HISTORY} lacks epochs {reached + 1} to {epoch}, and so will the curves")

    def _read(self, file: Iterable[bytes], epoch: int) -> Iterator[list[float]]:
        """The rows up to that epoch, or up to a line that was cut off or damaged."""
        for number, line in enumerate(file):
            cells = line.decode(errors="replace").rstrip().split(",")
            if not line.endswith(b"\n") or len(cells) != len(self._names):
                return
            if number:
                try:
                    row = [float(cell or "nan") for cell in cells]
                except ValueError:
                    return
                if row[EPOCH] > epoch or not math.isfinite(sum(row[:MRR] + row[MRR + 1 :])):
                    return
                yield row
            elif cells != self._names:
                return
            self._intact_bytes += len(line)

    def _add_to_curves(self, rows: np.ndarray) -> None:
        self._validations += rows[np.isfinite(rows[:, MRR])][:, [EPOCH, MRR]].tolist()
        self._curve = _pooled(np.vstack([self._curve, rows]), self._width)
        while len(self._curve) > _POINTS:
            self._width *= 2
            self._curve = _pooled(self._curve, self._width)

    def add(self, stats: Sequence[StepStats], epochs: range, seconds: float) -> None:
        rows = round_rows(stats, epochs, seconds, self._stride, self._layout.pib.nodes)
        self._unsaved.append(rows)
        if self._on_epoch:
            self._untold.extend(rows)  # as views, which ``validated`` completes too
        self._add_to_curves(rows)

    def validated(self, mrr: float) -> None:
        """Of the round that was added last."""
        row = self._unsaved[-1][-1]
        row[MRR] = mrr
        self._validations.append([float(row[EPOCH]), mrr])

    def tell(self) -> None:
        """Pass the new rows to ``on_epoch``, but not those of lost work that was repeated."""
        rows, self._untold = self._untold, []
        for row in rows:
            if self._on_epoch and row[EPOCH] > self._told_epoch:
                self._on_epoch(_named(self._names, row))
                self._told_epoch = row[EPOCH]

    def save(self) -> None:
        """Call this before a checkpoint is published, so that the file is never behind it."""
        rows = (row for some in self._unsaved for row in some.tolist())
        if text := "".join(",".join(map(_cell, row)) + "\n" for row in rows):
            self._file.append(text, durable=True)
        self._unsaved = []

    def overview(self) -> dict[str, Any]:
        """What the pages draw, as JSON. Of many groups, it has those that hold up the others."""
        curve, layout = self._curve, self._layout
        triples, training, waiting = _by_group(curve)
        slowest = np.argsort(-training.sum(axis=0), kind="stable").tolist()

        def speeds(group: int) -> list[list[float]]:
            took = training[:, group] > 0
            speed = triples[took, group] / training[took, group]
            return np.column_stack([curve[took, EPOCH], speed.round()]).tolist()

        def totals(group: int) -> dict[str, Any]:
            return {
                "number": group,
                "nodes": layout.pib.nodes[group],
                "threads": layout.threads[group],
                "share": layout.powers[group] / sum(layout.powers),
                "triples": triples[:, group].sum(),
                "training": training[:, group].sum(),
                "waiting": waiting[:, group].sum(),
            }

        step = len(self._validations) // _POINTS + 1
        return {
            "round": int(curve[-1, ROUND]) if len(curve) else 0,
            "stride": self._stride,
            "seconds": curve[:, SECONDS].sum(),
            "waiting": np.average(waiting.sum(axis=0), weights=layout.pib.nodes),
            "loss": curve[:, [EPOCH, LOSS]].tolist(),
            "validation": self._validations[::-step][::-1],
            "speeds": [(group, speeds(group)) for group in sorted(slowest[:_GROUP_CURVES])],
            "groups": [totals(group) for group in sorted(slowest[:_GROUP_ROWS])],
            "group_count": len(slowest),
        }


def column_names(groups: int) -> list[str]:
    """Of a row of the history, which describes one round."""
    return [*COLUMNS, *(f"group{g}_{name}" for g in range(groups) for name in GROUP_COLUMNS)]


def _by_group(rows: np.ndarray) -> np.ndarray:
    """Indexed by the column in ``GROUP_COLUMNS``, the row and the group."""
    each = len(GROUP_COLUMNS)
    return np.stack([rows[:, len(COLUMNS) + column :: each] for column in range(each)])


def round_rows(
    stats: Sequence[StepStats], epochs: range, seconds: float, stride: int, nodes: Sequence[int]
) -> np.ndarray:
    """The rounds of ``stride`` epochs in a window that took ``seconds``.

    A group trains for as long as its average node computes, and then waits for the slowest group.
    One that reports nothing has no replica to merge, and its nodes may be helping another.
    Only the window is timed as a whole, so its rounds share the rest of its time equally.
    """
    epoch, group, triples, loss, busy = (
        np.array([getattr(step, name) for step in stats], float)
        for name in ("epoch", "group", "triples", "loss", "seconds")
    )
    first = epochs.start // stride
    numbers = np.arange(first, epochs[-1] // stride + 1) + 1
    ends, place = np.minimum(numbers * stride, epochs.stop), epoch.astype(int) // stride - first
    count, cell = len(numbers), place * len(nodes) + group.astype(int)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, count * len(nodes)).reshape(count, -1)

    trained, training = total(triples), total(busy) / np.asarray(nodes)
    slowest = training.max(axis=1)
    if slowest.sum() > seconds:  # a group had the help of other groups' nodes
        training, slowest = (each * seconds / slowest.sum() for each in (training, slowest))
    wall = slowest + max(seconds - slowest.sum(), 0) / count
    is_last = epoch + 1 == ends[place]
    mean = total(loss * is_last).sum(axis=1) / np.maximum(total(triples * is_last).sum(axis=1), 1)
    waiting = (slowest[:, None] - training) * (trained > 0)
    groups = np.stack([trained, training, waiting], axis=2).reshape(count, -1)
    unknown = np.full(count, np.nan)
    return np.column_stack([numbers, ends, mean, unknown, wall, trained.sum(axis=1), groups])


def _pooled(rows: np.ndarray, width: int) -> np.ndarray:
    """A row for every ``width`` rounds: it adds up their amounts, and ends as the last one does."""
    starts = np.flatnonzero(np.diff((rows[:, ROUND] - 1) // width, prepend=-1))
    sums = np.add.reduceat(rows[:, SECONDS:], starts)
    return np.hstack([rows[np.append(starts[1:], len(rows)) - 1, :SECONDS], sums])
