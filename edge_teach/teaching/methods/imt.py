"""imt: at each step, the row of the whole pool with the largest gain.

q = Δ·x is kept for every row. A step on row r changes it by a multiple of the Gram column X x_r, and
winners recur, so those columns are cached. On a large dense pool the columns come from an int8 copy,
a quarter of the bytes. q is then an estimate with a known error: it gives each row a bound on its gain,
and every row whose bound beats the best so far is weighed exactly. The error grows as the student moves,
so q is computed afresh once that weighing has cost as much as a pass over the pool.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from edge_teach.pools.pool import is_sparse
from edge_teach.teaching.kernels.gains import gain, gain_bound, inner, slopes
from edge_teach.teaching.kernels.jit import called, inlined, kernel
from edge_teach.teaching.kernels.lanes import (
    WIDTH,
    at_least,
    floats,
    largest,
    load,
    lowest_bit,
    maximum,
    splat,
    store,
)
from edge_teach.teaching.kernels.quantised import BLOCK, Quantised, quantise, quantised_products
from edge_teach.teaching.kernels.rows import add, dots
from edge_teach.teaching.kernels.student import (
    Student,
    Task,
    give_up,
    least_help,
    pick,
    running,
    weigh,
)
from edge_teach.teaching.problem import Problem

_CACHE_BYTES = 48 << 20
_QUANTISE_FROM_BYTES = 1 << 20
_FRESH_EVERY = 512  # steps; rounding builds up in q until it is computed afresh
_STATE = np.dtype([("fresh_step", "i8"), ("fresh_gap", "f8"), ("weighed", "i8")])


class Scan(NamedTuple):
    """Rows come in blocks; the last block is filled up with rows of zeros, which gain nothing."""

    q: np.ndarray  # (blocks, outputs, BLOCK)
    t: np.ndarray  # the same shape
    y: np.ndarray  # this and the next two: (blocks · BLOCK,)
    norms: np.ndarray
    bounds: np.ndarray
    tops: np.ndarray  # (blocks,) each block's largest bound
    g: np.ndarray  # (outputs, BLOCK) scratch
    small: Quantised  # of no rows, where the pool is read as it is
    fresh_delta: np.ndarray  # Δ when q was last computed afresh
    state: np.ndarray


class Columns(NamedTuple):
    values: np.ndarray  # (slots, blocks · BLOCK)
    rows: np.ndarray  # (slots,) whose column each is
    used: np.ndarray  # (slots,) the last step that read it
    slots: np.ndarray  # (n,) where each row's column is, if rows agrees
    vector: np.ndarray  # (1, features) scratch
    one: np.ndarray


class Method:
    lr_share = 1.0

    def __init__(self, problem: Problem, seed: int) -> None:
        (n, d), outputs = problem.x.shape, len(problem.teacher)
        blocks = -(-n // BLOCK)
        quantised = not is_sparse(problem.x) and outputs == 1 and problem.x.nbytes >= _QUANTISE_FROM_BYTES

        def padded(values: np.ndarray) -> np.ndarray:
            return np.pad(values, (0, blocks * BLOCK - n))

        self._scan = Scan(
            q=floats(blocks, outputs, BLOCK),
            t=floats(blocks, outputs, BLOCK),
            y=padded(problem.y),
            norms=padded(problem.norms),
            bounds=floats(blocks * BLOCK),
            tops=floats(blocks),
            g=floats(outputs, BLOCK),
            small=quantise(problem.x if quantised else floats(0, 0)),
            fresh_delta=floats(1, d if quantised else 0),
            state=np.zeros(1, _STATE),
        )
        slots = int(np.clip(_CACHE_BYTES // (4 * blocks * BLOCK), 1, min(n, 512)))
        self._columns = Columns(
            values=np.empty((slots, blocks * BLOCK), np.float32),
            rows=np.zeros(slots, np.int64),
            used=np.zeros(slots, np.int64),
            slots=np.zeros(n, np.int16),
            vector=floats(1, d),
            one=np.ones(1, np.float32),
        )
        self._has_targets = False
        self.parameters: dict[str, Any] = {"cached_columns": slots, "int8_scan": quantised}

    def reset(self) -> None:
        self._columns.rows[:] = self._columns.used[:] = -1
        self.moved()

    def moved(self) -> None:
        self._scan.state["fresh_gap"] = np.inf

    def run(self, task: Task, student: Student, last: int) -> None:
        _run(task, student, self._scan, self._columns, not self._has_targets, last)
        self._has_targets = True


@called
def _multiply(task: Task, w: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(task.y)):
        dots(task.rows, row, w, out[row // BLOCK], row % BLOCK)


@called
def _column(task: Task, scan: Scan, columns: Columns, row: int, step: int) -> int:
    """The slot that holds X x_row. A new column replaces the one that has gone unused the longest."""
    slot = columns.slots[row]
    if columns.rows[slot] != row:
        slot = 0
        for other in range(len(columns.used)):
            if columns.used[other] < columns.used[slot]:
                slot = other
        columns.slots[row], columns.rows[slot] = slot, row
        columns.vector[:] = 0
        add(task.rows, row, columns.one, columns.vector)
        if len(scan.small.values):
            quantised_products(scan.small, columns.vector, columns.values[slot])
        else:
            out = columns.values[slot : slot + 1]
            out[0, len(task.y) :] = 0
            for other in range(len(task.y)):
                dots(task.rows, other, columns.vector, out, other)
    columns.used[slot] = step
    return slot


@inlined
def _bound_all(task: Task, student: Student, scan: Scan, column: np.ndarray) -> int:
    """Move q by the last step, bound every row's gain, and return the block with the best bound."""
    moved = np.float32(0)
    for j in range(scan.small.values.shape[1]):
        moved += (student.delta[0, j] - scan.fresh_delta[0, j]) ** 2
    reach = np.sqrt(moved)
    best, best_top = 0, np.float32(-np.inf)
    for block in range(len(scan.q)):
        q, t, top = scan.q[block], scan.t[block], splat(-np.inf)
        for at in range(0, BLOCK, WIDTH):
            row = block * BLOCK + at
            for c in range(len(q)):
                store(q, c * BLOCK + at, load(q, c * BLOCK + at) + load(column, row) * student.move[c])
            y, norms = load(scan.y, row), load(scan.norms, row)
            if len(scan.small.values):
                error = load(scan.small.errors, row) * reach
                bound = gain_bound(task.loss, task.lr, load(q, at), error, load(t, at), y, norms)
            else:
                slopes(task.loss, q, t, y, scan.g, at)
                bound = gain(task.lr, inner(scan.g, q, at), inner(scan.g, scan.g, at), norms)
            store(scan.bounds, row, bound)
            top = maximum(top, bound)
        scan.tops[block] = largest(top)
        if scan.tops[block] > best_top:
            best, best_top = block, scan.tops[block]
    return best


