"""A data frame becomes a pool: one column is the label, and the features become numbers."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.limits import require_memory
from edge_teach.pools.labels import composed
from edge_teach.pools.pool import Pool, Schema
from edge_teach.pools.tables.cells import Column
from edge_teach.pools.tables.columns import DATES, SELDOM_REPEATS, Choice, Table, roles
from edge_teach.pools.tables.dates import holds_dates

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
_COLUMNS_AT_ONCE = 16  # a cache line of float32: one at a time, each would pass over all of the matrix


def from_frame(frame: pd.DataFrame, name: str, choice: Choice, like: Schema | None, y: Any = None) -> Pool:
    """With ``y``, the labels are given apart and no column holds them."""
    if not len(frame):
        raise EdgeTeachError(f"{name} has no rows. Give a pool with examples in it.")
    table = Table(frame, name, choice.markers)
    found = roles(table, choice, like, y is not None)
    if not found.features:
        reasons = "".join(f" {title!r} is left out ({why})." for title, why in found.left_out.items())
        raise EdgeTeachError(f"{name} has no features.{reasons[:600]} Check --label, --features and --drop.")
    for title in (title for title, why in found.left_out.items() if why == SELDOM_REPEATS):
        log.warning("Column %r of %s holds %s, and is left out.", title, name, SELDOM_REPEATS)

    if like is not None and like.columns is not None:
        titles, categories = like.columns, like.categories or {}
    else:
        titles, categories = found.features, _categories([table.columns[title] for title in found.features])
    x, gaps = _matrix({t: table.columns[own] for t, own in zip(titles, found.features)}, categories, name)
    if found.label is not None:
        if like is None and table.columns[found.label].is_empty:
            raise EdgeTeachError(
                f"The label column {found.label!r} of {name} is empty. Choose another --label."
            )
        y = _labels(table.columns[found.label])
    missing, left_out = list(choice.markers.given) or None, found.left_out or None
    schema = Schema(x.shape[1], titles, categories or None, found.label, None, missing, None, left_out, gaps)
    lines = frame.index.to_numpy() if frame.index.name == "line" else None
    dates = [table.columns[title] for title, why in found.left_out.items() if why == DATES]
    return Pool(x, y, name, schema, lines=lines, dates=_dates(frame, dates))


def _categories(columns: list[Column]) -> dict[str, list[str]]:
    texts = [column for column in columns if column.is_text]
    for column in filter(holds_dates, texts):
        raise EdgeTeachError(
            f"{column.place(0)} holds {DATES}, which are not features. Add a column of numbers, such as the "
            "hour, and give that in --features."
        )
    return {column.title: column.words()[1] for column in texts}


def _matrix(
    columns: dict[str, Column], categories: dict[str, list[str]], name: str
) -> tuple[np.ndarray, dict[str, int] | None]:
    """The features, and the number of gaps in each column that has any."""
    rows = len(next(iter(columns.values())).values)
    starts = np.cumsum([0, *(len(categories.get(title, [0])) for title in columns)]).tolist()
    job = f"Turning {name} into {rows:,} rows of {starts[-1]:,} features"
    require_memory(4 * rows * (starts[-1] + _COLUMNS_AT_ONCE), job, "Leave out columns with --drop.")
    x, gaps = np.zeros((rows, starts[-1]), np.float32), {}
    waiting, count = np.empty((min(_COLUMNS_AT_ONCE, len(columns)), rows), np.float32), 0
    for (title, column), at, following in zip(columns.items(), starts, [*list(columns)[1:], None]):
        if title in categories:
            gaps[title] = _one_hot(column, categories[title], x[:, at:], name)
            continue
        with np.errstate(over="ignore"):  # teaching reports what float32 cannot hold
            waiting[count] = column.numbers()
        gaps[title], count = int(np.isnan(waiting[count]).sum()), count + 1
        if count == len(waiting) or following is None or following in categories:
            x[:, at + 1 - count : at + 1], count = waiting[:count].T, 0
    return x, {title: count for title, count in gaps.items() if count} or None


def _one_hot(column: Column, values: list[str], out: np.ndarray, name: str) -> int:
    """A gap or an unknown value sets no feature. Returns the number of gaps."""
    positions, words = column.words()
    known = {composed(value): n for n, value in enumerate(values)}
    if new := [word for word in words if word not in known]:
        message = "Column %r of %s has values that the student does not know (%s). They set no feature."
        log.warning(message, column.title, name, ", ".join(map(repr, new[:10])))
    features = np.array([*(known.get(word, -1) for word in words), -1])[positions]
    rows = np.flatnonzero(features >= 0)
    out[rows, features[rows]] = 1
    return int((positions < 0).sum())


def _labels(column: Column) -> np.ndarray:
    if not column.is_text:
        values = column.numbers()
        if (values % 1 == 0).all() and column.values.dtype.kind in "iu":  # a float may not hold them
            return np.array(column.values.to_numpy(column.values.dtype.kind + "8"))
        return (
            values.astype(np.int64) if ((values % 1 == 0) & (abs(values) < 2**53)).all() else np.array(values)
        )
    positions, names = column.words()
    column.refuse_doubtful_classes(positions, names)
    spellings: dict[str, int] = {}
    for n, word in enumerate(names):
        if len(word) > 1 and (other := spellings.setdefault(word.casefold(), n)) != n:
            rarer = min(n, other, key=lambda each: int((positions == each).sum()))
            place = column.place((positions == rarer).argmax())
            log.warning(
                "%s: %r and %r differ in letter case, and are two classes.", place, names[other], word
            )
            break
    job = f"Reading the labels in column {column.title!r}"
    require_memory(4 * len(positions) * max(map(len, names)), job, "Choose another column with --label.")
    return np.array([*names, ""])[positions]


def _dates(frame: pd.DataFrame, columns: list[Column]) -> pd.DataFrame | None:
    import pandas as pd

    dates = {str(frame.index.name or "index"): frame.index.array} if frame.index.dtype.kind == "M" else {}
    dates.update({column.title: column.values.array for column in columns})
    return pd.DataFrame(dates) if dates else None
