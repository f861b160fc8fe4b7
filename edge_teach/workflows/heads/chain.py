"""The chain for an ONNX student: hold rows out, select, take features, fit a head, teach, and check."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import Any, Callable

import numpy as np

from edge_teach.energy.stages import Stages
from edge_teach.errors import EdgeTeachError
from edge_teach.files import PathLike
from edge_teach.graphs.loading import ModelFile
from edge_teach.limits import require_memory
from edge_teach.pools.labels import class_positions
from edge_teach.pools.pool import Pool
from edge_teach.pools.scaling import FEWER, Scaling, fit_scaling, squared_norms
from edge_teach.pools.targets import labels_of
from edge_teach.progress import Progress
from edge_teach.report.thumbnails import has_pictures
from edge_teach.teaching.goal import Goal
from edge_teach.teaching.head_fit import fit_head
from edge_teach.teaching.losses import class_logits
from edge_teach.teaching.problem import Problem
from edge_teach.teaching.step_size import default_lr
from edge_teach.teaching.threads import blas_threads
from edge_teach.workflows.heads.rows import Rows, hold_out, keep_rows, label_rows
from edge_teach.workflows.heads.student import Classes, StudentModel
from edge_teach.workflows.heads.teacher import TeacherModel
from edge_teach.workflows.inference.feeding import feed_for, pool_for
from edge_teach.workflows.lessons.taught import HeadRun, HeldOut, Taught
from edge_teach.workflows.linear.prepare import Prepared

log = logging.getLogger(__name__)
_STEPS, _WAY_LEFT = 10_000, 0.3  # a head is as accurate as its aim long before it arrives there


@dataclass(frozen=True)
class HeadOptions:
    student: PathLike
    teacher: PathLike | None
    table: dict[str, Any]  # label, features, drop and missing
    test: Any
    rows: Any
    keep: float | None
    targets: str
    compares: bool  # the method compares the two models' predictions
    provider: str
    threads: int | None
    seed: int
    progress: Progress | None


def teach_head(
    source: Any, o: HeadOptions, stages: Stages, run: Callable[[Prepared, Goal], Taught]
) -> Taught:
    """``run`` is the loop. It takes the goal for when the user gave none."""
    with stages.measure("read") as reading:
        file = ModelFile(o.student)
        whole = pool_for(file, source, **o.table)
        rows = hold_out(whole, o.test, o.rows, o.seed)
        student, teacher = (
            StudentModel(file, feed_for(file, rows.pool).row_shape),
            _teacher(rows.pool, file, o),
        )
        provider = student.load(o.provider, o.threads)
    offered, is_labelled, has_answers = len(rows.pool), whole.y is not None, rows.held.y is not None

    with stages.measure("held-out features"):
        held_x, held_logits = student.features(rows.held, o.progress)
    if teacher and not is_labelled:
        with stages.measure("label"):
            label_rows(rows, teacher, _best(held_logits), selects=o.keep is not None)
    classes = student.classes_for(rows.pool)
    if (classes.positions(rows.held) < 0).mean() > 0.5:
        raise EdgeTeachError(
            f"Most labels of {rows.held.name} are not classes of the pool. Label both alike."
        )
    selecting = None
    if teacher and o.keep is not None:
        with stages.measure("score and select"):
            selecting = keep_rows(rows, teacher, o.keep, o.seed)

    prepared = _prepared(rows, student, teacher, classes, o, stages, reading.duration_s or 0.0)
    way = np.linalg.norm(prepared.base.teacher - prepared.base.start) / np.linalg.norm(prepared.base.teacher)
    taught = run(prepared, Goal(_STEPS, float(f"{_WAY_LEFT * way:.2g}")))

    with stages.measure("check"):
        before = _before(student.classes, classes, rows.held, _best(held_logits))
        after, direct = (
            float(np.mean(_best(held_x @ w[:, :-1].T + w[:, -1]) == classes.positions(rows.held)))
            for w in map(np.atleast_2d, (taught.weights, taught.teacher_weights))
        )
        taught.model = student.head.replaced(np.atleast_2d(taught.weights), classes.names)
    measure, origin = "accuracy" if has_answers else "agreement", "split" if rows.is_split else "test"
    taught.held_out = HeldOut(measure, origin, len(rows.held), before, after, direct)
    taught.pictures, taught.selecting = whole if has_pictures(whole) else None, selecting
    _describe(taught, student, classes, o, is_labelled, offered, provider)
    return taught


def _prepared(
    rows: Rows,
    student: StudentModel,
    teacher: TeacherModel | None,
    classes: Classes,
    o: HeadOptions,
    stages: Stages,
    load_s: float,
) -> Prepared:
    """Take the kept rows' features, and fit the head that the student is taught toward."""
    pool, width = rows.pool, student.head.width
    job = f"Fitting a head of {width:,} features and {classes.count:,} classes to {len(pool):,} rows"
    require_memory(len(pool) * (8 * width + 28 * classes.count) + 300 * width * classes.count, job, FEWER)
    positions, theirs = classes.positions(pool), None
    if teacher and (o.compares or o.targets == "teacher"):
        with stages.measure("teacher's outputs"):
            theirs = teacher.for_student(pool, rows.said, positions, classes.count)
    with stages.measure("features"):
        x, logits = student.features(pool, o.progress)
    with stages.measure("fit") as fitting, blas_threads(o.threads):
        wanted = theirs if o.targets == "teacher" else positions[:, None] == np.arange(classes.count)
        problem, scaling = _pose(x, np.asarray(wanted), student.first_weights(classes, x, logits), theirs)
    shown, times = classes.names or [str(n) for n in range(classes.count)], (load_s, 0.0, fitting.duration_s)
    return Prepared(
        problem, pool.name, rows.schema, scaling, shown, "the student's", None, *times, rows.numbers
    )


