"""edge_teach.teach: a pool in, a taught linear student out."""

from __future__ import annotations

import io
import logging
import time
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from edge_teach.energy.meter import Meter, open_meter
from edge_teach.energy.window import window
from edge_teach.errors import EdgeTeachError
from edge_teach.files import PathLike
from edge_teach.pools.pool import Schema
from edge_teach.pools.scaling import Scaling
from edge_teach.report.folder import check_folder, write_run
from edge_teach.report.record import run_record
from edge_teach.teaching.evaluation import Result
from edge_teach.teaching.goal import Goal, make_goal, run_to
from edge_teach.teaching.loop import Loop
from edge_teach.teaching.threads import blas_threads
from edge_teach.workflows.prepare import Prepared, Progress, check_options, prepare

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Teacher:
    fitted: bool  # on the pool, because none was given
    fit_s: float | None
    pool: Result
    test: Result | None


@dataclass(eq=False)
class Taught:
    """The fields down to ``teacher`` are those of run.json."""

    method: str
    parameters: dict[str, Any]
    loss: str
    loss_reason: str
    classes: list[str] | None
    lr: float
    seed: int
    source: str
    rows: int
    schema: Schema
    goal: Goal
    steps: int
    stop: str  # steps, distance, loss, accuracy or no-row-helps
    distinct_rows: int
    distance: float
    load_s: float
    setup_s: float
    teach_s: float
    energy_j: float | None  # of the loop, with any checks of a target loss or accuracy
    energy_covers: str | None  # None without a meter
    energy_reason: str | None  # why it was not measured
    pool: Result
    test: Result | None
    teacher: Teacher
    weights: np.ndarray = field(repr=False)  # for raw features; the intercept is last, unless raw=True
    teacher_weights: np.ndarray = field(repr=False)  # w*, in the same form
    lesson: np.ndarray = field(repr=False)
    scaling: Scaling = field(repr=False)
    earlier: Path | None = field(default=None, repr=False)  # where saving put the folder's last result

    def record(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        plain = {name: asdict(v) if hasattr(v, "__dataclass_fields__") else v for name, v in values.items()}
        return run_record("teach", plain)

    def save(self, out: PathLike) -> None:
        """Write student.onnx, weights.npy, lesson.csv, scaling.npz (unless raw) and run.json."""
        from edge_teach.graphs.linear import linear_model
        from edge_teach.graphs.metadata import ModelInfo

        layout = {name: value for name, value in asdict(self.schema).items() if name != "width"}
        info = ModelInfo(classes=self.classes, loss=self.loss, **layout)
        lines = (f"{step},{row}\n" for step, row in enumerate(self.lesson.tolist(), start=1))
        weights, scaling = io.BytesIO(), io.BytesIO()
        np.save(weights, self.weights)
        files = {
            "student.onnx": linear_model(np.atleast_2d(self.weights), self.scaling.centre, info),
            "weights.npy": weights.getvalue(),
            "lesson.csv": ("step,row\n" + "".join(lines)).encode(),
        }
        if self.scaling.intercept is not None:
            np.savez(scaling, **asdict(self.scaling))
            files["scaling.npz"] = scaling.getvalue()
        self.earlier = write_run(out, files, self.record())


def teach(
    pool: Any,
    *,
    method: str = "lst",
    loss: str | None = None,
    teacher: Any = None,
    student: Any = None,
    label: str | int | None = None,
    test: Any = None,
    lr: float | None = None,
    steps: int | None = None,
    until: float | None = None,
    until_loss: float | None = None,
    until_accuracy: float | None = None,
    raw: bool = False,
    out: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    bits: int | None = None,
    tables: int | None = None,
    form: str | None = None,
    root: PathLike = "/",
    board: PathLike | None = None,
    rails: str | Sequence[str] | None = None,
    calibration: str | Sequence[float] | None = None,
    progress: Progress | None = None,
) -> Taught:
    """Teach a linear student. The keywords are the options of ``edge-teach teach``."""
    check_options(method, lr, seed, threads)
    goal = make_goal(steps, until, until_loss, until_accuracy)
    options = {k: v for k, v in {"bits": bits, "tables": tables, "form": form}.items() if v is not None}
    if options and method != "lst-paper":
        raise EdgeTeachError(
            f"--{next(iter(options))} belongs to --method lst-paper. Add that, or leave it out."
        )
    if out is not None:
        check_folder(out)
    meter = open_meter(root, board, rails, calibration)
    prepared = prepare(
        pool, loss=loss, teacher=teacher, student=student, label=label, test=test, raw=raw,
        threads=threads, progress=progress,
    )  # fmt: skip
    with blas_threads(threads):
        taught = teach_prepared(prepared, method, goal, meter, lr, seed, progress, **options)
    del prepared
    if out is not None:
        taught.save(out)
    return taught


def teach_prepared(
    prepared: Prepared,
    method: str,
    goal: Goal,
    meter: Meter,
    lr: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Taught:
    prepared.check_goal(goal)
    announce = progress or (lambda *_: None)
    announce("Setting up (a first run compiles)", 0, None)
    began = time.perf_counter()
    problem = prepared.problem(method, lr)
    loop = Loop(problem, method, seed, **options)
    setup_s, first = prepared.scale_s + time.perf_counter() - began, loop.distance
    with window(meter) as spent:
        stop, teach_s = run_to(
            loop, goal, prepared.on_pool, lambda: announce("Teaching", loop.steps, goal.steps)
        )
    for warning in spent.warnings:
        log.warning("%s", warning)
    _check_step_size(loop, stop, first, prepared.problem(method).lr)

    w, best, lesson = loop.weights, problem.teacher, loop.lesson
    return Taught(
        method=method,
        parameters=loop.method.parameters,
        loss=problem.loss,
        loss_reason=prepared.loss_reason,
        classes=prepared.classes,
        lr=problem.lr,
        seed=int(seed),
        source=prepared.name,
        rows=len(problem.y),
        schema=prepared.schema,
        goal=goal,
        steps=loop.steps,
        stop=stop,
        distinct_rows=int(np.count_nonzero(np.bincount(lesson))),
        distance=loop.distance,
        load_s=prepared.load_s,
        setup_s=setup_s,
        teach_s=teach_s,
        energy_j=spent.energy_j,
        energy_covers=spent.covers,
        energy_reason=spent.reason,
        pool=prepared.on_pool(w),
        test=prepared.on_test(w),
        teacher=Teacher(
            prepared.fit_s is not None, prepared.fit_s, prepared.on_pool(best), prepared.on_test(best)
        ),
        weights=prepared.raw(w),
        teacher_weights=prepared.raw(best),
        lesson=lesson,
        scaling=prepared.scaling,
    )


def _check_step_size(loop: Loop, stop: str, first: float, suggested: float) -> None:
    """A step size that is far too large shows as a student that ran away, or that no row could move."""
    lr, last = loop.problem.lr, loop.distance
    stuck = stop == "no-row-helps" and last > max(0.9 * first, 0.5)
    if lr > 10 * suggested and (stuck or last > 10 * max(first, 1)):
        outcome = "every step overshoots" if stuck else "the student diverged"
        raise EdgeTeachError(
            f"The step size {lr:g} is too large: {outcome} (distance {last:.3g} after {loop.steps} steps). "
            f"Give a smaller --lr, or leave it out to get {suggested:g}."
        )
    if stuck or last > 2 * max(first, 1):
        log.warning("The student came little or no closer to the teacher. Try another --lr or --method.")
