"""The rows that a linear student is taught from, and those that it is tested on."""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.gaps import column_means, filled
from edge_teach.pools.load import load_test
from edge_teach.pools.pool import Pool, Schema, TimeSplit
from edge_teach.pools.subset import labelled, offered_rows, subset


def split_pool(
    whole: Pool, test: Any, rows: Any, by_time: bool, like: Schema | None
) -> tuple[Pool, Pool | None, np.ndarray | None]:
    """The pool and the test rows without gaps, and the pool's row numbers in ``whole`` if it is a part.

    What stands in for a gap comes from an earlier student's schema ``like``, or from the pool's rows alone.
    """
    numbers, schema = offered_rows(rows, whole)
    held = whole.test if test is None else load_test(test, like=schema)
    if held is None and by_time and (found := _latest(whole, numbers)):
        is_late, split = found
        held = replace(subset(whole, numbers[is_late]), name=f"the latest part of {whole.name}")
        numbers, schema = numbers[~is_late], replace(schema, time_split=split)
    is_whole = rows is None and len(numbers) == len(whole)
    pool = replace(whole if is_whole else subset(whole, numbers), schema=schema)
    held = None if held is None else labelled(held)
    if schema.columns:
        fill = (like and like.fill) or column_means(pool.x)
        pool, held = filled(pool, fill), None if held is None else filled(held, fill)
    return pool, held, None if is_whole else numbers


def _latest(pool: Pool, rows: np.ndarray) -> tuple[np.ndarray, TimeSplit] | None:
    if pool.dates is None or pool.y is None:
        return None
    from edge_teach.pools.tables.dates import HELD_OUT_SHARE, latest

    found = latest(pool, rows, HELD_OUT_SHARE)
    if found and len(np.unique(pool.y[rows[~found[0]]])) < 2 <= len(np.unique(pool.y[rows])):
        raise EdgeTeachError(
            f"The rows of {pool.name} before {found[1].since} all have one label, so it cannot be split by "
            f"time. Give --test, or --drop {shlex.quote(found[1].column)} to teach from every row."
        )
    return found
