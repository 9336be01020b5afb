"""The shared routine on a GPU, with cuBLAS for the products.

One batch is too little work for a launch, so a *wave* of batches takes its gradients from the same
rows. They are then applied by row, a warp for each, so no step is lost and no warps race.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dtransx.cuda import arrays as cuda_arrays
from dtransx.cuda.arrays import Array, empty, matmul
from dtransx.cuda.launch import WARP, Kernel
from dtransx.cuda.memory import OwnArrays, WarpArrays
from dtransx.kernels.arithmetic import add_scaled, clear
from dtransx.kernels.batch import (
    make_backward,
    make_copy_negative,
    make_forward,
    make_loss_gradient,
)
from dtransx.kernels.corruption import ANSWER, FAILED, GIVEN, RELATION, SIDE
from dtransx.kernels.lanes import ONE, ZERO, Real, Vector, lane_sum, lane_sync, lanes, portable
from dtransx.kernels.pieces import Optimizer, Pieces
from dtransx.kernels.rows import Row, rows_of
from dtransx.kernels.training import Hyperparameters, Rates, Rows, make_update

_MOST_BATCHES, _WAVE_BYTES = 16, 256 << 20
_ROWS_PER_STEP, _FEWEST_WAVES = 2, 4  # so that few of a wave's gradients are out of date
_MOST_STEPS = 8  # of a row in a wave: many stale steps overshoot, so more gradients are added up

_POSITIVE, _SLOPE, _PULL, _LOSS = range(4)  # the columns of Workspace.results


class Workspace(NamedTuple):
    """For one wave. Queries and negatives are numbered through all the wave's batches."""

    queries: Array
    d_queries: Array
    negatives: Array
    squares: Array  # by batch and negative
    products: Array
    scalars: Array  # by query: its negatives' scores and weights
    results: Array  # by query
    d_entities: Array  # of the negatives, then the answers, then the given entities
    d_relations: Array


class Waves(NamedTuple):
    """Many waves' samples and negatives, and for each wave its gradients in the order of rows."""

    samples: Array
    negatives: Array
    order: Array  # as row * gradients + gradient; see _sort_key_kernel


