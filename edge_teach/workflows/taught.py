"""The result of teaching, and the files that it is saved as."""

from __future__ import annotations

import io
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_teach.energy.stages import Stage
from edge_teach.files import PathLike, npy_bytes
from edge_teach.pools.pool import Schema
from edge_teach.pools.scaling import Scaling
from edge_teach.report.folder import write_run
from edge_teach.report.record import run_record
from edge_teach.teaching.evaluation import Result
from edge_teach.teaching.goal import Goal
from edge_teach.teaching.lesson import Lesson
from edge_teach.workflows.lesson_file import lesson_bytes
from edge_teach.workflows.linear_student import linear_student


@dataclass(frozen=True)
class Teacher:
    """w*: the weights that the student is taught toward."""

    fitted: bool  # on the pool, because none were given
    fit_s: float | None
    pool: Result
    test: Result | None


@dataclass(frozen=True)
class HeadRun:
    student: str
    student_sha256: str
    row_shape: list[int]
    features: int
    is_new: bool  # because the classes differ
    classes: list[str] | None  # as the taught model stores them
    teacher: str | None
    labelled_by: str  # pool or teacher
    targets: str  # labels or teacher
    offered_rows: int  # before selecting
    provider: str


@dataclass(frozen=True)
class HeldOut:
    measure: str  # accuracy, or agreement with the teacher where there are no labels
    source: str  # test, or a split of the pool
    rows: int
    before: float | None  # None if the old head knew none of the classes
    after: float
    direct_fit: float


@dataclass(eq=False)
class Taught:
    """The fields that are printed are those of run.json."""

    method: str
    parameters: dict[str, Any]
    loss: str
    loss_reason: str
    classes: list[str] | None
    lr: float
    batch: int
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
    stages: list[Stage]
    pool: Result
    test: Result | None
    teacher: Teacher
    weights: np.ndarray = field(repr=False)  # for raw features; the intercept is last, unless raw=True
    teacher_weights: np.ndarray = field(repr=False)  # w*, in the same form
    lesson: np.ndarray = field(repr=False)  # the pool's rows, as picked
    kept: np.ndarray | None = field(repr=False)  # the rows that it picked from, if not all
    lesson_steps: np.ndarray = field(repr=False)  # the step of each
    scaling: Scaling = field(repr=False)
    examples: Lesson | None = field(repr=False)  # with save_lesson
    head: HeadRun | None = None  # this and the next two: for an ONNX student
    held_out: HeldOut | None = None
    model: bytes | None = field(default=None, repr=False)
    earlier: Path | None = field(default=None, repr=False)  # where saving put the folder's last result

    @property
    def got_worse(self) -> bool:
        return self.held_out is not None and self.held_out.after < (self.held_out.before or 0)

    def record(self) -> dict[str, Any]:
        values = {item.name: _plain(getattr(self, item.name)) for item in fields(self) if item.repr}
        return run_record("teach", {**values, "got_worse": self.got_worse})

    def save(self, out: PathLike) -> None:
        """A student that got worse goes to out/rejected, and replaces nothing."""
        record, folder = self.record(), Path(out, "rejected") if self.got_worse else Path(out)
        lines = (f"{step},{row}\n" for step, row in zip(self.lesson_steps.tolist(), self.lesson.tolist()))
        files = {
            "student.onnx": self.model or linear_student(self.weights, self.scaling, record),
            "weights.npy": npy_bytes(self.weights),
            "lesson.csv": ("step,row\n" + "".join(lines)).encode(),
        }
        if self.scaling.intercept is not None:
            np.savez(scaling := io.BytesIO(), **asdict(self.scaling))
            files["scaling.npz"] = scaling.getvalue()
        if self.examples:
            files["lesson.npz"] = lesson_bytes(self.examples, self.scaling, record)
        self.earlier = write_run(folder, files, self.record())  # its versions now include onnx


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
