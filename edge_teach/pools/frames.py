"""A data frame becomes a pool: one column is the label, and the others become numbers."""

from __future__ import annotations

import logging
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.pool import Pool, Schema

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
MAX_CATEGORIES = 100
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.:])\d{1,2}\1\d{1,4}|\d{1,2}:\d\d")
_MISSING_WORDS = ["?", "-", "na", "n/a", "#n/a", "nan", "null"]


def from_frame(
    frame: pd.DataFrame, name: str, label: str | int | None, like: Schema | None, y: Any = None
) -> Pool:
    """With ``y``, the labels are given apart and every column is a feature."""
    if not len(frame):
        raise EdgeTeachError(f"{name} has no rows. Give a pool with examples in it.")
    table = _named_columns(frame, name)
    if like is not None and like.columns is not None:
        columns, categories = like.columns, like.categories or {}
        features = [table[_find(table, column, name)] for column in columns]
        label = label if label is not None else next(iter(_matches(table, like.label)), None)
        label = None if y is not None or label is None else _find(table, label, name)
    else:
        if label is None and y is None and (like is None or like.width != len(table)):
            label = list(table)[-1]
        label = None if y is not None or label is None else _find(table, label, name)
        columns = [column for column in table if column != label and _is_feature(column, table[column], name)]
        features = [table[column] for column in columns]
        categories = {c: np.unique(_words(table[c], name)).tolist() for c in columns if _is_text(table[c])}

    x = np.empty((len(frame), sum(len(categories.get(column, [0])) for column in columns)), np.float32)
    at = 0
    for column, values in zip(columns, features):
        if column in categories:
            block = _words(values, name)[:, None] == np.array(categories[column])
        else:
            block = _numbers(values, name)[:, None]
        with np.errstate(over="ignore"):  # teaching reports what float32 cannot hold
            x[:, at : at + block.shape[1]] = block
        at += block.shape[1]
    if label is not None:
        y = (_words if _is_text(table[label]) else _numbers)(table[label], name)
    return Pool(x, y, name, Schema(x.shape[1], columns, categories or None, label))


def _named_columns(frame: pd.DataFrame, name: str) -> dict[str, pd.Series]:
    table = {}
    for position, (title, values) in enumerate(frame.items(), start=1):
        title = str(title).strip()
        if not title and values.isna().all():
            continue
        title = title or f"unnamed {position}"
        if title in table:
            raise EdgeTeachError(f"{name} has two columns named {title!r}. Rename one.")
        table[title] = values.rename(title)
    return table


def _matches(table: dict[str, pd.Series], wanted: str | int | None) -> list[str]:
    title = str(wanted).strip()
    return [title] if title in table else [c for c in table if c.casefold() == title.casefold()]


def _find(table: dict[str, pd.Series], wanted: str | int, name: str) -> str:
    """The column with this name, in any letter case, or with this number."""
    found = _matches(table, wanted)
    if len(found) == 1:
        return found[0]
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(table):
        return list(table)[int(wanted) - 1]
    raise EdgeTeachError(f"{name} has no column {wanted!r}. Its columns are: {', '.join(list(table)[:40])}.")


def _is_text(values: pd.Series) -> bool:
    """A column that is mostly numbers is a column of numbers with a mistake in it."""
    import pandas as pd

    if values.dtype.kind in "iuf":
        return False
    words = values.dropna().astype(str).str.strip()
    words = words[~words.str.lower().isin(_MISSING_WORDS)]
    return bool(pd.to_numeric(words.str.replace(",", ""), errors="coerce").isna().mean() > 0.5)


def _is_feature(title: str, values: pd.Series, name: str) -> bool:
    reason = None
    if values.isna().all():
        reason = "is empty"
    elif _is_text(values):
        words = values.dropna().astype(str)
        if words.head(100).str.match(_DATE_OR_TIME).all():
            reason = "holds dates or times"
        elif words.nunique() > min(MAX_CATEGORIES, max(2, len(words) // 2)):
            reason = "holds text that seldom repeats"
    elif re.fullmatch(r"unnamed:? \d+|id|index|row", title, re.IGNORECASE) and values.is_unique:
        reason = "numbers the rows" if (_numbers(values, name) % 1 == 0).all() else None
    if reason:
        log.warning("Column %r of %s %s, and is left out.", title, name, reason)
    return reason is None


def _place(values: pd.Series, wrong: Any, name: str) -> str:
    at = int(np.argmax(wrong))
    where = f"line {values.index[at]}" if values.index.name == "line" else f"row {at}"
    return f"{name}, {where}, column {values.name!r}"


def _refuse_gaps(values: pd.Series, name: str) -> None:
    if values.isna().any():
        raise EdgeTeachError(f"{_place(values, values.isna(), name)} is empty. Fill it, or remove the row.")


def _words(values: pd.Series, name: str) -> np.ndarray:
    _refuse_gaps(values, name)
    return np.array(values.astype(str).str.strip().tolist(), dtype=str)


def _numbers(values: pd.Series, name: str) -> np.ndarray:
    import pandas as pd

    _refuse_gaps(values, name)
    parsed = pd.to_numeric(values, errors="coerce")
    wrong = ~np.isfinite(parsed.to_numpy(float))
    if wrong.any():
        if values.dtype.kind != "f":  # one stray word leaves a column's decimal commas unread too
            stray = pd.to_numeric(values.astype(str).str.replace(",", "."), errors="coerce").isna()
            wrong = stray.to_numpy() if stray.any() else wrong
        raise EdgeTeachError(
            f"{_place(values, wrong, name)}: {str(values.iloc[int(np.argmax(wrong))])!r} is not a finite "
            "number. Mend it, or remove the row."
        )
    numbers = np.array(parsed.to_numpy("i8" if parsed.dtype.kind in "iu" else float))
    _refuse_missing_code(values, numbers, name)
    return numbers


def _refuse_missing_code(values: pd.Series, numbers: np.ndarray, name: str) -> None:
    """Loggers write -200 or -9999 for a failed reading. Read as data, that gives a fit that looks good."""
    low = numbers.min()
    if low > -99 or low % 1:
        return
    coded = numbers == low
    others = np.unique(numbers[~coded])
    if coded.sum() > 2 and len(others) > 20 and others[0] > low / 4:
        raise EdgeTeachError(
            f"{_place(values, coded, name)}: {low:g} occurs {coded.sum()} times, far below the other values, "
            "so it looks like a code for a missing reading. Remove or fill those cells. "
            "If it is real data, pass the pool as arrays or NPZ."
        )
