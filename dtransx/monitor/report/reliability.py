"""How often answers of each probability turn out to be held-out triples."""

from typing import Any

import numpy as np

from dtransx.kernels.model import HEAD, TAIL
from dtransx.scoring.cross_fit import FIRST_ANSWERS, FirstAnswers
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import OPEN
from dtransx.scoring.predict import Predictions, Predictor, are_known
from dtransx.store.manifest import EVIDENCE_INDEX

_EDGES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_FEWEST_IN_BAND = 20
_Z = 1.96


def _interval(true: int, count: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    middle, spread = true + _Z**2 / 2, _Z * np.sqrt(true * (count - true) / count + _Z**2 / 4)
    return (middle - spread) / (count + _Z**2), (middle + spread) / (count + _Z**2)


def bands(probabilities: np.ndarray, is_true: np.ndarray) -> list[dict[str, Any]]:
    """A band with few answers joins the one below it, and the lowest the one above."""
    places, starts, held = np.searchsorted(_EDGES, probabilities), [], 0
    for place, count in reversed(list(enumerate(np.bincount(places).tolist()))):
        if (held := held + count) >= _FEWEST_IN_BAND:
            starts.append(place)
            held = 0
    merged = np.searchsorted(sorted(starts)[1:], places, "right")
    rows = []
    for own in (merged == band for band in np.unique(merged)):
        count, true = int(own.sum()), int(is_true[own].sum())
        rows.append(
            {
                "answers": count,
                "probability": float(probabilities[own].mean()),
                "share": true / count,
                "interval": _interval(true, count),
            }
        )
    return rows


def cross_fitted(first: FirstAnswers) -> dict[str, Any]:
    is_answer = first.probabilities > 0
    return {
        "bands": bands(first.probabilities[is_answer], first.is_true[is_answer]),
        "answers": FIRST_ANSWERS,
        "queries": len(is_answer),
        "size": 1,
    }


def reliability(test: np.ndarray, most: int, loaded: LoadedRun) -> dict[str, Any]:
    """Of the best answers to at most so many of the test triples' queries."""
    predictor, graph = Predictor(loaded, FIRST_ANSWERS, blind_to="test"), loaded.graph
    test = test[~are_known(loaded, test, *predictor.left_out)].astype(np.int64)
    asked = np.stack([test, test])
    asked[TAIL, :, 2] = asked[HEAD, :, 0] = OPEN
    queries = np.random.default_rng(0).permutation(np.unique(asked.reshape(-1, 3), axis=0))[:most]
    found = Predictions(*map(np.concatenate, zip(*predictor.answer(queries), strict=True)))
    folder = loaded.run.folder / str(loaded.manifest.evidence)
    return {
        "bands": bands(found.probabilities, are_known(loaded, found.triples, "test")),
        "answers": FIRST_ANSWERS,
        "queries": len(queries),
        "size": graph.count("test") / folder.read_json(EVIDENCE_INDEX)["fitted_on"],
    }
