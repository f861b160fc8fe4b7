"""One pass of a compiled scorer over a pool."""

from __future__ import annotations

from typing import Iterable, Sequence

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.runtime import Session


def score_rows(
    session: Session,
    batches: Iterable[tuple[slice, np.ndarray]],
    y: np.ndarray,
    extras: Sequence[str] = (),
) -> dict[str, np.ndarray]:
    """Each row's score, loss and prediction, and any of the scorer's other outputs that ``extras`` names.

    Scores are float64: those of confident rows are too small for float32.
    """
    names = ["log_score", "loss", "prediction", *extras]
    results: dict[str, np.ndarray] = {}
    for rows, x in batches:
        for name, values in zip(names, session.run({"x": x, "y": y[rows]}, names)):
            if name not in results:
                results[name] = np.empty((len(y), *values.shape[1:]), values.dtype)
            results[name][rows] = values
        sound = (results["log_score"][rows] < np.inf) & np.isfinite(results["loss"][rows])
        if not sound.all():
            raise EdgeTeachError(
                f"The score of row {rows.start + int(sound.argmin())} is not finite. "
                "Check the model's weights, and that the row is scaled as the model expects."
            )
    results["score"] = np.exp(results.pop("log_score"), dtype=np.float64)
    return results
