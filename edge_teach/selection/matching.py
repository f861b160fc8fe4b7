"""Tell a wrong set-up, and a class that the teacher does not know, from wrong labels."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtrc, ndtri  # scipy.stats takes a quarter of a second to import

from edge_teach.errors import EdgeTeachError
from edge_teach.selection.blocks import blocks

_SKILL = 0.05  # of the way from chance to the best agreement that the class counts allow
_CLEARLY = 1.5  # times the present agreement
_FLUKE = 1e-3  # the probability below which chance is no explanation
_ENOUGH = 30  # rows, to judge a class by its averages


def confusion(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Rows by their label, then by the prediction."""
    return np.bincount(labels * classes + predictions, minlength=classes**2).reshape(classes, classes)


def check_matching(counts: np.ndarray, classes: Sequence[str], outputs: int, choices: int) -> None:
    """Stop if the classes are mixed up, or if the teacher only guesses.

    It has the first ``outputs`` of these classes, and ``choices`` in all.
    """
    mixed = _better_matching(counts, outputs)
    own = counts[:outputs]
    agreement = np.trace(own) / own.sum()
    if mixed:
        rows = counts[list(mixed)].sum()
        now, then = (counts[list(mixed), other].sum() / rows for other in (list(mixed), list(mixed.values())))
        pairs = [f"{classes[label]!r} as its {classes[other]!r}" for label, other in mixed.items()]
        raise EdgeTeachError(
            f"The pool's classes do not match the teacher's. Read {', '.join(pairs[:10])}"
            f"{' and so on' * (len(pairs) > 10)}, and it agrees with {then:.0%} of those rows in place of "
            f"{now:.0%}. Correct the labels or folder names, or list its outputs in order with --classes."
        )
    given, predicted = own.sum(axis=1) / own.sum(), own.sum(axis=0)[:outputs] / own.sum()
    baselines = [(1 / choices, 1.0)]
    if (own.sum(axis=1) >= _ENOUGH).sum() > 1:  # always naming the commonest class is guessing too
        baselines.append((given @ predicted, np.minimum(given, predicted).sum()))
    for chance, best in baselines:
        is_luck = own.sum() >= _ENOUGH and best == 1 and _at_least(np.trace(own), own.sum(), chance) > 0.01
        if is_luck or agreement - chance <= _SKILL * (best - chance) + 1e-12:
            raise EdgeTeachError(
                f"The teacher agrees with {agreement:.1%} of the labels, and guessing would give "
                f"{chance:.1%}. Check its preprocessing (--scale, --mean, --std, --bgr, --resize), that the "
                "labels are in the order of the rows, and that it was trained for this task."
            )


def _at_least(hits: Any, tries: Any, chance: Any) -> Any:
    """The binomial distribution's tail."""
    return bdtrc(hits - 1, tries, chance)


def _better_matching(counts: np.ndarray, outputs: int) -> dict[int, int]:
    """The labels that clearly fit another of the teacher's classes, one to one."""
    labels, others = linear_sum_assignment(counts + 0.5 * np.eye(len(counts)), maximize=True)
    _, cycles = connected_components(csr_matrix((np.ones(len(labels)), (labels, others))), directed=False)
    sizes, mixed = counts.sum(axis=1), {}
    typical = counts[labels, others].sum() / counts.sum()
    for cycle in np.unique(cycles[labels != others]):
        # A class that only the pool has fits nowhere at present, so it is no evidence.
        moved = labels[(cycles == cycle) & (labels < outputs) & (sizes > 0)]
        now, then = counts[moved, moved].sum(), counts[moved, others[moved]].sum()
        is_clear = then > max(_CLEARLY * now, 0.6 * typical * sizes[moved].sum())
        if is_clear and _at_least(then, then + now, 0.5) < _FLUKE:
            mixed.update({int(n): int(others[n]) for n in moved if others[n] < outputs})
    return dict(sorted(mixed.items()))


def unknown_classes(counts: np.ndarray, outputs: int, labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A mask of the pool's classes that the teacher has no output for, or shows no sign of recognising.

    A label that only noise put there is not among them: its ``points`` look like any others.
    """
    sizes, hits = counts.sum(axis=1), np.diag(counts)
    elsewhere = (counts.sum(axis=0) - hits) / np.maximum(counts.sum() - sizes, 1)
    recognised = (hits == counts.max(axis=1)) | (_at_least(hits, sizes, elsewhere) < _FLUKE)
    unknown = (sizes > 0) & ~recognised
    doubtful = np.flatnonzero((unknown & (sizes >= _ENOUGH) & (sizes < sizes.sum()))[:outputs])
    if len(doubtful):
        mean = points.mean(axis=0, dtype=np.float64)
        squares = sum(np.square(points[block] - mean).sum(axis=0) for block in blocks(*points.shape))
        spread = np.sqrt(squares / len(points)) + 1e-6
        for label in doubtful:
            gaps = np.abs(points[labels == label].mean(axis=0, dtype=np.float64) - mean) / spread
            error = np.sqrt(1 / sizes[label] - 1 / sizes.sum())
            unknown[label] = gaps.max() > error * -ndtri(_FLUKE / (2 * len(gaps)))
    return unknown
