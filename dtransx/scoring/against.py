"""Ranking each true answer among the negatives that a file gives for its query, as OGB does."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dtransx.errors import InputError
from dtransx.kernels.model import TAIL
from dtransx.scoring.embedding import Embedding
from dtransx.scoring.known import known_triples
from dtransx.scoring.loaded import LoadedRun
from dtransx.scoring.lookup import UNKNOWN
from dtransx.scoring.metrics import figures
from dtransx.scoring.negatives import Negatives
from dtransx.triples.rows import distinct, shared

_NUMBERS_AT_ONCE = 1 << 22


def _ranks(embedding: Embedding, batch: Negatives) -> np.ndarray:
    """Nothing is filtered, and a tie counts as half."""
    triples, side, owners, ids = batch
    given, answers = triples.T[[0, 2] if side == TAIL else [2, 0]]
    roles = np.column_stack([triples[:, 1], np.full(len(triples), side)])
    queries = embedding.query_vectors(embedding.entities[given], roles)
    true_scores = embedding.exact_scores(queries, embedding.entities[answers], roles)

    ranks, step = np.ones(len(triples)), max(_NUMBERS_AT_ONCE // queries.shape[1], 1)
    order = np.argsort(ids)  # so that each step reads few blocks
    for some in (order[first : first + step] for first in range(0, len(order), step)):
        own = owners[some]
        scores = embedding.exact_scores(queries[own], embedding.entities[ids[some]], roles[own])
        better = (scores > true_scores[own]) + 0.5 * (scores == true_scores[own])
        ranks += np.bincount(own, better, len(ranks))
    return ranks


def _known(batch: Negatives, is_seen: np.ndarray) -> Negatives:
    """Those of its triples, with those of their negatives that the run has."""
    kept = is_seen[batch.owners] & (batch.ids != UNKNOWN)
    owners = (np.cumsum(is_seen) - 1)[batch.owners[kept]]
    return Negatives(batch.triples[is_seen], batch.side, owners, batch.ids[kept])


def rank_against(
    loaded: LoadedRun, batches: Iterable[Negatives], warn: Callable[[str], None]
) -> dict[str, Any]:
    graph, negatives, unknown = loaded.graph, 0, 0
    ranks, tied, triples = [], [], []
    for batch in batches:
        is_seen = (batch.triples != UNKNOWN).all(axis=1)
        known, counts = _known(batch, is_seen), np.bincount(batch.owners)
        if len(known.triples):
            ranks.append(_ranks(loaded.embedding, known))
            triples.append(known.triples.astype(np.int32))
        tied += (1 + counts[~is_seen] / 2).tolist()
        negatives += len(known.ids)
        unknown += int(counts[is_seen].sum()) - len(known.ids)
    if not (triples or tied):
        raise InputError("--against: no triple has a negative")
    if not negatives:
        (entity,), (relation,) = graph.entities.take([0]), graph.relations.take([0])
        lacking = "every negative" if triples else "a label of every triple"
        raise InputError(
            f"--against: the run lacks {lacking}; its entities are named like {entity!r}, and its "
            f"relations like {relation!r}"
        )
    if unknown:
        warn(f"negatives that the run lacks, and that rank below every answer: {unknown:,}")
    tested = distinct(np.concatenate(triples))
    if leaked := sum(shared(part, tested) for part in known_triples(graph, *graph.learned)):
        warn(f"test triples that the model was trained on: {leaked:,}")

    ties_unseen = loaded.manifest.settings["evaluation"]["unseen"] == "tie"
    counted = np.concatenate([*ranks, tied if ties_unseen else []])
    return {
        "queries": len(counted),
        "skipped": 0 if ties_unseen else len(tied),
        "unseen": len(tied),
        "negatives": negatives,
        "unseen_negatives": unknown,
        **figures(counted),
    }
