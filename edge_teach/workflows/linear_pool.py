"""The rows that a linear student is taught from, and those that it is tested on."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.dates import HELD_OUT_SHARE, latest
from edge_teach.pools.gaps import column_means, filled
from edge_teach.pools.load import load_test
from edge_teach.pools.pool import Pool, Schema
from edge_teach.pools.subset import labelled, labelled_rows, read_rows, subset


def split_pool(
    whole: Pool, test: Any, rows: Any, by_time: bool, like: Schema | None
) -> tuple[Pool, Pool | None, np.ndarray | None]:
    """The pool and the test rows without gaps, and the pool's row numbers in ``whole`` if it is a part.

    What stands in for a gap comes from an earlier student's schema ``like``, or from the pool's rows alone.
    """
    offered = read_rows(rows, whole)
    numbers = labelled_rows(whole, offered)
    schema = replace(whole.schema, unlabelled=len(offered) - len(numbers))
    held = whole.test if test is None else load_test(test, like=schema)
    if held is None and by_time and whole.y is not None and (found := latest(whole, numbers, HELD_OUT_SHARE)):
        is_late, split = found
        held = replace(subset(whole, numbers[is_late]), name=f"the latest part of {whole.name}")
        numbers, schema = numbers[~is_late], replace(schema, time_split=split)
        if len(np.unique(whole.y[numbers])) < 2 <= len(np.unique(whole.y)):
            raise EdgeTeachError(
                f"The rows of {whole.name} before {split.since} all have one label, so it cannot be split by "
                f"time. Give --test, or --drop {split.column!r} to teach from every row."
            )
    is_whole = rows is None and len(numbers) == len(whole)
    pool = replace(whole if is_whole else subset(whole, numbers), schema=schema)
    held = None if held is None else labelled(held)
    if schema.columns:
        fill = (like and like.fill) or column_means(pool.x)
        pool, held = filled(pool, fill), None if held is None else filled(held, fill)
    return pool, held, None if is_whole else numbers