def _describe(
    taught: Taught,
    student: StudentModel,
    classes: Classes,
    o: HeadOptions,
    is_labelled: bool,
    offered: int,
    provider: str,
) -> None:
    if not is_labelled or o.targets == "teacher":  # the steps' labels were the teacher's
        taught.pool = replace(taught.pool, accuracy=None)
        taught.teacher = replace(taught.teacher, pool=replace(taught.teacher.pool, accuracy=None))
    taught.head = HeadRun(
        student=str(student.file.path),
        student_sha256=student.digest,
        row_shape=student.row_shape,
        features=student.head.width,
        is_new=classes.are_new,
        classes=classes.names,
        teacher=None if o.teacher is None else str(o.teacher),
        labelled_by="pool" if is_labelled else "teacher",
        targets=o.targets,
        offered_rows=offered,
        provider=provider,
    )


def _teacher(pool: Pool, student: ModelFile, o: HeadOptions) -> TeacherModel | None:
    if o.targets not in ("labels", "teacher"):
        raise EdgeTeachError(f"--targets is {o.targets!r}. Give labels or teacher.")
    needs = {
        "--keep": o.keep is not None,
        "--targets teacher": o.targets == "teacher",
        "A pool without labels": pool.y is None,
    }
    if o.teacher is None:
        for what in filter(needs.get, needs):
            raise EdgeTeachError(f"{what} needs a teacher. Give --teacher MODEL.onnx.")
        return None
    if not any(needs.values()) and not o.compares:
        log.warning("The teacher is not used: every label is trusted. Give --keep or --targets teacher.")
    file = ModelFile(o.teacher)
    feed_for(file, pool)  # refuses now what it cannot take
    if pool.schema.columns and file.info.columns not in (None, pool.schema.columns):
        raise EdgeTeachError(
            f"{file.path} and {student.path} take different columns. Give models of one table."
        )
    return TeacherModel(file, o.provider, o.threads, o.progress)


def _pose(
    features: np.ndarray, wanted: np.ndarray, first: np.ndarray, theirs: np.ndarray | None
) -> tuple[Problem, Scaling]:
    """``wanted`` and ``theirs``, the teacher's, are probabilities (rows, classes)."""
    scaling = fit_scaling(features, None)
    x, start, y = scaling.rows(features), scaling.from_raw(first), wanted.argmax(axis=1).astype(np.float32)
    norms, logits = squared_norms(x), None if theirs is None else np.log(theirs)
    best, loss = fit_head(x, wanted, start, float(norms.mean())), "softmax"
    if not best.any():
        raise EdgeTeachError("The student's features tell nothing of the classes. Check its preprocessing.")
    if len(start) == 1:
        loss, y, logits = "logistic", 2 * y - 1, None if logits is None else np.diff(logits)
    return Problem(x, y, norms, loss, default_lr(loss, norms, y, best, start), best, start, logits), scaling


def _best(logits: np.ndarray) -> np.ndarray:
    return class_logits(logits).argmax(axis=1)


def _before(old: Classes, new: Classes, held: Pool, predicted: np.ndarray) -> float | None:
    """The present head's share of right answers. None if it shares no class with the held-out rows."""
    answers = class_positions(labels_of(held), old.names or []) if new.are_new else old.positions(held)
    return float(np.mean(predicted == answers)) if (answers >= 0).any() else None
