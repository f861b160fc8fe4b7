"""The rows that a head is taught from: some are held out, and the rest are labelled and selected."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.gaps import filled
from edge_teach.pools.load import load_test
from edge_teach.pools.pool import Pool, Schema
from edge_teach.pools.subset import labelled, offered_rows, subset
from edge_teach.pools.tables.dates import FEWEST_ROWS, HELD_OUT_SHARE, latest
from edge_teach.pools.targets import labels_of
from edge_teach.report.selection_series import Summary, summary_of
from edge_teach.selection.evidence import Evidence
from edge_teach.workflows.heads.teacher import TeacherModel

_MOST_HELD_OUT = 5000


@dataclass(eq=False)
class Rows:
    """The rows on their way down the chain."""

    pool: Pool  # to teach from
    numbers: np.ndarray  # theirs in the user's pool
    held: Pool
    is_split: bool  # the held-out rows come from the user's pool
    schema: Schema
    said: np.ndarray | None = None  # the teacher's probabilities for the pool, once they are known
    evidence: Evidence | None = None  # for selecting, if the same pass gave it


def hold_out(whole: Pool, given: Any, rows: Any, seed: int) -> Rows:
    """Before any selecting: the ``given`` test rows, a dated table's latest, or else a random draw."""
    (numbers, schema), test = offered_rows(rows, whole), whole.test
    if given is not None:
        is_table = schema.columns or schema.first_index is not None
        test = filled(load_test(given, like=schema if is_table else None), schema.fill)
    if test is not None:
        test = labelled(test)
        if whole.y is not None:
            labels_of(test)
        return Rows(subset(whole, numbers), numbers, test, False, schema)
    distinct = np.unique(numbers)
    if len(distinct) < FEWEST_ROWS:
        raise EdgeTeachError(f"{whole.name} has too few rows to hold some out. Give more, or --test.")
    share = min(HELD_OUT_SHARE, _MOST_HELD_OUT / len(distinct))
    if found := latest(whole, distinct, share):
        held, schema = distinct[found[0]], replace(schema, time_split=found[1])
    else:
        held = np.sort(np.random.default_rng(seed).choice(distinct, round(share * len(distinct)), False))
    numbers = numbers[~np.isin(numbers, held)]
    return Rows(subset(whole, numbers), numbers, subset(whole, held), True, schema)


def label_rows(rows: Rows, teacher: TeacherModel, students: np.ndarray, selects: bool) -> None:
    """Take the teacher's predictions for the labels that are lacking."""
    if selects:
        rows.said, rows.evidence = teacher.own_evidence(rows.pool)
    else:
        rows.said = teacher.probabilities(rows.pool)
    teacher.refuse_collapse(rows.said, students)
    rows.pool = teacher.labelled(rows.pool, rows.said)
    if rows.held.y is None:
        rows.held = teacher.labelled(rows.held, teacher.probabilities(rows.held))


def keep_rows(rows: Rows, teacher: TeacherModel, keep: float, seed: int) -> Summary:
    """Leave only the rows that the teacher selects. What it says of them comes from its head as refitted."""
    chosen = teacher.select(rows.pool, rows.evidence, keep, seed)
    summary, kept = summary_of(chosen, rows.numbers), chosen.rows
    rows.said = None if chosen.probabilities is None else chosen.probabilities[kept]
    rows.numbers, rows.pool, rows.evidence = rows.numbers[kept], subset(rows.pool, kept), None
    return summary
