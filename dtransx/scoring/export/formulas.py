"""How to answer link queries from an export alone, as NumPy expressions for its manifest.

``e`` is an entity's vector. ``r``, ``w`` and ``M`` are one relation's rows of the model's tables.
"""

from collections.abc import Callable, Mapping
from typing import Any

from dtransx.kernels.model import Model

_SYMBOLS = {"relations": "r", "normals": "w", "matrices": "M"}
_POINTS = {"transh": "e - (w @ e) * w", "transr": "e @ M"}
_SIGNS = {"tail": ("+", "-"), "head": ("-", "+")}  # heads are found through the conjugate


def _parts(vector: str, dim: int, count: int) -> list[str]:
    return [f"{vector}[{n * dim // count}:{(n + 1) * dim // count}]" for n in range(count)]


def _joined(*parts: str) -> str:
    return f"np.concatenate([{', '.join(parts)}])"


def _complex_product(dim: int, side: str, c: str, d: str) -> str:
    (a, b), (plus, minus) = _parts("e", dim, 2), _SIGNS[side]
    return _joined(f"{a} * {c} {minus} {b} * {d}", f"{b} * {c} {plus} {a} * {d}")


def _translation(dim: int, side: str) -> str:
    return f"e {_SIGNS[side][0]} r"


def _simple(dim: int, side: str) -> str:
    (a, b), (c, d) = _parts("e", dim, 2), _parts("r", dim, 2)[:: 1 if side == "tail" else -1]
    return _joined(f"{b} * {d}", f"{a} * {c}")


def _quate(dim: int, side: str) -> str:
    (a, b, c, d), (s, i, j, k) = _parts("e", dim, 4), _parts("r", dim, 4)
    plus, minus = _SIGNS[side]
    product = _joined(
        f"{a} * {s} {minus} {b} * {i} {minus} {c} * {j} {minus} {d} * {k}",
        f"{b} * {s} {plus} {a} * {i} {plus} {c} * {k} {minus} {d} * {j}",
        f"{c} * {s} {plus} {a} * {j} {plus} {d} * {i} {minus} {b} * {k}",
        f"{d} * {s} {plus} {a} * {k} {plus} {b} * {j} {minus} {c} * {i}",
    )
    return f"{product} / np.tile(np.linalg.norm(r.reshape(4, -1), axis=0), 4)"


_QUERIES: dict[str, Callable[[int, str], str]] = {
    "transe": _translation,
    "transh": _translation,
    "transr": _translation,
    "distmult": lambda dim, side: "e * r",
    "rgcn": lambda dim, side: "e * r",
    "complex": lambda dim, side: _complex_product(dim, side, *_parts("r", dim, 2)),
    "rotate": lambda dim, side: _complex_product(dim, side, "np.cos(r)", "np.sin(r)"),
    "simple": _simple,
    "quate": _quate,
}
_SCORES = {
    "dot": "query @ point",
    "l1": "-np.abs(query - point).sum()",
    "l2": "-np.linalg.norm(query - point)",
    "modulus": "-np.hypot(*(query - point).reshape(2, -1)).sum()",
}


def link_queries(settings: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """``settings`` is the run's ``model`` section. ConvE and users' models have no formulas."""
    name, query = settings["name"], _QUERIES.get(settings["name"])

    def direction(side: str, prefix: str) -> dict[str, Any]:
        symbols = _SYMBOLS if query else {}
        return {
            "rows": {symbols.get(t.name, t.name): prefix + t.name for t in model.relations},
            "side": side,
            "point": (_POINTS[name] if model.project else "e") if query else None,
            "query": query(model.dim, side) if query else None,
        }

    return {
        "metric": model.metric.name,
        "score": _SCORES.get(model.metric.name),
        "tail": direction("tail", ""),
        "head": direction("tail", "inverse_") if settings["inverse"] else direction("head", ""),
    }
