"""A SimHash index that proposes rows for the student's present error Δ.

A row's code is the signs of Σ^(−½)x on random planes, where Σ is the rows' second moment. The query is
the signs of Δ on the same planes, so matching bits estimate (Σ^(−½)Δ)·x. That favours the directions in
which rows vary little. Few rows move the student along them, and a teacher that leaves them for last
stalls there.

Codes are not put in buckets, which would repeat their rows while Δ stands still. They lie in blocks,
and a block proposes its best match by Hamming distance, which then rests for some laps of the index.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from edge_teach.pools.pool import is_sparse
from edge_teach.pools.scaling import squared_norms
from edge_teach.teaching.evaluation import predictions
from edge_teach.teaching.kernels.jit import called, inlined
from edge_teach.teaching.kernels.lanes import (
    WIDTH,
    at_least,
    hamming,
    if_less,
    largest,
    load,
    lowest_bit,
    maximum,
)
from edge_teach.teaching.kernels.rows import as_rows, dots
from edge_teach.teaching.losses import margins
from edge_teach.teaching.problem import Problem

BLOCK = 4 * WIDTH
_RESTING_LAPS = 2
_MOST_BITS = 1024
_MOST_MULTIPLICATIONS = 1.4e10  # spent on hashing; the rows beyond that are left to the sweep
_SAMPLE = 4096  # rows from which Σ is estimated
_CHUNK = 1024  # rows hashed at a time


class Index(NamedTuple):
    whitener: Any  # (features, features) Σ^(−½), as rows
    planes: Any  # (bits, features), as rows
    rows: np.ndarray  # (blocks, BLOCK) the pool's row at each place
    outputs: np.ndarray  # (blocks,) whose query a block answers: a softmax block holds one class
    codes: np.ndarray  # (blocks, 4, bits / 32, 16) uint32
    weights: np.ndarray  # (blocks, BLOCK) a match's worth; the sign is the direction in which the row helps
    against: float  # what a match in the other direction is worth beside that
    awake: np.ndarray  # (blocks, BLOCK) the lap from which a row may be proposed again
    projected: np.ndarray  # (outputs, bits) scratch
    query: np.ndarray  # (outputs, bits / 32) uint32


def build_index(problem: Problem, rng: np.random.Generator) -> Index:
    x, outputs = problem.x, len(problem.teacher)
    n, d = x.shape
    bits = min(-(-d // 32) * 32, _MOST_BITS)
    sampled = min(n, _SAMPLE, (1 << 23) // int(problem.row_cost + 1) + 1)
    sample = x[np.sort(rng.choice(n, sampled, replace=False))]
    whitener, planes = (_sparse_planes if problem.is_wide else _whitened_planes)(sample, bits, rng)
    hasher = whitener @ planes.T

    worth, chosen = _worth(problem), rng.permutation(n)
    room = max(int(_MOST_MULTIPLICATIONS / (bits * problem.row_cost + 1)), 64 * BLOCK)
    if room < n:  # keep the rows that are long once whitened: only they reach the neglected directions
        few = _dense(hasher[:, :32]).T
        merit = np.abs(worth) * np.concatenate([_lengths(p) for _, p in predictions(x, few)])
        chosen = chosen[np.argpartition(-merit[chosen], room)[:room]]
        rng.shuffle(chosen)
    rows = _in_blocks(chosen, problem.y if outputs > 1 else None, rng)

    codes, weights = np.empty((rows.size, bits // 8), np.uint8), worth[rows.ravel()]
    for first in range(0, rows.size, _CHUNK):
        part = slice(first, first + _CHUNK)
        projected = _dense(x[rows.ravel()[part]] @ hasher)
        codes[part] = np.packbits(projected >= 0, axis=1, bitorder="little")
        weights[part] *= _lengths(projected)
    return Index(
        as_rows(whitener),
        as_rows(planes),
        rows,
        problem.y[rows[:, 0]].astype(np.int64) if outputs > 1 else np.zeros(len(rows), np.int64),
        np.ascontiguousarray(codes.view(np.uint32).reshape(len(rows), 4, WIDTH, -1).swapaxes(2, 3)),
        weights.reshape(rows.shape),
        1 / 3 if problem.loss == "squared" else -1.0,
        np.zeros(rows.shape, np.float32),
        np.zeros((outputs, bits), np.float32),
        np.zeros((outputs, bits // 32), np.uint32),
    )


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else matrix


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(squared_norms(rows))


def _inverse_root(variances: np.ndarray) -> np.ndarray:
    """Real pools have directions with no variance at all, so a little is added to each."""
    relative = np.maximum(variances, 0) / max(variances.mean(), 1e-30)
    return ((relative + 0.01) ** -0.5).astype(np.float32)


def _whitened_planes(sample: Any, bits: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    from scipy.linalg import eigh  # NumPy's works in float64

    sample = _dense(sample)
    sample = sample / max(np.abs(sample).max(), np.float32(1e-30))
    variances, axes = eigh(sample.T @ sample, driver="evd", check_finite=False)
    d = len(axes)
    # Planes at right angles lose the least. A Hartley basis with random signs and order has them for free.
    angles = np.outer(np.arange(d), np.arange(d)) % d
    basis = np.cos(2 * np.pi / d * np.arange(d) - np.pi / 4).astype(np.float32)[angles]
    turns = [basis.take(rng.permutation(d), 1) * _signs(d, rng) for _ in range(-(-bits // d))]
    half = axes * np.sqrt(_inverse_root(variances))
    return half @ half.T, np.vstack(turns)[:bits]


def _signs(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(np.array([-1, 1], np.float32), count)


def _sparse_planes(sample: Any, bits: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Each feature enters a few planes, with a random sign."""
    from scipy import sparse

    d, each = sample.shape[1], 4
    squares = sample.multiply(sample) if is_sparse(sample) else sample * sample
    whitener = sparse.diags(_inverse_root(np.asarray(squares.mean(axis=0)).ravel()), format="csr")
    places = rng.integers(bits, size=d * each), np.repeat(np.arange(d), each)
    return whitener, sparse.csr_matrix((_signs(d * each, rng), places), (bits, d))


