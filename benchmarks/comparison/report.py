"""From the measurements to medians and ratios, as Markdown, as JSON and as a plot."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

from plots import plot

from comparison.case import Found
from comparison.parts import PARTS, RATE
from comparison.record import Record
from comparison.work import BIGGRAPH, FAST_TRANSX, GOAL, NEAR_GOAL, OURS, PYKEEN

_NAMES = {"wn18": "WN18", "fb15k237": "FB15k-237", "umls": "UMLS"}
_NO_FIGURE = "-"


def _summary(repeats: list[Found]) -> dict[str, Any]:
    values = [found["value"] for found in repeats]
    summary = {"median": median(values), "min": min(values), "max": max(values)}
    for key in ("mrr", "mr", "training"):
        if some := [found[key] for found in repeats if key in found]:
            summary[key] = median(some)
    return summary | {"repeats": len(values)}


def _rival(sides: dict[str, Any]) -> str | None:
    """The other side, or the quickest of several."""
    others = [side for side in sides if side != OURS]
    return min(others, key=lambda side: sides[side]["median"], default=None)


def _comparisons(record: Record) -> Iterator[dict[str, Any]]:
    for name, part in PARTS.items():
        for (graph, threads), found in record.of(name).items() if part.target else ():
            sides = {side: _summary(repeats) for side, repeats in found.items()}
            rival, ratio = _rival(sides), None
            if rival and OURS in sides and (name != "quality" or sides[OURS]["mrr"] >= GOAL):
                ratio = sides[OURS]["median"] / sides[rival]["median"]
                ratio = ratio if part.unit == RATE else 1 / ratio
            case = {"part": name, "graph": graph, "threads": threads, "unit": part.unit}
            # A peer that ends short of the goal would need longer, so its time is a lower bound.
            is_bound = name == "quality" and rival and sides[rival]["mrr"] < NEAR_GOAL
            result = {"ratio": ratio, "is_lower_bound": bool(is_bound), "target": part.target}
            yield case | {"sides": sides, "against": rival} | result


def _figure(side: dict[str, Any] | None, unit: str) -> str:
    """The median, and half the range as a share of it."""
    if side is None:
        return _NO_FIGURE
    middle = side["median"]
    text = f"{float(f'{middle:.3g}'):,.0f}/s" if unit == RATE else f"{middle:.2f} s"
    spread = f" ±{(side['max'] - side['min']) / 2 / middle:.0%}" * (side["repeats"] > 1)
    return text + spread


def _quality(side: dict[str, Any] | None) -> str:
    if side and "mr" in side:
        return f"MR {side['mr']:.1f}"
    return f"{side['mrr']:.3f}" if side and "mrr" in side else _NO_FIGURE


def _table(head: str, rows: Iterable[Iterable[object]]) -> str:
    lines = ["| " + " | ".join(map(str, cells)) + " |\n" for cells in rows]
    return f"| {head} |\n{'|---' * len(head.split('|'))}|\n{''.join(lines)}\n" * bool(lines)


def _ratio_row(each: dict[str, Any]) -> list[object]:
    pair, ratio = [each["sides"].get(side) for side in (OURS, each["against"])], each["ratio"]
    over, verdict = ("over ", " (not shown)") if each["is_lower_bound"] else ("", " (missed)")
    missed = verdict * (None not in pair and (ratio is None or ratio < each["target"]))
    return [
        PARTS[each["part"]].title,
        _NAMES.get(each["graph"], each["graph"]),
        each["threads"],
        each["against"] or _NO_FIGURE,
        *(_figure(side, each["unit"]) for side in pair),
        _NO_FIGURE if ratio is None else f"{over}{ratio:.{2 if ratio < 2 else 1}f}",
        f"{each['target']:g}{missed}",
        " / ".join(map(_quality, pair)),
    ]


def _markdown(comparisons: list[dict[str, Any]], checks: list[Found], setups: list[str]) -> str:
    wholes = (
        (name, each["threads"], _figure(side, ""), f"{side['training']:.1f} s", _quality(side))
        for each in comparisons
        if each["part"] == "quality"
        for name, side in each["sides"].items()
    )
    ranks = (
        (
            each["model"],
            f"{each['ranks']:,}",
            each["differing"],
            f"{each['largest']:g}",
            "{:.6f} / {:.6f}".format(*each["mrrs"]),
        )
        for each in checks
    )
    head = "Work | Graph | Threads | Against | dtransx | The other | Ratio | Target | MRR of each"
    return (
        _table(head, map(_ratio_row, comparisons))
        + _table("From text file | Threads | Whole command | Of it training | Test MRR", wholes)
        + _table("Model | Ranks compared | Different | By at most | MRR: dtransx / PyKEEN", ranks)
        + "".join(f"- {setup}\n" for setup in setups)
    )


def write(record: Record, folder: Path) -> str:
    """Writes ``peers.json`` and ``peers.md``, and returns the latter's text."""
    comparisons = list(_comparisons(record))
    checks = [
        {"model": PARTS[turn.part].title} | found
        for turn, found in record.found.items()
        if "differing" in found
    ]
    setups = sorted({setup for found in record.found.values() for setup in found["setup"]})
    whole = {"comparisons": comparisons, "ranks": checks, "setup": setups}
    (folder / "peers.json").write_text(json.dumps(whole, indent=1))
    text = _markdown(comparisons, checks, setups)
    (folder / "peers.md").write_text(text)
    return text


def draw(record: Record, path: Path) -> None:
    """MRR against the whole command's time, on the most threads that have a curve."""
    curves: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for turn, found in record.found.items():
        if "curve" in found and turn.repeat == 0:
            curves[turn.threads][turn.side] += map(tuple, found["curve"])  # saved ones are lists
    if not curves:
        return
    threads = max(curves)
    with plot(path) as (axes,):
        for side in (OURS, FAST_TRANSX, BIGGRAPH, PYKEEN):
            if points := sorted(curves[threads][side]):
                axes.plot(*zip(*points, strict=True), marker="o", label=side)
        axes.axhline(GOAL, color="grey", linestyle=":")
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(f"Whole command on {threads} thread{'s' * (threads > 1)}, seconds")
        axes.set_ylabel("Filtered test MRR on FB15k-237")
