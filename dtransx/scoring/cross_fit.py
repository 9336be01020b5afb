"""How good the answers are, in a run that has no test triples to tell.

The run's blend was fitted on the validation triples, and would flatter itself on them. So their
queries are cut in two, and each half is answered by a blend that was fitted on the other.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dtransx.cluster.executor import Executor
from dtransx.evidence.blend import Blend, fit_blend, query_hashes
from dtransx.evidence.classifier import Examples
from dtransx.evidence.index import both_ways
from dtransx.scoring import evidence_tasks as tasks
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.evidence import Classifiers, Sources
from dtransx.scoring.known import known_triples, split_batches
from dtransx.scoring.ranks import FILTERED
from dtransx.scoring.tasks import RANKED_AT_ONCE, rank_triples
from dtransx.scoring.typed import TypedEntities
from dtransx.store.arrays import read_arrays, write_arrays
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.manifest import CLASSIFIERS

FIRST_ANSWERS = 10  # of a query, whose probabilities are checked
_MOST_CHECKED = 1000  # queries


class FirstAnswers(NamedTuple):
    """A row for each query, with its best answers. A free place has a probability of 0."""

    probabilities: np.ndarray
    is_true: np.ndarray

    @classmethod
    def join(cls, parts: list["FirstAnswers"]) -> "FirstAnswers":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class CrossFit(NamedTuple):
    ranks: np.ndarray  # filtered, by validation triple and side
    first: FirstAnswers  # to a sample of the queries


@tasks.task
def _fit_without(unseen: np.ndarray, folder: Folder, names: list[str]) -> Blend:
    """The files of examples are thinned one by one, so two halves need the memory of one whole."""

    def read(name: str) -> Examples:
        examples = read_arrays(folder, name, Examples)
        is_used = ~np.isin(examples.queries, query_hashes(unseen))
        return Examples(*(each[is_used] for each in examples))

    blend = fit_blend(Examples.join(map(read, names)))
    # It is asked for the validation triples themselves, so no earlier sample has taken any.
    return blend._replace(taken=np.r_[np.zeros(len(blend.taken) - 1), -np.inf])


def _halves(edges: np.ndarray) -> list[np.ndarray]:
    """Positions, by the given entity: a query stays with its twin in an inverse relation."""
    return [np.flatnonzero(edges[:, 0] % 2 == half) for half in (0, 1)]


def _shares(
    executor: Executor, folders: list[Folder], edges: np.ndarray
) -> list[tuple[Folder, np.ndarray]]:
    """For each task, the folder of its blend and the positions of its edges."""
    return [
        (folder, half[own])
        for folder, half in zip(folders, _halves(edges), strict=True)
        for own in tasks.shares(executor, edges[half])
    ]


@tasks.task
def _first_answers(folder: Folder, edges: np.ndarray, sources: Sources) -> FirstAnswers:
    blend, parts = read_arrays(folder, CLASSIFIERS, Classifiers).blend, []
    for _, lists, is_true in tasks.marked_shortlists(edges, sources):
        found = blend.probabilities(lists)
        best = np.argsort(-found, axis=1, kind="stable")[:, :FIRST_ANSWERS]
        parts.append(
            FirstAnswers(*(np.take_along_axis(each, best, 1) for each in (found, is_true)))
        )
    return FirstAnswers.join(parts)


def cross_fit(
    executor: Executor,
    graph: StoredGraph,
    embedding: Embedding,
    sources: Any,
    fit: tasks.Fit,
    scratch: Folder,
) -> CrossFit:
    """Neither ``embedding`` nor ``sources`` may have learned the validation triples."""
    fitted, _ = tasks.validation_edges(graph, tasks.MOST_QUERIES)
    fits = [(fitted[own], scratch, fit.examples) for own in _halves(fitted)]
    folders = [scratch / "even", scratch / "odd"]
    for folder, blend in zip(folders, executor.map("cross-fit", _fit_without, fits), strict=True):
        write_arrays(folder, CLASSIFIERS, fit.classifiers._replace(blend=blend))

    ranks, known, typed = [], partial(known_triples, graph), TypedEntities.of(graph)
    for triples in split_batches(graph, "valid", RANKED_AT_ONCE):
        by_vectors = rank_triples(executor, embedding, known, triples, "rank-valid", typed)
        shares = _shares(executor, folders, both_ways(triples))
        ranks.append(
            tasks.rank_shares(executor, graph, shares, sources, triples, by_vectors[..., FILTERED])
        )

    edges, _ = tasks.validation_edges(graph, _MOST_CHECKED)
    calls = [(folder, edges[own], sources) for folder, own in _shares(executor, folders, edges)]
    first = FirstAnswers.join(executor.map("check-probabilities", _first_answers, calls))
    return CrossFit(np.concatenate(ranks), first)
