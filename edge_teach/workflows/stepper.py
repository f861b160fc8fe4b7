"""edge_teach.Stepper: one row at a time, for a student that lives outside the library."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_teach.teaching.loop import Loop
from edge_teach.teaching.threads import blas_threads
from edge_teach.workflows.prepare import check_options, prepare
from edge_teach.workflows.weights import read_weights


class Stepper:
    """Picks rows for a student that steps on the features as they are: w ← w − lr · ∂ℓ/∂w.

    The keywords mean what they do in ``teach``, with ``raw=True``.
    """

    def __init__(
        self,
        pool: Any,
        *,
        method: str = "lst",
        loss: str | None = None,
        teacher: Any = None,
        label: str | int | None = None,
        lr: float | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        check_options(method, lr, seed, threads)
        prepared = prepare(pool, loss=loss, teacher=teacher, label=label, raw=True, threads=threads)
        problem = prepared.problem(method, lr)
        with blas_threads(threads):
            self._loop = Loop(problem, method, seed)
        self._expected = prepared.schema, prepared.classes, len(problem.teacher)
        self.loss, self.lr, self.classes = problem.loss, problem.lr, prepared.classes
        self.teacher: np.ndarray = prepared.raw(problem.teacher)

    def pick(self, weights: Any) -> int | None:
        """The row for a student with these weights to step on next, or None when no row helps."""
        self._loop.move_to(read_weights(weights, "student", *self._expected, intercept=False))
        before = self._loop.steps
        self._loop.advance(1)
        return self._loop.last_row if self._loop.steps > before else None
