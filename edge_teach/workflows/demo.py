"""The methods side by side, on the handwritten digits that scikit-learn ships."""

from __future__ import annotations

import numpy as np

from edge_teach.energy.meter import open_meter
from edge_teach.teaching.goal import Goal
from edge_teach.teaching.methods import METHODS
from edge_teach.workflows.prepare import Progress, check_options, prepare
from edge_teach.workflows.teach import Taught, teach_prepared

GOAL = Goal(steps=50_000, distance=0.25)
TASK = "Odd or even? 8 × 8 handwritten digits (Alpaydin and Kaynak, 1998), 30% held out."


def demo(*, seed: int = 0, progress: Progress | None = None) -> list[Taught]:
    from sklearn.datasets import load_digits

    check_options("lst", None, seed, None)
    x, digit = load_digits(return_X_y=True)
    y = np.where(digit % 2, "odd", "even")
    held = np.random.default_rng(seed).permutation(len(y)) < 0.3 * len(y)
    prepared = prepare((x[~held], y[~held]), test=(x[held], y[held]), progress=progress)
    meter = open_meter()
    return [teach_prepared(prepared, method, GOAL, meter, seed=seed, progress=progress) for method in METHODS]
