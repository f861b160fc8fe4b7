"""What is to be taught."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_teach.pools.pool import is_sparse


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything here is in the units that the student steps in, after any scaling."""

    x: Any  # (n, features) float32, C-ordered or CSR
    y: np.ndarray  # (n,) float32: the target, ±1, or the class's position
    norms: np.ndarray  # (n,) float32: ‖x‖²
    loss: str
    lr: float
    teacher: np.ndarray  # (outputs, features) float32; softmax has an output a class, the others one
    start: np.ndarray  # the student's first weights, of the same shape
    predictions: np.ndarray | None = None  # (n, outputs) from a teacher in another feature space

    def __post_init__(self) -> None:
        if is_sparse(self.x) and self.is_wide and len(self.teacher) >= 16:  # see kernels.rows
            object.__setattr__(self, "teacher", np.asfortranarray(self.teacher))

    @property
    def row_cost(self) -> float:
        """The values that an average row stores."""
        return self.x.nnz / len(self.y) if is_sparse(self.x) else self.x.shape[1]

    @property
    def is_wide(self) -> bool:
        """Too wide for a features × features matrix to be cheap, or to be estimated from the rows."""
        return self.x.shape[1] > min(2048, len(self.y))
