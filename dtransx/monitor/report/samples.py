"""The model's answers to a few queries, which are chosen without a look at the answers."""

from typing import Any

import numpy as np

from dtransx.monitor.labels import display_names
from dtransx.scoring.known import split_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import OPEN
from dtransx.scoring.predict import Predictor, are_known

_QUERIES, _ANSWERS = 6, 5
SEARCHED = 1000  # answers, for the place of the true one


def choose(triples: np.ndarray) -> np.ndarray:
    """One of each of the most common relations."""
    relations, rng = triples[:, 1], np.random.default_rng(0)
    distinct, counts = np.unique(relations, return_counts=True)
    common = distinct[np.argsort(-counts, kind="stable")[:_QUERIES]]
    return triples[[rng.choice(np.flatnonzero(relations == each)) for each in common]]


def predictions(split: str, triples: np.ndarray | None, loaded: LoadedRun) -> list[dict[str, Any]]:
    """The best tails for some triples of a split, whose answers are marked, and not left out.

    Without ``triples``, they are training triples, and no answer is left out.
    """
    graph = loaded.graph
    if triples is None:
        triples = choose(split_triples(graph, split, 1000))
        predictor = Predictor(loaded, SEARCHED, include_known=True)
    else:
        predictor = Predictor(loaded, SEARCHED, blind_to=split)
    queries = triples.astype(np.int64)
    queries[:, 2] = OPEN
    (found,) = predictor.answer(queries)
    is_asked = found.triples[:, 2] == triples[found.queries, 2]
    shown = np.flatnonzero((found.ranks <= _ANSWERS) | is_asked)
    unplaced = np.setdiff1d(np.arange(len(triples)), found.queries[is_asked])
    listed = np.concatenate([found.triples[shown], triples[unplaced]])
    columns = {
        "query": [*found.queries[shown].tolist(), *unplaced.tolist()],
        "rank": [*found.ranks[shown].tolist(), *[None] * len(unplaced)],
        "probability": [None] * len(listed),
        "is_true": are_known(loaded, listed, split).tolist(),
    }
    if loaded.evidence:
        columns["probability"][: len(shown)] = found.probabilities[shown].tolist()
    names = display_names(graph.entities, np.r_[triples[:, 0], listed[:, 2]])
    relations = display_names(graph.relations, triples[:, 1])
    samples: list[dict[str, Any]] = [
        {"head": head, "relation": relation, "answers": []}
        for head, relation in zip(names, relations, strict=False)
    ]
    for at, name in enumerate(names[len(triples) :]):
        answer = {key: column[at] for key, column in columns.items()}
        samples[answer["query"]]["answers"].append(answer | {"name": name})
    return samples
