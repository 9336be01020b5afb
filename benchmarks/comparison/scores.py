"""One filtered MRR for every side's vectors, which shares no code with any of them."""

from collections.abc import Mapping

import numba
import numpy as np

from comparison.graphs import Graph

Tables = Mapping[str, np.ndarray]  # named as dtransx names them; rows in the order of the labels
SAMPLE = 2000
_QUERIES_AT_ONCE = 256


@numba.njit(fastmath=True)
def _minus_distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    out = np.empty((len(queries), len(points)), np.float32)
    for p in range(len(points)):
        for q in range(len(queries)):
            total = np.float32(0)
            for i in range(points.shape[1]):
                total += abs(queries[q, i] - points[p, i])
            out[q, p] = -total
    return out


def _complex(table: np.ndarray) -> np.ndarray:
    if np.iscomplexobj(table):
        return table
    real, imaginary = np.split(table, 2, axis=-1)
    return real + 1j * imaginary


def _points(tables: Tables, relation: int) -> np.ndarray:
    entities = tables["entities"]
    if "matrices" in tables:
        return entities @ tables["matrices"][relation]
    if "normals" in tables:
        normal = tables["normals"][relation]
        return entities - np.outer(entities @ normal, normal)
    return entities


def _scores(tables: Tables, given: np.ndarray, relation: int, for_head: bool) -> np.ndarray:
    """Of all entities. Tables with inverse relations are ComplEx's, and the others translate."""
    if "inverse_relations" in tables:
        turn = tables["inverse_relations" if for_head else "relations"][relation]
        queries = tables["entities"][given] * turn
        return queries.view(np.float32) @ tables["entities"].view(np.float32).T
    points, step = _points(tables, relation), tables["relations"][relation]
    return _minus_distances(points[given] + (-step if for_head else step), points)


def mrr(graph: Graph, tables: Tables, split: str = "valid", most: int | None = SAMPLE) -> float:
    """Over both sides of a split's triples, or of a fixed sample. Ties take the mean rank."""
    convert = _complex if "inverse_relations" in tables else np.asarray
    tables = {name: np.ascontiguousarray(convert(table)) for name, table in tables.items()}
    triples = np.random.default_rng(0).permutation(graph.triples[split])[:most]
    known, ranks = np.concatenate(list(graph.triples.values())), []
    for relation in np.unique(triples[:, 1]):
        asked, facts = (rows[rows[:, 1] == relation] for rows in (triples, known))
        for first in range(0, len(asked), _QUERIES_AT_ONCE):
            some = asked[first : first + _QUERIES_AT_ONCE]
            for given, answer in ((0, 2), (2, 0)):
                scores = _scores(tables, some[:, given], relation, for_head=answer == 0)
                if not np.isfinite(scores).all():
                    return float("nan")
                true = scores[np.arange(len(some)), some[:, answer], None]
                query, fact = np.nonzero(some[:, given, None] == facts[:, given])
                scores[query, facts[fact, answer]] = -np.inf
                ranks.append(1 + ((scores > true).sum(1) + (scores >= true).sum(1)) / 2)
    return float(np.mean(1 / np.concatenate(ranks)))
