"""The tasks of the evidence stage. No result depends on how the work is cut among them.

Their last argument is a Dask delayed, so that a worker's threads share one index of the graph.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, wraps
from math import prod
from typing import Any, NamedTuple, TypeVar

import dask
import numpy as np

from dtransx.cluster.executor import Executor
from dtransx.cluster.memory import in_turn
from dtransx.evidence import pairs
from dtransx.evidence.blend import Shortlists, fit_blend, query_hashes
from dtransx.evidence.classifier import Examples
from dtransx.evidence.index import GraphIndex, both_ways, distinct_queries
from dtransx.evidence.rules import Rules, count_rules
from dtransx.grid import even_ranges
from dtransx.kernels.model import TAIL
from dtransx.kernels.threads import one_blas_thread
from dtransx.scoring.answers import answer_ranks
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.evidence import Classifiers, Evidence, Sources, index_of
from dtransx.scoring.known import has_loops, known_triples
from dtransx.store.arrays import read_arrays, write_arrays
from dtransx.store.folder import Folder
from dtransx.store.graph import StoredGraph
from dtransx.store.manifest import CLASSIFIERS, RULES

Result = TypeVar("Result")

MOST_QUERIES, _MOST_PAIR_QUERIES = 20_000, 3000  # of the validation triples, to fit on
FEWEST_ANSWERS = 10  # on their shortlists
_SMALL_TABLE = 48 << 20  # bytes, which are not read again for each batch
_TASKS_PER_THREAD = 4
_FEWEST_PER_TASK, _MOST_PER_TASK = 200, 2000  # queries


def task(function: Callable[..., Result]) -> Callable[..., Result]:
    """It waits for memory beside the index, which its last argument is or has."""

    @wraps(function)
    def waiting(*arguments: Any) -> Result:
        shared = arguments[-1].index if isinstance(arguments[-1], Sources) else arguments[-1]
        held = sum(array.nbytes for array in shared) if isinstance(shared, GraphIndex) else 0
        with in_turn(beside=held), one_blas_thread():
            return function(*arguments)

    return waiting


def _later(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(partial(function, *arguments), name=name, pure=False)()


@task
def _count(relations: int, roles: range, index: GraphIndex) -> Rules:
    return count_rules(index, relations, roles)


def write_rules(executor: Executor, graph: StoredGraph, folder: Folder) -> None:
    """Count the rules of the graph's learned triples."""
    relations, index = len(graph.relations), _later("index-graph", index_of, graph)
    ranges = even_ranges(2 * relations, min(2 * relations, _TASKS_PER_THREAD * executor.threads))
    calls = [(relations, roles, index) for roles in ranges]
    write_arrays(folder, RULES, Rules.join(executor.stream("count-rules", _count, calls)))


def _read_sources(embedding: Embedding, graph: StoredGraph, folder: Folder, blind: bool) -> Sources:
    rules, on_cpu = read_arrays(folder, RULES, Rules), replace(embedding, on_gpu=False)
    if 4 * prod(on_cpu.entities.shape) <= _SMALL_TABLE:
        on_cpu = on_cpu.in_memory()
    return Sources(on_cpu, index_of(graph), rules, has_loops(graph), graph, blind)


def sources_on_workers(
    embedding: Embedding, graph: StoredGraph, folder: Folder, blind: bool = False
) -> Any:
    """A delayed ``Sources``, with the rules in that folder."""
    return _later("index-graph", _read_sources, embedding, graph, folder, blind)


