"""Fitting w* on the pool, when the user has none."""

from __future__ import annotations

import time
import warnings
from typing import Any, Callable

import numpy as np

from edge_teach.pools.pool import is_sparse
from edge_teach.pools.scaling import chunks
from edge_teach.teaching.threads import blas_threads

_DIRECT_UP_TO = 4096  # features
Solver = Callable[[Any, np.ndarray], np.ndarray]


def fit_teacher(
    x: Any, y: np.ndarray, loss: str, outputs: int, norms: np.ndarray, threads: int | None
) -> tuple[np.ndarray, float]:
    """Minimise the loss with a light L2 penalty, scaled to the rows' mean squared norm.

    Returns the weights (outputs, features), and the seconds that the fit took without its imports.
    """
    size = float(norms.mean(dtype=np.float64)) or 1.0
    solve = (
        _ridge(x, 1e-3 * size * len(y) / x.shape[1]) if loss == "squared" else _classifier(loss, size, len(y))
    )
    with blas_threads(threads), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # converged or not, its result is shown beside the student's
        began = time.perf_counter()
        w = np.atleast_2d(solve(x, y))
        seconds = time.perf_counter() - began
    return np.ascontiguousarray(np.vstack([-w, w]) / 2 if len(w) < outputs else w, np.float32), seconds


def fit_bytes(rows: int, width: int, values: int, sparse: bool, loss: str, outputs: int) -> int:
    """About the most memory that ``fit_teacher`` takes beside the rows, which hold ``values`` numbers."""
    if loss == "squared":
        return 80 * (rows + width) if sparse or width > _DIRECT_UP_TO else 24 * width**2
    if loss == "hinge":  # liblinear copies each value, with its index
        return 24 * values
    return outputs * (24 * rows + 64 * width)


def _classifier(loss: str, size: float, rows: int) -> Solver:
    from sklearn import __version__, linear_model, svm

    if loss == "hinge":
        model = svm.LinearSVC(C=2.5 / size, loss="hinge", dual=True, tol=0.1, random_state=0)
    else:
        # Before 1.4, scikit-learn held the sum of the rows' gradients to the tolerance, not their mean.
        tolerance = 1e-4 * np.sqrt(size) * (rows if __version__.startswith("1.3.") else 1)
        model = linear_model.LogisticRegression(C=10 / size, solver="newton-cg", tol=tolerance)
    return lambda x, y: model.set_params(fit_intercept=False).fit(x, y).coef_


def _ridge(x: Any, penalty: float) -> Solver:
    if is_sparse(x) or x.shape[1] > _DIRECT_UP_TO:
        from scipy.sparse.linalg import lsqr

        return lambda x, y: lsqr(x, y, damp=np.sqrt(penalty))[0]

    def solve(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        gram, moment = penalty * np.eye(x.shape[1]), np.zeros(x.shape[1])
        for part in chunks(x):
            rows = x[part].astype(np.float64)
            gram += rows.T @ rows
            moment += y[part] @ rows
        return np.linalg.solve(gram, moment)

    return solve
