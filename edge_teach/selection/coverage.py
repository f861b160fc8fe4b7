"""Rows that stand for all the others: k-means medoids, in time that is about linear in the rows."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csc_matrix

_BLOCK = 1024  # the most rows that are compared with one another
_BLOCK_PICKS = 16  # with fewer picks than this, a block is not cut, whatever its size
_ROUNDS = 6
_WIDTH = 128
_SAMPLE = 10_000


def principal_components(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features along their widest directions, at unit variance, and each direction's spread."""
    sample = features[:: -(-len(features) // _SAMPLE)].astype(np.float64)
    mean = sample.mean(axis=0)
    sample -= mean
    variances, directions = np.linalg.eigh(sample.T @ sample / len(sample))
    widest = np.flatnonzero(variances > 1e-6 * variances[-1] + 1e-30)[-_WIDTH:]
    spreads = np.sqrt(variances[widest]).astype(np.float32)
    projection = (directions[:, widest] / spreads).astype(np.float32)
    white = np.empty((len(features), len(widest)), np.float32)
    for start in range(0, len(features), _SAMPLE):
        rows = slice(start, start + _SAMPLE)
        white[rows] = (features[rows] - mean.astype(np.float32)) @ projection
    return white, spreads


def cover(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Exactly ``count`` distinct rows of ``points``."""
    if count in (0, len(points)):
        return np.arange(count)
    if len(points) <= _BLOCK or count < 2 * _BLOCK_PICKS:
        return _medoids(points, count, rng)
    sample = points[rng.integers(len(points), size=256)]
    sample -= sample.mean(axis=0)
    direction = sample.T @ rng.standard_normal(len(sample), np.float32)
    for _ in range(4):  # towards the widest direction
        direction = sample.T @ (sample @ (direction / (np.linalg.norm(direction) + 1e-30)))
    half = len(points) // 2
    low, high = np.split(np.argpartition(points @ direction, half), [half])
    below = count * half // len(points)
    return np.concatenate(
        [low[cover(points[low], below, rng)], high[cover(points[high], count - below, rng)]]
    )


def _medoids(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Lloyd's rounds from random rows, which follow the density and so leave outliers alone."""
    rows = len(points)
    points = np.column_stack([points - points.mean(axis=0), np.ones(rows, np.float32)])
    centres, nearest = points[rng.permutation(rows)[:count]], np.full(rows, -1)
    for _ in range(_ROUNDS):
        centres[:, -1] = -0.5 * np.square(centres[:, :-1]).sum(axis=1)  # the largest product is the nearest
        before, nearest = nearest, (points @ centres.T).argmax(axis=1)
        sums = csc_matrix((np.ones(rows, np.float32), nearest, np.arange(rows + 1)), (count, rows)) @ points
        np.divide(sums, sums[:, -1:], out=centres, where=sums[:, -1:] > 0)
        if (before == nearest).all():
            break
    order = np.lexsort((np.square(points - centres[nearest]).sum(axis=1), nearest))
    is_first = np.diff(nearest[order], prepend=-1) != 0
    return np.concatenate([order[is_first], rng.permutation(order[~is_first])])[
        :count
    ]  # ties leave cells empty