def shares(executor: Executor, edges: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of some edges or queries, for each task. It has whole queries, by role."""
    queries, rows = distinct_queries(edges)
    count = min(_TASKS_PER_THREAD * executor.threads, len(queries) // _FEWEST_PER_TASK)
    for some in even_ranges(len(queries), max(count, -(-len(queries) // _MOST_PER_TASK), 1)):
        if some:
            yield np.flatnonzero((rows >= some.start) & (rows < some.stop))


def marked_shortlists(
    edges: np.ndarray, sources: Sources
) -> Iterator[tuple[np.ndarray, Shortlists, np.ndarray]]:
    """In batches: the edges' queries, their shortlists, and which candidates the edges lead to."""
    queries, rows = distinct_queries(edges)
    held_out = rows << 32 | edges[:, 2]
    for some in sources.batches(len(queries)):
        lists = sources.shortlists(queries[some])
        is_true = np.isin(np.arange(len(queries))[some, None] << 32 | lists.ids, held_out)
        yield queries[some], lists, is_true


def _blend_examples(edges: np.ndarray, sources: Sources) -> Iterator[Examples]:
    for queries, lists, is_true in marked_shortlists(edges, sources):
        yield lists.examples(queries, is_true)


def _pair_examples(
    sample: pairs.QuerySample, share: float, edges: np.ndarray, sources: Sources
) -> Iterator[Examples]:
    """True ones for held-out edges, of which these are a ``share``; false ones for bare queries."""
    index, are_true = sources.index, edges.shape[1] == 3
    queries, rows = distinct_queries(edges)
    for some in sources.batches(len(queries)):
        asked, lists = queries[some], sources.shortlists(queries[some])
        if are_true:
            own = np.column_stack([rows - some.start, edges[:, 2]])
            own = own[(rows >= some.start) & (rows < some.stop)]
        else:
            own = pairs.sample_tails(asked, lists, index.entities)
        own = own[np.lexsort(own.T[::-1])]
        drawn = np.column_stack([asked[own[:, 0]], own[:, 1]])
        is_open = sources.is_possible(drawn) & ~index.has(drawn)
        own, drawn = own[is_open], drawn[is_open]
        chances = sample.chances(index, sources.rules, drawn[:, :2])
        chances *= pairs.tail_chances(lists, own, index.entities) / share
        features = sources.pair_features(sample.classifier, drawn >> [0, 1, 0])
        yield Examples(features, np.full(len(own), are_true), chances, query_hashes(drawn))


@task
def _write_examples(
    folder: Folder,
    name: str,
    make: Callable[[np.ndarray, Sources], Iterable[Examples]],
    edges: np.ndarray,
    sources: Sources,
) -> int:
    examples = Examples.join(make(edges, sources))
    write_arrays(folder, name, examples)
    return int(examples.is_true.sum())


@task
def _sample_queries(answered: np.ndarray, share: float, sources: Sources) -> pairs.QuerySample:
    return pairs.sample_queries(sources.index, sources.rules, answered, share)


def _lowest(parts: Iterable[np.ndarray], most: int) -> tuple[np.ndarray, float]:
    """The edges of at most so many queries, those of lowest hash; and their share of all."""
    edges, share = np.empty((0, 3), np.int64), 1.0
    for part in parts:
        edges = np.concatenate([edges, part])
        hashes = query_hashes(edges) / 2.0**64
        if len(distinct := np.unique(hashes)) > most:
            share = min(share, distinct[most])
        edges = edges[hashes < share]
    return edges, share


def validation_edges(graph: StoredGraph, most: int) -> tuple[np.ndarray, float]:
    return _lowest(map(both_ways, known_triples(graph, "valid")), most)


@task
def _fit(fit: Callable[[Examples], Result], folder: Folder, names: list[str]) -> Result:
    return fit(Examples.join(read_arrays(folder, name, Examples) for name in names))


class Fit(NamedTuple):
    classifiers: Classifiers
    examples: list[str]  # of the blend, as names of scratch files


def fit_classifiers(
    executor: Executor, graph: StoredGraph, sources: Any, scratch: Folder
) -> Fit | None:
    """On the validation triples, which ``sources`` have not learned; None if too few are new."""

    def write(name: str, *work: tuple[Callable[..., Any], np.ndarray]) -> tuple[list[str], int]:
        parts = [(make, edges[own]) for make, edges in work for own in shares(executor, edges)]
        names = [f"{name}-{number}.npz" for number in range(len(parts))]
        calls = [(scratch, name, *call, sources) for name, call in zip(names, parts, strict=True)]
        return names, sum(executor.stream(name, _write_examples, calls))

    valid, share = validation_edges(graph, MOST_QUERIES)
    for_blend, found = write("rate-answers", (_blend_examples, valid))
    if found < FEWEST_ANSWERS:
        return None

    call = distinct_queries(valid)[0], share, sources
    (sample,) = executor.map("sample-queries", _sample_queries, [call])
    tails, lowest = _lowest([valid[valid[:, 1] & 1 == TAIL]], _MOST_PAIR_QUERIES)
    make = partial(_pair_examples, sample._replace(queries=tails[:0]), min(share, lowest))
    for_pairs, _ = write("rate-pairs", (make, tails), (make, sample.queries))

    fits = [(fit_blend, scratch, for_blend), (pairs.fit_pairs, scratch, for_pairs)]
    blend, of_pairs = executor.map("fit-blend", _fit, fits)
    return Fit(Classifiers(blend, sample.classifier, of_pairs), for_blend)


@task
def _rank(
    graph: StoredGraph, folder: Folder, edges: np.ndarray, by_vectors: np.ndarray, sources: Sources
) -> np.ndarray:
    evidence = Evidence(sources, read_arrays(folder, CLASSIFIERS, Classifiers))
    return answer_ranks(evidence, edges, by_vectors, known_triples(graph, *graph.unlearned))


def rank_shares(
    executor: Executor,
    graph: StoredGraph,
    work: list[tuple[Folder, np.ndarray]],
    sources: Any,
    triples: np.ndarray,
    by_vectors: np.ndarray,
) -> np.ndarray:
    """Each task has the folder of its classifiers, and positions in ``both_ways(triples)``."""
    edges, ranks = both_ways(triples), by_vectors.T.flatten()
    calls = [(graph, folder, edges[own], ranks[own], sources) for folder, own in work]
    for (_, own), found in zip(work, executor.stream("rank-answers", _rank, calls), strict=True):
        ranks[own] = found
    return ranks.reshape(2, -1).T


def rank_answers(
    executor: Executor,
    graph: StoredGraph,
    folder: Folder,
    sources: Any,
    triples: np.ndarray,
    by_vectors: np.ndarray,
) -> np.ndarray:
    """Filtered ranks in ``predict``'s order, by triple and side, as those ``by_vectors`` are."""
    work = [(folder, own) for own in shares(executor, both_ways(triples))]
    return rank_shares(executor, graph, work, sources, triples, by_vectors)
