"""Fitting a last layer near its present weights, to labels or to a teacher's probabilities."""

from __future__ import annotations

import numpy as np
from scipy import optimize, special

from edge_teach.teaching.losses import class_logits

PULL = 0.07  # of the L2 penalty toward the present weights, for rows of unit length


def fit_head(
    x: np.ndarray, targets: np.ndarray, start: np.ndarray, size: float, pull: float = PULL
) -> np.ndarray:
    """targets is (rows, classes), and each row sums to 1. size is the rows' mean squared norm.

    One output stands for the second of two classes. scikit-learn's fits can only be pulled toward zero.
    """
    pull, wanted = pull * size, np.ascontiguousarray(targets.T, np.float32)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(start.shape)
        p = (start + change).astype(np.float32) @ x.T
        log_p = special.log_softmax(class_logits(p, axis=0), axis=0)
        value = pull / 2 * flat @ flat - (wanted * log_p).sum(dtype=np.float64)
        gradient = (np.exp(log_p) - wanted)[-len(p) :] @ x + pull * change
        return value / len(x), gradient.ravel() / len(x)

    limits = {"maxiter": 500, "gtol": 1e-5 * np.sqrt(size), "ftol": 1e-7}
    found = optimize.minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=limits)
    return (start + found.x.reshape(start.shape)).astype(np.float32)
