"""Run a model on pictures, arrays or a table, and measure what one inference costs."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_teach.energy.meter import Meter, open_meter
from edge_teach.energy.window import Measurement, window
from edge_teach.errors import EdgeTeachError
from edge_teach.files import PathLike, write_whole
from edge_teach.graphs.loading import Compiled, ModelFile
from edge_teach.pools.batches import Progress
from edge_teach.pools.pool import Pool
from edge_teach.report.inference import predictions_csv
from edge_teach.runtime import Session
from edge_teach.workflows.feeding import check_output, feed_for, pool_for, rows_in_batch, targets

log = logging.getLogger(__name__)
LEAST_TIMING_S = 0.1


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays are in the order of the input's rows."""

    predictions: np.ndarray  # positions in ``classes``, or values
    probabilities: np.ndarray | None  # (rows, classes), if the model's loss gives them
    labels: np.ndarray | None  # as ``predictions``
    classes: list[str] | None  # None for a model of values
    files: list[str] | None
    provider: str
    threads: int
    inferences: int  # of one row each, back to back, over which the next two are means
    inference_latency_s: float
    inference_energy_j: float | None
    energy_reason: str | None  # why it was not measured

    @property
    def accuracy(self) -> float | None:
        return (
            None
            if self.labels is None or not self.classes
            else float(np.mean(self.predictions == self.labels))
        )

    @property
    def rmse(self) -> float | None:
        if self.labels is None or self.classes:
            return None
        return float(np.sqrt(np.mean((self.predictions.astype(np.float64) - self.labels) ** 2)))


def predict(
    model: PathLike,
    rows: Any,
    *,
    out: PathLike | None = None,
    label: str | int | None = None,
    batch_size: int | None = None,
    provider: str = "auto",
    threads: int | None = None,
    root: PathLike = "/",
    progress: Progress | None = None,
    **model_options: Any,
) -> Predictions:
    """``rows`` is whatever ``load_pool`` takes, with labels or without. ``out`` ends in .csv.

    ``model_options`` are classes, loss, resize, crop, bgr, scale, mean and std, as for ``export``.
    """
    path = check_output(out, (".csv",), [model, rows]) if out else None
    meter, file = open_meter(root), ModelFile(model, **model_options)
    pool = pool_for(file, rows, label)
    feed = feed_for(file, pool)
    predictor = file.predictor(feed.row_shape)
    session = Session(predictor.content, provider, threads)
    logits = np.empty((len(pool), predictor.outputs), np.float32)
    for batch, x in feed.batches(rows_in_batch(batch_size, predictor, session), "Predicting", progress):
        logits[batch] = session.run({predictor.input: x})[0]
    sound = np.isfinite(logits).all(axis=1)
    if not sound.all():
        raise EdgeTeachError(
            f"The model's output for row {sound.argmin()} is not finite. "
            "Check its weights, and that the row is scaled as it expects."
        )
    if progress:
        progress("Timing one inference", 0, None)
    count, spent = _repeat(session, {predictor.input: next(feed.batches(1))[1]}, meter)
    classes = predictor.info.classes or [str(n) for n in range(predictor.class_count)]
    result = Predictions(
        *_interpret(logits, predictor),
        labels=_labels(pool, predictor),
        classes=None if predictor.is_value else classes,
        files=feed.files,
        provider=session.provider,
        threads=session.threads,
        inferences=count,
        inference_latency_s=(spent.duration_s or 0.0) / count,
        inference_energy_j=None if spent.energy_j is None else spent.energy_j / count,
        energy_reason=spent.reason,
    )
    if path:
        write_whole(path, predictions_csv(result))
    return result


def _interpret(logits: np.ndarray, predictor: Compiled) -> tuple[np.ndarray, np.ndarray | None]:
    """The predictions and the probabilities."""
    from scipy.special import expit, softmax

    loss = predictor.info.loss
    if predictor.is_value:
        return logits[:, 0], None
    if predictor.outputs == 1:
        logits = np.hstack([-logits, logits])
    if loss == "softmax":
        return logits.argmax(axis=1), softmax(logits, axis=1)
    return logits.argmax(axis=1), expit(logits) if loss == "logistic" else None


def _labels(pool: Pool, predictor: Compiled) -> np.ndarray | None:
    try:
        return None if pool.y is None else targets(pool, predictor)
    except EdgeTeachError as error:  # the predictions are right all the same
        log.warning("The predictions cannot be checked. %s", error)
        return None


def _repeat(session: Session, feeds: dict[str, np.ndarray], meter: Meter) -> tuple[int, Measurement]:
    """One inference is too short for a power sensor. Repeat it until that settles, and then measure."""

    def run_for(seconds: float) -> int:
        count, end = 0, meter.clock.now() + seconds
        while count == 0 or meter.clock.now() < end:
            session.run(feeds)
            count += 1
        return count

    run_for(5 * meter.lag_s)
    with window(meter) as spent:
        count = run_for(max(1.05 * meter.shortest_window_s(meter.total), LEAST_TIMING_S))
    return count, spent
