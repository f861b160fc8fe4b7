"""From what a user gives to a problem that a loop can teach."""

from __future__ import annotations

import logging
import numbers
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.limits import require_memory
from edge_teach.pools.labels import class_names
from edge_teach.pools.load import load_pool
from edge_teach.pools.pool import Pool, Schema, is_sparse
from edge_teach.pools.scaling import FEWER, Scaling, fit_scaling, no_scaling, squared_norms
from edge_teach.pools.scaling import features as matrix_of
from edge_teach.pools.targets import labels_of
from edge_teach.progress import Progress
from edge_teach.teaching.evaluation import Result, evaluate
from edge_teach.teaching.goal import Goal
from edge_teach.teaching.losses import choose_loss, encode
from edge_teach.teaching.methods import method_class
from edge_teach.teaching.problem import Problem
from edge_teach.teaching.step_size import default_lr
from edge_teach.teaching.teacher import fit_bytes, fit_teacher
from edge_teach.workflows.linear.rows import split_pool
from edge_teach.workflows.linear.weights import read_weights, table_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Prepared:
    base: Problem  # with the step size that the data suggests
    name: str
    schema: Schema
    scaling: Scaling
    classes: list[str] | None
    loss_reason: str
    test: tuple[Any, np.ndarray] | None  # raw features and encoded labels
    load_s: float
    scale_s: float
    fit_s: float | None  # None when the teacher was given
    numbers: np.ndarray | None  # the pool's number for each row, if these are only some

    def problem(self, method: str, lr: float | None = None) -> Problem:
        """With the given step size, or the method's default."""
        if lr is None:
            lr = float(f"{self.base.lr * method_class(method).lr_share:.2g}")
        return replace(self.base, lr=float(lr))

    def raw(self, w: np.ndarray) -> np.ndarray:
        """Weights as users see them: for raw features, and a vector unless the loss is softmax."""
        weights = self.scaling.to_raw(w)
        return weights if len(weights) > 1 else weights[0]

    def check_goal(self, goal: Goal) -> None:
        if goal.accuracy is not None and self.classes is None:
            raise EdgeTeachError(
                "Squared loss has no accuracy. Use --until-loss, or choose a --loss for classes."
            )

    def on_pool(self, w: np.ndarray) -> Result:
        return evaluate(self.base.x, self.base.y, self.base.loss, w, self.scaling.label_scale)

    def on_test(self, w: np.ndarray) -> Result | None:
        return None if self.test is None else evaluate(*self.test, self.base.loss, self.scaling.to_raw(w))


def check_options(method: str, lr: float | None, seed: int, threads: int | None) -> None:
    method_class(method)
    if lr is not None and not 1e-35 < lr < 1e35:
        raise EdgeTeachError(f"--lr is {lr}. Give a finite step size above 0, or leave it out.")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise EdgeTeachError(f"--seed is {seed}. Give a whole number, 0 or more.")
    if threads is not None and threads < 1:
        raise EdgeTeachError(f"--threads is {threads}. Give 1 or more.")


def prepare(
    pool: Any,
    *,
    loss: str | None = None,
    teacher: Any = None,
    student: Any = None,
    label: str | int | None = None,
    features: Any = None,
    drop: Any = None,
    missing: Any = None,
    test: Any = None,
    by_time: bool = True,
    rows: Any = None,
    raw: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Prepared:
    """``by_time``: without test rows, a dated table's latest rows are held out."""
    announce = progress or (lambda *_: None)
    announce("Reading the pool", 0, None)
    began = time.perf_counter()
    like = table_of(teacher) or table_of(student)
    pool = load_pool(pool, label=label, features=features, drop=drop, missing=missing, like=like)
    pool, test, chosen = split_pool(pool, test, rows, by_time, like)
    labels, name, schema = labels_of(pool), pool.name, pool.schema
    loss, reason, classes = choose_loss(labels, loss)
    outputs = len(classes or ()) if loss == "softmax" else 1
    _require_room(pool, loss, outputs, raw, fits=teacher is None)
    teacher, student = (
        None if given is None else read_weights(given, role, schema, classes, outputs, not raw)
        for role, given in (("teacher", teacher), ("student", student))
    )
    held_out = None if test is None else _held_out(test, loss, classes)
    loaded = time.perf_counter()

    x, y = matrix_of(pool), encode(labels, loss, classes)
    del pool, test  # so that the rows as read are freed once they are scaled
    if np.abs(y).max() > 1e15:
        raise EdgeTeachError(f"{name} has labels beyond ±1e15. Give them in larger units.")
    scaling = no_scaling(x.shape[1]) if raw else fit_scaling(x, y if classes is None else None)
    x, y = scaling.rows(x), ((y - scaling.label_centre) / scaling.label_scale).astype(np.float32)
    norms = squared_norms(x)
    scaled, fit_s = time.perf_counter(), None

    if teacher is None:
        announce("Fitting the teacher", 0, None)
        best, fit_s = fit_teacher(x, y, loss, outputs, norms, threads)
    else:
        best, teacher = scaling.from_raw(teacher), None
    if not best.any() or not norms.any():
        raise EdgeTeachError(
            "There is nothing to teach: the teacher's weights are all zero, or the features are. "
            "Check the features, the labels and any --teacher."
        )
    start = np.broadcast_to(np.float32(0), best.shape) if student is None else scaling.from_raw(student)
    base = Problem(x, y, norms, loss, default_lr(loss, norms, y, best, start), best, start)
    return Prepared(
        base, name, schema, scaling, classes, reason, held_out, loaded - began, scaled - loaded, fit_s, chosen
    )


def _require_room(pool: Pool, loss: str, outputs: int, raw: bool, fits: bool) -> None:
    """For the scaled rows, the scaling, the copies of the weights that a run holds, and any fit."""
    rows, width, sparse = len(pool), pool.width, is_sparse(pool.x)
    values = 3 * pool.x.nnz if sparse else rows * width  # with their indices, and joined to the intercept
    is_ready = raw and (sparse or pool.x.dtype == np.float32)
    needed = (0 if is_ready else 4 * values) + 40 * (rows + width)
    needed += max(24 * outputs * width, fit_bytes(rows, width, values, sparse, loss, outputs) if fits else 0)
    classes = f" in {outputs:,} classes" if outputs > 1 else ""
    require_memory(needed, f"Teaching from {rows:,} rows of {width:,} features{classes}", FEWER)


def _held_out(test: Pool, loss: str, classes: list[str] | None) -> tuple[Any, np.ndarray]:
    labels = labels_of(test)
    if classes is None and labels.dtype.kind not in "iuf":
        raise EdgeTeachError(f"{test.name} has text labels, and the pool has numbers. Label both alike.")
    y = encode(labels, loss, classes)
    unknown = ", ".join(class_names(labels[np.isnan(y)])[:10])
    if unknown and len(np.unique(y[~np.isnan(y)])) < 2:
        raise EdgeTeachError(
            f"{test.name} has the labels {unknown}, which the pool lacks: its classes are "
            f"{', '.join((classes or [])[:10])}. Label both alike."
        )
    if unknown:
        log.warning("%s has classes that the pool lacks (%s). Their rows count as wrong.", test.name, unknown)
    return matrix_of(test), y
