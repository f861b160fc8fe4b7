"""Generated pools of shapes that nothing was tuned on. Each is (rows, labels, w*), with no intercept."""

from __future__ import annotations

import numpy as np
from scipy import sparse


def _labelled(x, classes: int = 2) -> tuple:
    """Labels drawn from a random linear teacher."""
    rng = np.random.default_rng(1)
    teacher = rng.standard_normal((classes if classes > 2 else 1, x.shape[1]), np.float32)
    teacher *= 3 / np.median(np.abs(x[:1000] @ teacher.T))
    if classes == 2:
        return x, (x @ teacher[0] + rng.logistic(size=x.shape[0]) > 0).astype(int), teacher[0]
    parts = (x[first : first + 1000] @ teacher.T for first in range(0, x.shape[0], 1000))
    y = np.concatenate([(p + rng.gumbel(size=p.shape)).argmax(1) for p in parts])
    y[:classes] = np.arange(classes)
    return x, y, teacher - teacher.mean(0)


def _dense(n: int, d: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((d, d), np.float32) * np.arange(1, d + 1, dtype=np.float32)[:, None] ** -0.5
    return rng.standard_normal((n, d), np.float32) @ (mixing / d**0.5)


def _words(n: int, d: int, each: int) -> sparse.csr_matrix:
    columns = (d ** np.random.default_rng(0).random(n * each)).astype(int) - 1  # Zipf's law
    values = np.full(n * each, each**-0.5, np.float32)
    return sparse.csr_matrix((values, (np.repeat(np.arange(n), each), columns)), (n, d))


def _heavy(n: int, d: int) -> np.ndarray:
    return _dense(n, d) * np.random.default_rng(2).lognormal(0, 1.5, (n, 1)).astype(np.float32)


ODD = {
    "tiny": lambda: _labelled(_dense(30, 3)),
    "usual": lambda: _labelled(_dense(50_000, 200)),
    "ten times the rows": lambda: _labelled(_dense(500_000, 200)),
    "ten times the features": lambda: _labelled(_dense(50_000, 2000)),
    "wide and sparse": lambda: _labelled(_words(50_000, 1_000_000, 60)),
    "1,000 classes": lambda: _labelled(_dense(50_000, 200), 1000),
    "heavy-tailed norms": lambda: _labelled(_heavy(50_000, 200)),
    "each row 50 times": lambda: _labelled(np.tile(_dense(1000, 200), (50, 1))),
}