@inlined
def _best_row(task: Task, student: Student, scan: Scan, likeliest: int) -> int:
    """The first row with the largest exact gain, or -1 if none helps."""
    best, best_gain = -1, least_help(student)
    for turn in range(len(scan.tops) + 1):
        block = likeliest if turn == 0 else turn - 1  # a high first gain rules out most other blocks
        if not scan.tops[block] >= best_gain:
            continue
        bar = scan.tops[block] if turn == 0 else best_gain
        for first in range(block * BLOCK, (block + 1) * BLOCK, WIDTH):
            hopeful = at_least(load(scan.bounds, first), bar)
            while hopeful:
                row = first + lowest_bit(hopeful)
                hopeful &= hopeful - 1
                if row == best:
                    continue
                exact = weigh(task, student, row)
                scan.state[0].weighed += len(scan.small.values) > 0
                if exact > best_gain or (exact == best_gain and row < best):
                    best, best_gain = row, exact
    return best


@inlined
def _follow(task: Task, student: Student, scan: Scan, columns: Columns) -> int:
    """Bring q and the bounds up to date with the last step."""
    progress, state = student.progress[0], scan.state[0]
    rounded = progress.gap < state.fresh_gap / 16 or progress.step >= state.fresh_step + _FRESH_EVERY
    if rounded or state.weighed > len(task.y) // 3 or len(student.held) > 1:
        state.fresh_step, state.fresh_gap, state.weighed = progress.step, progress.gap, 0
        _multiply(task, student.delta, scan.q)
        for j in range(scan.fresh_delta.shape[1]):
            scan.fresh_delta[0, j] = student.delta[0, j]
        student.move[:] = 0
        column = scan.norms  # any finite column will do, times zero
    else:
        slot = _column(task, scan, columns, student.lesson[progress.picks - 1], progress.step)
        column = columns.values[slot]
    return _bound_all(task, student, scan, column)


@kernel
def _run(task: Task, student: Student, scan: Scan, columns: Columns, find_targets: bool, last: int) -> None:
    if find_targets:
        _multiply(task, task.teacher, scan.t)
    while running(student, last):
        likeliest = 0 if student.progress[0].waiting else _follow(task, student, scan, columns)
        row = _best_row(task, student, scan, likeliest)
        if row < 0:
            give_up(task, student)
        else:
            scan.bounds[row] = -np.inf  # a step takes a row once
            pick(task, student, row, student.g, 0, weigh(task, student, row))
