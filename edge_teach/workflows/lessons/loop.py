"""The part that all teaching shares: set a method up, run its loop to the goal, and sum up."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

import numpy as np

from edge_teach.energy.stages import Stages
from edge_teach.errors import EdgeTeachError
from edge_teach.progress import Progress
from edge_teach.teaching.curve import Course
from edge_teach.teaching.goal import Goal, run_to
from edge_teach.teaching.lesson import Lesson
from edge_teach.teaching.logbook import Logbook
from edge_teach.teaching.loop import Loop
from edge_teach.teaching.problem import Problem
from edge_teach.workflows.lessons.taught import Taught, Teacher
from edge_teach.workflows.linear.prepare import Prepared

log = logging.getLogger(__name__)


def teach_prepared(
    prepared: Prepared,
    method: str,
    goal: Goal,
    stages: Stages,
    lr: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    batch: int = 1,
    save_lesson: bool = False,
    **options: Any,
) -> Taught:
    prepared.check_goal(goal)
    announce = progress or (lambda *_: None)
    announce("Setting up (a first run compiles)", 0, None)
    problem = prepared.problem(method, lr)
    if batch > len(problem.y):
        raise EdgeTeachError(f"--batch is {batch}, and there are {len(problem.y)} rows. Give a smaller one.")
    with stages.measure("set-up") as setup:
        loop = Loop(problem, method, seed, batch, **options)
    first, logbook = loop.distance, Logbook(stages.meter.clock.now)
    with stages.measure("teach") as spent:
        stop, teach_s = run_to(loop, goal, prepared.on_pool, logbook, partial(announce, "Teaching"))
    _check_step_size(loop, stop, first, prepared.problem(method).lr)

    w, best, lesson, lesson_steps = loop.weights, problem.teacher, loop.lesson, loop.lesson_steps
    parameters, steps, distance = loop.method.parameters, loop.steps, loop.distance
    del loop  # before more copies of the weights are made: on a wide pool they outweigh the rows
    picked = np.bincount(lesson, minlength=len(problem.y))
    return Taught(
        method=method,
        parameters=parameters,
        loss=problem.loss,
        loss_reason=prepared.loss_reason,
        classes=prepared.classes,
        lr=problem.lr,
        batch=batch,
        seed=int(seed),
        source=prepared.name,
        rows=len(problem.y),
        schema=prepared.schema,
        goal=goal,
        steps=steps,
        stop=stop,
        distinct_rows=int(np.count_nonzero(picked)),
        distance=distance,
        load_s=prepared.load_s,
        setup_s=prepared.scale_s + (setup.duration_s or 0.0),
        teach_s=teach_s,
        energy_j=spent.energy_j,
        energy_covers=spent.covers,
        energy_reason=spent.reason,
        stages=stages.done,
        pool=prepared.on_pool(w),
        test=prepared.on_test(w),
        teacher=Teacher(
            prepared.fit_s is not None, prepared.fit_s, prepared.on_pool(best), prepared.on_test(best)
        ),
        weights=prepared.raw(w),
        teacher_weights=prepared.raw(best),
        lesson=lesson if prepared.numbers is None else prepared.numbers[lesson],
        kept=prepared.numbers,
        lesson_steps=lesson_steps,
        examples=Lesson.of(problem, lesson, lesson_steps) if save_lesson else None,
        scaling=prepared.scaling,
        course=Course.of(problem, logbook, lesson, lesson_steps, w, prepared.scaling.label_scale),
        timeline=stages.timeline,
        balance=_balance(problem, prepared.classes, picked) if prepared.classes else None,
    )


def _balance(problem: Problem, classes: list[str], picked: np.ndarray) -> list[dict[str, Any]]:
    positions = (problem.y if problem.loss == "softmax" else problem.y > 0).astype(np.int64)
    rows, picks = (np.bincount(positions, each, len(classes)).astype(int).tolist() for each in (None, picked))
    return [{"class": name, "rows": n, "picks": k} for name, n, k in zip(classes, rows, picks)]


def _check_step_size(loop: Loop, stop: str, first: float, suggested: float) -> None:
    """A step size that is far too large shows as a student that ran away, or that no row could move."""
    lr, last = loop.problem.lr, loop.distance
    stuck = stop == "no-row-helps" and last > 0.9 * first > 0.1
    if lr > 10 * suggested and (stuck or last > 10 * max(first, 1)):
        outcome = "every step overshoots" if stuck else "the student diverged"
        raise EdgeTeachError(
            f"The step size {lr:g} is too large: {outcome} (distance {last:.3g} after {loop.steps} steps). "
            f"Give a smaller --lr, or leave it out to get {suggested:g}."
        )
    if stuck or last > 2 * max(first, 1):
        log.warning("The student came little or no closer to the teacher. Try another --lr or --method.")