def _worth(problem: Problem) -> np.ndarray:
    """The sign of each row's slope near the teacher, times how likely the row is to help there."""
    parts = []
    for part, p in predictions(problem.x, problem.teacher):
        y = problem.y[part]
        parts.append(p[:, 0] - y if problem.loss == "squared" else margins(problem.loss, p, y))
    lead = np.concatenate(parts)
    if problem.loss == "squared":
        return np.where(lead < 0, np.float32(-1), np.float32(1))
    # A row that the teacher is sure of has no slope left, and one that it gets wrong overshoots.
    worth = np.exp(np.clip(2 - lead, -9, 0) / 4) * np.where(lead < -1, 0.3, 1)
    return (worth * (-1 if problem.loss == "softmax" else -problem.y)).astype(np.float32)


def _in_blocks(rows: np.ndarray, classes: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Shuffled blocks, of one class each if classes are given. Rows repeat to fill a last block."""
    groups = [rows]
    if classes is not None:
        rows = rows[np.argsort(classes[rows], kind="stable")]
        groups = np.split(rows, np.flatnonzero(np.diff(classes[rows])) + 1)
    blocks = [np.resize(group, (-(-len(group) // BLOCK), BLOCK)) for group in groups]
    return rng.permutation(np.concatenate(blocks).astype(np.int32))


@called
def aim_at(index: Index, delta: np.ndarray, aim: np.ndarray) -> None:
    """Set the query from Δ, and aim to Σ^(−½)Δ: the vector whose products the codes estimate."""
    for j in range(delta.shape[1]):
        dots(index.whitener, j, delta, aim, j)
    outputs, bits = index.projected.shape
    for bit in range(bits):
        dots(index.planes, bit, delta, index.projected, bit)
    for c in range(outputs):
        for word in range(bits // 32):
            low = at_least(load(index.projected, c * bits + word * 32), 0)
            high = at_least(load(index.projected, c * bits + word * 32 + WIDTH), 0)
            index.query[c, word] = low | high << WIDTH


@inlined
def _matches(index: Index, query: np.ndarray, at: int, lap: int) -> Any:
    words = len(query)
    match = (16 * words - hamming(index.codes, at * words, query)) * load(index.weights, at)
    return if_less(lap, load(index.awake, at), -np.inf, maximum(match, match * -index.against))


@inlined
def propose(index: Index, block: int, lap: int) -> int:
    query, at = index.query[index.outputs[block]], block * BLOCK
    a, b = _matches(index, query, at, lap), _matches(index, query, at + WIDTH, lap)
    c, d = _matches(index, query, at + 2 * WIDTH, lap), _matches(index, query, at + 3 * WIDTH, lap)
    top = largest(maximum(maximum(a, b), maximum(c, d)))
    best = at_least(a, top) | at_least(b, top) << 16 | at_least(c, top) << 32 | at_least(d, top) << 48
    place = lowest_bit(best) % BLOCK
    index.awake[block, place] = lap + 1 + _RESTING_LAPS
    return index.rows[block, place]
