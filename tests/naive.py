"""Slow, obvious formulas in NumPy, which share no code with the product."""

import numpy as np
from scipy.linalg import block_diag

from dtransx.config.stated import stated
from dtransx.models.recipes.complete_settings import complete
from dtransx.models.recipes.recipe import Recipe
from tests.support import tiny_config


def recipe(**sections):
    return Recipe.of(*complete(stated(tiny_config(**sections))))


def _complex(vector):
    real, imaginary = np.split(vector, 2)
    return real + 1j * imaginary


def _transh(h, r, t, norm=1):
    shift, w = np.split(r, 2)
    return _transe(h - (w @ h) * w, shift, t - (w @ t) * w, norm)


def _transr(h, r, t, norm=1):
    matrix = r[len(h) :].reshape(len(h), -1)
    return _transe(h @ matrix, r[: len(h)], t @ matrix, norm)


def _transe(h, r, t, norm=1):
    return -np.linalg.norm(h + r - t, norm)


def _simple(h, r, t):
    (h1, h2), (r1, r2), (t1, t2) = (np.split(vector, 2) for vector in (h, r, t))
    return np.sum(h1 * r1 * t2 + t1 * r2 * h2)


def _quate(h, r, t):
    h, r, t = (vector.reshape(4, -1).T for vector in (h, r, t))
    r = r / np.linalg.norm(r, axis=1, keepdims=True)
    real = h[:, 0] * r[:, 0] - np.sum(h[:, 1:] * r[:, 1:], axis=1)
    axis = h[:, :1] * r[:, 1:] + r[:, :1] * h[:, 1:] + np.cross(h[:, 1:], r[:, 1:])
    return real @ t[:, 0] + np.sum(axis * t[:, 1:])


SCORES = {
    "transe": _transe,
    "transh": _transh,
    "transr": _transr,
    "distmult": lambda h, r, t: np.sum(h * r * t),
    "complex": lambda h, r, t: np.sum(_complex(h) * _complex(r) * _complex(t).conj()).real,
    "simple": _simple,
    "rotate": lambda h, r, t: -np.abs(_complex(h) * np.exp(1j * r) - _complex(t)).sum(),
    "quate": _quate,
}


def _batch_norm(x, tables, name, training):
    """The second axis of ``x`` has the channels."""
    x = np.moveaxis(x, 1, -1)
    mean, variance = (tables[f"network_{name}_running_{each}"] for each in ("mean", "var"))
    if training:
        mean, variance = x.reshape(-1, len(mean)).mean(0), x.reshape(-1, len(mean)).var(0)
    x = (x - mean) / np.sqrt(variance + 1e-5)
    return np.moveaxis(x * tables[f"network_{name}_weight"] + tables[f"network_{name}_bias"], -1, 1)


def _conve(e, r, tables, training=False):
    width = {12: 4, 200: 20}[e.shape[1]]
    images = np.hstack([e, r]).reshape(len(e), 1, -1, width)
    images = _batch_norm(images, tables, "image_norm", training)
    patches = np.lib.stride_tricks.sliding_window_view(images[:, 0], (3, 3), (1, 2))
    maps = np.einsum("nyxij,cij->ncyx", patches, tables["network_conv_weight"][:, 0])
    maps = np.maximum(_batch_norm(maps, tables, "maps_norm", training), 0)
    hidden = np.moveaxis(maps, 1, -1).reshape(len(e), -1) @ tables["network_linear_weight"].T
    return np.maximum(_batch_norm(hidden, tables, "query_norm", training), 0) - 0.4


def tucker(e, r, tables, training=False):
    e = _batch_norm(e, tables, "entity_norm", training)
    hidden = np.einsum("ni,nr,rij->nj", e, r, tables["network_core"])
    return _batch_norm(hidden, tables, "query_norm", training)


def encode(tables, triples):
    """R-GCN's vectors of the entities."""

    def matrix(prefix, r, layer):
        if "blocks" in tables:
            return block_diag(*tables[f"{prefix}blocks"][r, layer])
        return np.tensordot(tables[f"{prefix}coefficients"][r, layer], bases[layer], 1)

    vectors, bases = tables["features"], tables.get("network_bases")
    for layer, loop in enumerate(tables["network_loops"]):
        vectors = np.maximum(vectors, 0) if layer else vectors
        sums, counts = np.zeros(vectors.shape), np.zeros((len(vectors), 1))
        for h, r, t in triples:
            for source, prefix, target in ((h, "", t), (t, "inverse_", h)):
                sums[target] += vectors[source] @ matrix(prefix, r, layer)
                counts[target] += 1
        vectors = vectors @ loop + sums / np.maximum(counts, 1)
    return vectors


# Queries from rows of entities and of relations, and from all tables by name.
NETWORKS = {"conve": _conve, "rgcn": lambda e, r, tables, training=False: e * r}

LOSSES = {
    "margin": lambda p, s, w, n, margin=1.0: w @ np.maximum(0, margin - p + s),
    "nll": lambda p, s, w, n, margin=0.0: (
        np.logaddexp(0, -margin - p) + w @ np.logaddexp(0, margin + s)
    ),
    "mse": lambda p, s, w, n, margin=0.0: (margin + p - 1) ** 2 + w @ (margin + s) ** 2,
    "softmax": lambda p, s, w, n: np.log(np.exp(p) + n * w @ np.exp(s)) - p,
}

PENALTIES = {
    "none": lambda x, parts: 0.0,
    "l2": lambda x, parts: x @ x,
    "n3": lambda x, parts: np.sum(np.linalg.norm(x.reshape(parts, -1), axis=0) ** 3),
}


def _momentum(g, state):
    state[:] = 0.9 * state + 0.1 * g
    return state


def _adagrad(g, state):
    state += g**2
    return g / (np.sqrt(state) + 1e-10)


def _rmsprop(g, state):
    state[:] = 0.99 * state + 0.01 * g**2
    return g / (np.sqrt(state) + 1e-8)


def _adam(g, state):
    m, v = np.split(state[:-1], 2)
    state[-1] += 1
    m[:], v[:] = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    return m / (1 - 0.9 ** state[-1]) / (np.sqrt(v / (1 - 0.999 ** state[-1])) + 1e-8)


# Each returns the step for a rate of 1, and updates its state.
STEPS = {
    "sgd": lambda g, state: g,
    "momentum": _momentum,
    "adagrad": _adagrad,
    "rmsprop": _rmsprop,
    "adam": _adam,
}


def _ball(rows):
    rows /= np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1)


def constrain(name, row, dim):
    """The parameters of an entity or a relation, in place."""
    if name in ("transe", "transr"):
        _ball(row.reshape(-1, dim))
    if name == "transh":
        _ball(row[:dim])
        row[dim:] /= np.linalg.norm(row[dim:]) or 1


def gradient(function, vector):
    """By central differences, moving ``vector`` in place."""
    found = np.empty(len(vector))
    for i, value in enumerate(vector.copy()):
        vector[i] = value + 1e-6
        up = function()
        vector[i] = value - 1e-6
        found[i] = (up - function()) / 2e-6
        vector[i] = value
    return found


def ranks(scores, answer, known):
    """Raw and filtered, with ties at the mean."""
    others = np.delete(scores, answer), np.delete(scores, sorted({answer, *known}))
    return [1 + np.sum(s > scores[answer]) + np.sum(s == scores[answer]) / 2 for s in others]
