"""lst: the best of a few candidates a step, weighed exactly.

A round weighs a shortlist of earlier candidates and as many new ones. Most new ones come from the SimHash
index, the rest from a sweep through the pool. Each has an exact gain, and a promise: its progress along
the index's whitened aim. The largest gain among the most promising wins, and the promising stay listed.

When the winner gains far less than recent steps did, no step is taken and another round follows, until
the sweep has seen every row. So the method stops only where an exact scan would.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from edge_teach.teaching.kernels.gains import gain, inner, slopes
from edge_teach.teaching.kernels.jit import called, inlined, kernel
from edge_teach.teaching.kernels.lanes import (
    WIDTH,
    at_least,
    floats,
    if_less,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
)
from edge_teach.teaching.kernels.rows import dots, fetch
from edge_teach.teaching.kernels.student import Student, Task, give_up, least_help, pick, running
from edge_teach.teaching.problem import Problem
from edge_teach.teaching.simhash import Index, aim_at, build_index, propose

# A finalist has at least these shares of the round's best gain, and of the best promise among such rows.
_LEAST_GAIN, _LEAST_PROMISE = 0.1, 0.9
_PATIENCE = 0.25  # the share of the usual gain that a first round must find; the k-th needs 1/k of that
_STATE = np.dtype(
    [
        ("rounds", "i8"),
        ("aimed", "i8"),  # the step at which the index was last aimed
        ("block", "i8"),  # the index's next block
        ("lap", "i8"),
        ("swept", "i8"),  # the sweep's next row
        ("idle", "i8"),  # rounds since the last step
        ("seen", "i8"),  # rows swept since the last step
        ("usual", "f8"),  # a running mean of recent gains
    ]
)


class Shortlist(NamedTuple):
    """The first half of the places is kept from round to round, and the second half is new."""

    rows: np.ndarray  # (places,)
    y: np.ndarray  # this and the next three: (places,) float32
    norms: np.ndarray
    gains: np.ndarray
    promises: np.ndarray
    q: np.ndarray  # this and the next three: (outputs, places)
    t: np.ndarray
    g: np.ndarray
    along: np.ndarray  # aim·x
    aim: np.ndarray  # (outputs, features)
    state: np.ndarray
    proposed: int  # new candidates a round that come from the index
    aim_every: int  # steps
    stride: int  # of the sweep; it shares no factor with the number of rows


class Method:
    lr_share = 1.0

    def __init__(self, problem: Problem, seed: int) -> None:
        rng = np.random.default_rng(seed)
        (n, d), outputs = problem.x.shape, len(problem.teacher)
        self._index = index = build_index(problem, rng)
        new = 32 if d > 256 else 16
        bits = index.projected.shape[1]
        aiming = _size(index.whitener) + _size(index.planes)
        aim_every = math.ceil(0.75 * aiming / (new * (problem.row_cost + 64)))
        stride = int(n * 0.618)
        while math.gcd(stride, n) != 1:
            stride += 1
        self._first_row = int(rng.integers(n))
        self._list = Shortlist(
            rows=np.zeros(2 * new, np.int32),
            **{name: floats(2 * new) for name in ("y", "norms", "gains", "promises")},
            **{name: floats(outputs, 2 * new) for name in ("q", "t", "g", "along")},
            aim=np.zeros_like(problem.teacher),
            state=np.zeros(1, _STATE),
            proposed=new - new // 8,
            aim_every=aim_every,
            stride=stride,
        )
        self.parameters: dict[str, Any] = {
            "bits": bits,
            "indexed_rows": min(index.rows.size, n),
            "candidates": 2 * new,
            "aim_every_steps": aim_every,
        }

    def reset(self) -> None:
        self._index.awake[:] = 0
        self._list.state[:] = 0
        self._list.state["swept"] = self._first_row

    def moved(self) -> None:
        self._list.state["idle"] = self._list.state["seen"] = 0

    def run(self, task: Task, student: Student, last: int) -> None:
        _run(task, student, self._index, self._list, last)


def _size(rows: Any) -> int:
    return rows.size if isinstance(rows, np.ndarray) else 8 * rows.data.size


@called
def _enter(task: Task, short: Shortlist, first: int, last: int) -> None:
    """Fill in what does not change from step to step, for new rows or a new aim."""
    for place in range(first, last):
        row = short.rows[place]
        short.y[place], short.norms[place] = task.y[row], task.norms[row]
        dots(task.rows, row, task.teacher, short.t, place)
        dots(task.rows, row, short.aim, short.along, place)


@inlined
def _gather(task: Task, index: Index, short: Shortlist, first: int, proposed: int) -> None:
    """Name new rows for the places from ``first``."""
    state = short.state[0]
    for place in range(first, len(short.rows)):
        if place - first < proposed:
            row = propose(index, state.block, state.lap)
            state.block += 1
            if state.block == len(index.rows):
                state.block, state.lap = 0, state.lap + 1
        else:
            row = state.swept
            state.swept += short.stride - (len(task.y) if row + short.stride >= len(task.y) else 0)
        short.rows[place] = row
        fetch(task.rows, row)
        prefetch(task.y, row)
        prefetch(task.norms, row)


@inlined
def _winner(task: Task, student: Student, short: Shortlist, least: float) -> int:
    """Weigh every place. Of those that gain ``least`` or more, return the winner, or -1."""
    places = len(short.rows)
    for place in range(places):
        dots(task.rows, short.rows[place], student.delta, short.q, place)
    progress, top = student.progress[0], splat(0)
    short.gains[:] = 0
    for row in student.lesson[progress.picks : progress.picks + progress.waiting]:
        for place in range(places):  # a step takes a row once
            short.gains[place] = -np.inf if short.rows[place] == row else short.gains[place]
    for at in range(0, places, WIDTH):
        slopes(task.loss, short.q, short.t, load(short.y, at), short.g, at)
        gq, gg, norms = inner(short.g, short.q, at), inner(short.g, short.g, at), load(short.norms, at)
        gains = gain(task.lr, gq, gg, norms) + load(short.gains, at)
        # A row that would overshoot is credited only with the part of its step that helps.
        helpful = minimum(maximum(gq, 0) / maximum(gg * norms * task.lr, 1e-30), 1)
        promises = inner(short.g, short.along, at) * helpful
        store(short.gains, at, gains)
        store(short.promises, at, promises)
        top = maximum(gains, top)
    least, top = max(least, largest(top) * _LEAST_GAIN), splat(-np.inf)
    for at in range(0, places, WIDTH):
        top = maximum(if_less(least, load(short.gains, at), load(short.promises, at), -np.inf), top)
    most = largest(top)
    bar = most * _LEAST_PROMISE if most > 0 else -np.inf
    best, best_gain = -1, np.float32(least)
    for at in range(0, places, WIDTH):
        finalists = at_least(load(short.promises, at), bar)
        while finalists:
            place = at + lowest_bit(finalists)
            finalists &= finalists - 1
            if short.gains[place] > best_gain:
                best, best_gain = place, short.gains[place]
    return best


@inlined
def _keep_promising(short: Shortlist) -> None:
    """Each new row meets one listed row, another each round, and takes its place if it promises more."""
    half = len(short.rows) // 2
    state = short.state[0]
    state.rounds += 1
    for new in range(half, 2 * half):
        old = (new + state.rounds) & (half - 1)
        if short.promises[new] > short.promises[old]:
            listed = False
            for place in range(half):
                listed |= short.rows[place] == short.rows[new]
            if not listed:
                short.rows[old], short.y[old], short.norms[old] = (
                    short.rows[new],
                    short.y[new],
                    short.norms[new],
                )
                for c in range(len(short.t)):
                    short.t[c, old], short.along[c, old] = short.t[c, new], short.along[c, new]


@kernel
def _run(task: Task, student: Student, index: Index, short: Shortlist, last: int) -> None:
    progress, state = student.progress[0], short.state[0]
    half = len(short.rows) // 2
    while running(student, last):
        first, idle = half if state.rounds else 0, state.idle
        if first == 0 or progress.step - state.aimed >= (1 if idle == 4 else short.aim_every):
            aim_at(index, student.delta, short.aim)
            state.aimed = progress.step
            _enter(task, short, 0, first)
        # After two laps the index has little left to say, and the sweep gets every place.
        proposed = short.proposed if idle * short.proposed < 2 * len(index.rows) else 0
        _gather(task, index, short, first, proposed)
        _enter(task, short, first, 2 * half)
        state.seen += half - proposed

        best = _winner(task, student, short, least_help(student))
        seen_all = state.seen >= len(task.y)
        filled = state.lap > 0 or state.rounds >= 16  # the first rounds only fill the shortlist
        if best >= 0 and (seen_all or (filled and short.gains[best] * (1 + idle) >= _PATIENCE * state.usual)):
            pick(task, student, short.rows[best], short.g, best, short.gains[best])
            state.usual += (short.gains[best] - state.usual) / 8
            state.idle = state.seen = 0
        else:
            state.idle += 1
            if best >= 0:
                short.promises[best] = np.inf  # it stays listed, in case nothing better turns up
            elif seen_all:
                give_up(task, student)
                state.idle = state.seen = 0
        _keep_promising(short)
