"""The worst expected loss within a Hellinger ball (Weber et al. 2022; Lemma A.1 of the Transition paper)."""

from __future__ import annotations

from dataclasses import dataclass
from math import hypot, log, sqrt
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError


@dataclass(frozen=True)
class ShiftBound:
    radius: float
    confidence: float
    rows: int
    error: float  # the mean loss on those rows
    worst_error: float | None  # None beyond ``largest_radius``, where the lemma does not hold
    largest_radius: float


def check_shift(radius: float, confidence: float) -> None:
    if not 0 <= radius <= 1:
        raise EdgeTeachError(f"--shift is {radius:g}. Give a Hellinger distance from 0 to 1, such as 0.1.")
    if not 0 < confidence < 1:
        raise EdgeTeachError(f"--confidence is {confidence:g}. Give a number between 0 and 1, such as 0.95.")


def shift_bound(losses: Any, radius: float, confidence: float = 0.95) -> ShiftBound:
    """Certify the mean loss under any shift of at most ``radius``.

    ``losses`` are from 0 to 1, such as whether a model is wrong, on independent rows that it never saw.
    """
    check_shift(radius, confidence)
    losses = np.asarray(losses, np.float64).ravel()
    if len(losses) < 2 or not ((losses >= 0) & (losses <= 1)).all():
        raise EdgeTeachError("The bound needs losses from 0 to 1. Give them for two or more held-out rows.")
    rows, surprise = len(losses), log(2 / (1 - confidence))  # each proposition may fail with half of δ
    # The lemma's bound rises with the mean and the deviation, so upper limits may stand in for both.
    mean = min(losses.mean() + sqrt(surprise / (2 * rows)), 1.0)
    deviation = losses.std(ddof=1) + sqrt(2 * surprise / (rows - 1))
    worst, largest = worst_case(mean, deviation, radius), largest_radius(mean, deviation)
    return ShiftBound(radius, confidence, rows, float(losses.mean()), worst, largest)


def largest_radius(mean: float, deviation: float) -> float:
    return sqrt(1 - deviation / hypot(deviation, 1 - mean)) if mean < 1 else 0.0


def worst_case(mean: float, deviation: float, radius: float) -> float | None:
    """Lemma A.1 for M = 1, with its terms gathered into one square."""
    if mean >= 1 or radius > largest_radius(mean, deviation):
        return None
    overlap = 1 - radius**2
    return float(1 - (overlap * (1 - mean) - sqrt(1 - overlap**2) * deviation) ** 2 / (1 - mean))
