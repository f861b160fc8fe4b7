"""A lesson with its examples, which can be replayed without the pool or the teacher."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_teach.teaching.losses import slopes
from edge_teach.teaching.problem import Problem


@dataclass(frozen=True, eq=False)
class Lesson:
    """In the units that the student steps in."""

    x: Any  # (examples, features), each once
    y: np.ndarray  # (examples,) encoded
    picks: np.ndarray  # the example of each pick
    steps: np.ndarray  # the step of each pick
    start: np.ndarray
    loss: str
    lr: float

    @classmethod
    def of(cls, problem: Problem, rows: np.ndarray, steps: np.ndarray) -> Lesson:
        used, picks = np.unique(rows, return_inverse=True)
        return cls(problem.x[used], problem.y[used], picks, steps, problem.start, problem.loss, problem.lr)

    def replay(self) -> np.ndarray:
        """The weights after plain gradient steps. This needs no compiling."""
        w = self.start.astype(np.float64)
        batches = np.split(self.picks, np.flatnonzero(np.diff(self.steps)) + 1) if len(self.picks) else []
        with np.errstate(over="ignore"):
            for picks in batches:
                x = self.x[picks]
                columns: Any = slice(None)
                if not isinstance(x, np.ndarray):
                    columns = np.unique(x.indices)
                    x = x[:, columns].toarray()
                w[:, columns] -= (
                    self.lr / len(picks) * slopes(self.loss, w[:, columns] @ x.T, self.y[picks]) @ x
                )
        return w
