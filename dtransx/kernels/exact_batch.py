"""A batch's exact gradients under any loss, from three matrix products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dtransx.kernels.arithmetic import add_scaled, clear
from dtransx.kernels.batch import (
    AHEAD,
    Gradients,
    make_backward,
    make_copy_negative,
    make_forward,
    make_loss_gradient,
    multiply,
)
from dtransx.kernels.corruption import ANSWER, GIVEN
from dtransx.kernels.lanes import ONE, portable
from dtransx.kernels.memory import aligned_zeros, prefetch_row, prefetch_to_write
from dtransx.kernels.pieces import Pieces
from dtransx.kernels.training import Hyperparameters

_RUN = 256  # queries that a thread takes through all the products at once


class Workspace(NamedTuple):
    """One thread's working space, for its queries and all the negatives."""

    queries: np.ndarray
    d_queries: np.ndarray
    negatives: np.ndarray  # their vectors
    d_negatives: np.ndarray  # from one run of queries
    products: np.ndarray  # of queries by negatives; then the gradient by each product
    slopes: np.ndarray  # by query: the gradient by the true answer's score
    positives: np.ndarray
    query_pulls: np.ndarray  # a distance also depends on each vector's own length
    negative_pulls: np.ndarray
    scalars: np.ndarray  # by negative: squared length, score, weight


def workspace(pieces: Pieces, queries: int) -> Workspace:
    queries, dim, count = min(queries, _RUN), pieces.model.dim, pieces.negatives
    return Workspace(
        queries=aligned_zeros((queries, dim)),
        d_queries=aligned_zeros((queries, dim)),
        negatives=aligned_zeros((count, dim)),
        d_negatives=aligned_zeros((count, dim)),
        products=aligned_zeros((queries, count)),
        slopes=aligned_zeros((queries,)),
        positives=aligned_zeros((queries,)),
        query_pulls=aligned_zeros((queries,)),
        negative_pulls=aligned_zeros((count,)),
        scalars=aligned_zeros((3, count)),
    )


def make_differentiate(pieces: Pieces) -> Callable[..., float]:
    dim, count, is_distance = pieces.model.dim, pieces.negatives, pieces.model.metric.is_distance
    copy_negative, forward = make_copy_negative(pieces), make_forward(pieces)
    loss_gradient, backward = make_loss_gradient(pieces), make_backward(pieces)

    @portable
    def forward_all(
        entities: np.ndarray, relations: np.ndarray, samples: np.ndarray, own: Workspace
    ) -> None:
        for b in range(len(samples)):
            if b + AHEAD < len(samples):
                prefetch_row(entities, samples[b + AHEAD, GIVEN], dim)
                prefetch_row(entities, samples[b + AHEAD, ANSWER], dim)
            own.positives[b] = forward(entities, relations, samples[b], own.queries[b])

    @portable
    def loss_gradient_all(
        samples: np.ndarray, negatives: np.ndarray, hyper: Hyperparameters, own: Workspace
    ) -> float:
        scalars, total = (own.scalars[0], own.scalars[1], own.scalars[2]), 0.0
        for b in range(len(samples)):
            row = own.products[b]
            value, own.slopes[b], own.query_pulls[b] = loss_gradient(
                own.queries[b], own.positives[b], samples[b], negatives, row, scalars, hyper
            )
            total += value
            if is_distance:
                add_scaled(own.negative_pulls, ONE, row, count)
        return total

    @portable
    def backward_all(
        entities: np.ndarray,
        relations: np.ndarray,
        samples: np.ndarray,
        hyper: Hyperparameters,
        own: Workspace,
        out: Gradients,
        first: int,
    ) -> float:
        total = 0.0
        for b in range(len(samples)):
            query, at = own.queries[b], first + b
            if b + AHEAD < len(samples):
                for buffer in (out.given, out.answers, out.relations):
                    prefetch_to_write(buffer[at + AHEAD], min(dim, buffer.shape[1]))
            state = query, own.d_queries[b], own.positives[b], own.slopes[b], own.query_pulls[b]
            gradients = out.given[at], out.answers[at], out.relations[at]
            for penalty in backward(entities, relations, samples[b], state, gradients, hyper):
                total += penalty
        return total

    @portable
    def differentiate(
        entities: np.ndarray,
        relations: np.ndarray,
        batch: np.ndarray,
        span: tuple[int, int],
        negatives: np.ndarray,
        hyper: Hyperparameters,
        own: Workspace,
        found: Gradients,
        d_negatives: np.ndarray,
    ) -> float:
        """A thread's slice of a batch, in runs that stay in the cache from first step to last."""
        (start, stop), total = span, 0.0
        runs = max(-((start - stop) // len(own.queries)), 1)
        for n in range(count):
            if n + AHEAD < count:
                prefetch_row(entities, negatives[n + AHEAD], dim)
            own.scalars[0, n] = copy_negative(entities[negatives[n]], own.negatives[n])
        clear(own.negative_pulls, count)
        for run in range(runs):
            first = start + (stop - start) * run // runs
            samples = batch[first : start + (stop - start) * (run + 1) // runs]
            queries, products = own.queries[: len(samples)], own.products[: len(samples)]
            forward_all(entities, relations, samples, own)
            multiply(queries, own.negatives.T, products)
            total += loss_gradient_all(samples, negatives, hyper, own)
            multiply(products, own.negatives, own.d_queries[: len(samples)])
            multiply(products.T, queries, own.d_negatives if run else d_negatives)
            for n in range(count if run else 0):
                add_scaled(d_negatives[n], ONE, own.d_negatives[n], dim)
            total += backward_all(entities, relations, samples, hyper, own, found, first)
        if is_distance:
            for n in range(count):
                add_scaled(d_negatives[n], -own.negative_pulls[n], own.negatives[n], dim)
        return total

    return differentiate