def _forward_kernel(pieces: Pieces) -> Kernel:
    """A warp for each query of a wave, and then one for each negative."""
    dim, per_batch = pieces.model.dim, pieces.negatives
    copy_negative, forward = make_copy_negative(pieces), make_forward(pieces)

    @portable
    def item(i: int, wave: int, tables: tuple[Array, Array], work: Waves, own: Workspace) -> None:
        n = i - len(own.queries)
        if n >= 0:
            source = tables[0][max(work.negatives[wave, n], 0)]
            own.squares[n // per_batch, n % per_batch] = copy_negative(source, own.negatives[n])
        elif work.samples[wave, i, GIVEN] == FAILED:
            clear(own.queries[i], dim)
        else:
            sample = work.samples[wave, i]
            own.results[i, _POSITIVE] = forward(tables[0], tables[1], sample, own.queries[i])

    return Kernel(item, WARP)


def _loss_gradient_kernel(pieces: Pieces) -> Kernel:
    """A warp for each query."""
    per_batch, loss_gradient = pieces.negatives, make_loss_gradient(pieces)

    @portable
    def item(i: int, wave: int, work: Waves, hyper: Hyperparameters, own: Workspace) -> None:
        sample, results = work.samples[wave, i], own.results[i]
        if sample[ANSWER] == FAILED:
            clear(own.products[i], per_batch)
            return
        batch = i // (len(own.queries) // len(own.squares))
        scalars = own.squares[batch], own.scalars[i, 0], own.scalars[i, 1]
        negatives = work.negatives[wave, batch * per_batch :]
        value, slope, pull = loss_gradient(
            own.queries[i], results[_POSITIVE], sample, negatives, own.products[i], scalars, hyper
        )
        for _ in lanes(1):
            results[_SLOPE], results[_PULL] = slope, pull
            results[_LOSS] += value

    return Kernel(item, WARP)


def _backward_kernel(pieces: Pieces) -> Kernel:
    """A warp for each query, and under a distance also one for each negative."""
    dim, per_batch, backward = pieces.model.dim, pieces.negatives, make_backward(pieces)

    @portable
    def item(
        i: int,
        wave: int,
        tables: tuple[Array, Array],
        work: Waves,
        hyper: Hyperparameters,
        own: Workspace,
    ) -> None:
        queries, negatives = len(own.queries), len(own.negatives)
        if i >= queries:
            n, size, pull = i - queries, queries // len(own.squares), ZERO
            for b in lanes(size):
                pull += own.products[n // per_batch * size + b, n % per_batch]
            add_scaled(own.d_entities[n], -lane_sum(pull), own.negatives[n], dim)
        elif work.samples[wave, i, GIVEN] != FAILED:
            results, found = own.results[i], own.d_entities
            positive, slope, pull = results[_POSITIVE], results[_SLOPE], results[_PULL]
            query = own.queries[i], own.d_queries[i], positive, slope, pull
            out = found[negatives + queries + i], found[negatives + i], own.d_relations[i]
            penalties = backward(tables[0], tables[1], work.samples[wave, i], query, out, hyper)
            for _ in lanes(1):
                results[_LOSS] += penalties[0] + penalties[1] + penalties[2]

    return Kernel(item, WARP)


def _sort_key_kernel(pieces: Pieces) -> Kernel:
    """A thread for each gradient."""
    has_inverse = pieces.inverse

    @portable
    def item(i: int, work: Waves, entities: int, rows: int) -> None:
        """Name a gradient's row: an entity, or after those a relation's direction, or ``rows``.

        Each wave's keys start after the last one's, so that one sort orders them all.
        """
        negatives, queries, count = (
            work.negatives.shape[1],
            work.samples.shape[1],
            work.order.shape[1],
        )
        wave, at = i // count, i % count
        if at < negatives:
            row = np.int64(work.negatives[wave, at])
        else:
            end, sample = (
                (at - negatives) // queries,
                work.samples[wave, (at - negatives) % queries],
            )
            row = np.int64(sample[GIVEN if end else ANSWER])
            if end == 2 and row != FAILED:
                row = (
                    entities + 2 * np.int64(sample[RELATION]) + (sample[SIDE] if has_inverse else 0)
                )
        work.order[wave, at] = (wave * (rows + 1) + (rows if row == FAILED else row)) * count + at

    return Kernel(item)


def _make_step(layout: Row, optimizer: Optimizer) -> Callable[..., None]:
    update, width, span = make_update(layout, optimizer), layout.width, layout.span

    @portable
    def step(
        row: Vector,
        order: Vector,
        gradients: Array,
        offset: int,
        rate: Real,
        hyper: Hyperparameters,
        scratch: tuple[Vector, Vector],
    ) -> None:
        """Apply ``gradients[order - offset]`` in turn."""
        (total, copy), together = scratch, (len(order) + _MOST_STEPS - 1) // _MOST_STEPS
        for i in lanes(span):
            copy[i] = row[i]
        for first in range(0, len(order), together):
            clear(total, width)
            for at in range(first, min(first + together, len(order))):
                add_scaled(total, ONE, gradients[order[at] - offset], width)
            lane_sync()
            update(copy, total, rate, hyper.optimizer)
        for i in lanes(span):
            row[i] = copy[i]
        lane_sync()

    return step


def _apply_kernel(pieces: Pieces, own_arrays: OwnArrays) -> Kernel:
    """A warp for each gradient, in the order of rows."""
    entity_row, relation_row = rows_of(pieces.model, pieces.inverse, pieces.optimizer)
    direction = relation_row.direction()
    step_entity = _make_step(entity_row, pieces.optimizer)
    step_relation = _make_step(relation_row, pieces.optimizer)

    @portable
    def item(
        i: int,
        now: tuple[int, Real, Real],
        entities: Rows,
        relations: Rows,
        work: Waves,
        hyper: Hyperparameters,
        own: Workspace,
        buffers: tuple[Array, Array],
    ) -> None:
        wave, entity_rate, relation_rate = now
        order, count = work.order[wave], work.order.shape[1]
        rows, offset = len(entities.values) + 2 * len(relations.values), order[i] // count * count
        row = order[i] // count - wave * (rows + 1)
        if row == rows or (i > 0 and order[i - 1] >= offset):  # the row's first warp does it all
            return
        stop = i + 1
        while stop < count and order[stop] < offset + count:
            stop += 1
        scratch = own_arrays(buffers, i)
        if row < len(entities.values):
            vector, rate = entities.values[row], entity_rate * entities.boosts[row]
            step_entity(vector, order[i:stop], own.d_entities, offset, rate, hyper, scratch)
        else:
            relation, side = (row - len(entities.values)) >> 1, (row - len(entities.values)) & 1
            vector, _ = direction(relations.values, relation, side)
            rate, offset = relation_rate * relations.boosts[relation], offset + len(own.d_entities)
            step_relation(vector, order[i:stop], own.d_relations, offset, rate, hyper, scratch)

    return Kernel(item, WARP)


class CudaShared:
    def __init__(self, pieces: Pieces) -> None:
        entity, relation = rows_of(pieces.model, pieces.inverse, pieces.optimizer)
        self._dim, self._width, self._negatives = entity.width, relation.width, pieces.negatives
        self._is_distance = pieces.model.metric.is_distance
        gradient, row = (max(entity.width, relation.width),), (max(entity.span, relation.span),)
        self._arrays = WarpArrays(gradient, row)
        self._write_sort_keys = _sort_key_kernel(pieces)
        self._forward = _forward_kernel(pieces)
        self._loss_gradient = _loss_gradient_kernel(pieces)
        self._backward = _backward_kernel(pieces)
        self._apply = _apply_kernel(pieces, self._arrays.own)

    def batches_per_wave(self, rows: int, size: int, batches: int) -> int:
        """How many of ``batches``, of ``size`` queries each, may step ``rows`` entities at once."""
        gradients, products = self._negatives + 3 * size, self._negatives * size
        per_batch = 12 * products + gradients * (8 * self._dim + self._arrays.bytes_per_warp)
        sparse = rows // (_ROWS_PER_STEP * (self._negatives + 2 * size))
        fitting = _WAVE_BYTES // per_batch
        return max(min(sparse, fitting, batches // _FEWEST_WAVES, _MOST_BATCHES), 1)

    def _workspace(self, batches: int, size: int) -> Workspace:
        queries, negatives, dim = batches * size, batches * self._negatives, self._dim
        return Workspace(
            queries=empty((queries, dim)),
            d_queries=empty((queries, dim)),
            negatives=empty((negatives, dim)),
            squares=empty((batches, self._negatives)),
            products=empty((queries, self._negatives)),
            scalars=empty((queries, 2, self._negatives)),
            results=cuda_arrays.zeros((queries, 4)),
            d_entities=empty((negatives + 2 * queries, dim)),
            d_relations=empty((queries, self._width)),
        )

    def __call__(
        self,
        entities: Rows,
        relations: Rows,
        batches: tuple[Array, Array],
        per_wave: int,
        rates: Rates,
        hyper: Hyperparameters,
    ) -> float:
        """Train on whole waves of ``draw_batches``'s batches, and return the summed loss."""
        (samples, negatives), rows = batches, len(entities.values)
        waves, own = len(samples) // per_wave, self._workspace(per_wave, samples.shape[1])
        q, n = len(own.queries), len(own.negatives)
        order = empty((waves, n + 3 * q), np.int64)
        work = Waves(samples.reshape(waves, q, -1), negatives.reshape(waves, n), order)
        self._write_sort_keys(order.size, work, rows, rows + 2 * len(relations.values))
        order.reshape(-1).sort()

        tables, buffers = (entities.values, relations.values), self._arrays.allocate(n + 3 * q)
        forward = self._forward.given(tables, work, own)
        loss_gradient = self._loss_gradient.given(work, hyper, own)
        backward = self._backward.given(tables, work, hyper, own)
        apply = self._apply.given(entities, relations, work, hyper, own, buffers)

        def by_batch(array: Array) -> Array:
            return array.reshape(per_wave, -1, array.shape[1])

        queries, d_queries = by_batch(own.queries), by_batch(own.d_queries)
        vectors, d_vectors = by_batch(own.negatives), by_batch(own.d_entities[:n])
        products = by_batch(own.products)
        vectors_t, products_t = vectors.swapaxes(1, 2), products.swapaxes(1, 2)
        for wave in range(waves):
            forward(q + n, wave)
            matmul(queries, vectors_t, products)
            loss_gradient(q, wave)
            matmul(products, vectors, d_queries)
            matmul(products_t, queries, d_vectors)
            backward(q + n if self._is_distance else q, wave)
            factor = rates.between(wave / waves, 1).first
            apply(n + 3 * q, (wave, rates.entity * factor, rates.relation * factor))
        return float(cuda_arrays.download(own.results)[:, _LOSS].sum(dtype=np.float64))
