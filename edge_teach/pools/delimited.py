"""CSV and TSV text becomes a data frame whose index is the line number."""

from __future__ import annotations

import csv
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.streams import open_text

if TYPE_CHECKING:
    import pandas as pd

# A comma comes after the others because it may be their decimal mark.
_SEPARATORS = "\t;|, "
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average):?\s*", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_delimited(path: Path, lines: list[str]) -> pd.DataFrame:
    """``lines`` are the file's first ones. Columns without a header are named 1, 2, ..."""
    import pandas as pd

    separator, rows = _split(path, lines)
    filled = [sum(map(bool, row)) for row in rows]
    usual = Counter(count for count in filled if count).most_common(1)[0][0]
    first = next(i for i, count in enumerate(filled) if count > usual / 2)  # titles lie above it
    body = [row for row in rows[first + 1 :] if any(row)]
    has_header = _is_header(rows[first], body)
    width = max(Counter(map(len, body or rows)).most_common(1)[0][0], len(rows[first]))
    start = first + has_header
    try:
        with open_text(path) as file:
            for _ in range(start):
                file.readline()
            frame = pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                decimal=_decimal_mark(path, body, separator),
                names=range(width),
                keep_default_na=False,  # "None" and "NA" may be classes
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except pd.errors.ParserError as error:
        cause = re.sub(r"line (\d+)", lambda m: f"line {int(m[1]) + start}", str(error).split("error: ")[-1])
        raise EdgeTeachError(f"{path}: {cause.strip()}. Give every row the same fields.") from None
    if not isinstance(frame.index, pd.RangeIndex):
        raise EdgeTeachError(f"{path}, line {start + 1} has more fields than the other rows. Mend that line.")
    frame.index = pd.RangeIndex(start + 1, start + 1 + len(frame), name="line")
    if has_header:
        # R writes no name over its row names; other programs end each row with a separator.
        unnamed = [""] * (width - len(rows[first]))
        trailing = frame[width - 1].isna().all()
        frame.columns = rows[first] + unnamed if trailing else unnamed + rows[first]
    frame = frame.dropna(how="all")
    if len(frame) > 2:
        _refuse_summary_row(path, frame)
    if not has_header:
        frame = frame.dropna(axis=1, how="all")
        frame.columns = [str(i + 1) for i in range(frame.shape[1])]
    return frame


def _refuse_summary_row(path: Path, frame: pd.DataFrame) -> None:
    for _, column in frame.items():
        last = column.iloc[-1]
        if isinstance(last, str) and _SUMMARY.fullmatch(last) and (column == last).sum() == 1:
            raise EdgeTeachError(
                f"{path}, line {frame.index[-1]}: {last!r} looks like a summary of the rows above. Remove it."
            )


def _split(path: Path, lines: list[str]) -> tuple[str, list[list[str]]]:
    for separator in _SEPARATORS:
        text = (line.strip() if separator == " " else line for line in lines)
        rows = [
            [c.strip() for c in row] for row in csv.reader(text, delimiter=separator, skipinitialspace=True)
        ]
        if sum(len(row) > 1 and any(row) for row in rows) > sum(map(any, rows)) / 2:
            return separator, rows
    raise EdgeTeachError(
        f"{path} has no rows with both features and a label. "
        "Give LIBSVM text, or a table split by commas, semicolons or tabs."
    )


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """Does the row hold a word where its column holds numbers, or other words that all recur?"""
    names = [cell for cell in first if _NUMBER.fullmatch(cell)]
    counts_up = len(names) > 1 and names == [str(i) for i in range(len(names))]  # pandas' default names
    for i, cell in enumerate(first):
        below = Counter(row[i] for row in body if i < len(row) and row[i])
        if cell and not _NUMBER.fullmatch(cell) and cell not in below:
            numbers = sum(count for value, count in below.items() if _NUMBER.fullmatch(value))
            if (
                counts_up
                or not body
                or numbers > sum(below.values()) / 2
                or min(below.values(), default=0) > 2
            ):
                return True
    return counts_up and len(names) == sum(map(bool, first)) > 2


def _decimal_mark(path: Path, body: list[list[str]], separator: str) -> str:
    with_comma = [cell for row in body for cell in row if _WITH_COMMA.fullmatch(cell)]
    if with_comma and separator != ";" and all(map(_THOUSANDS.fullmatch, with_comma)):
        raise EdgeTeachError(
            f"{path}: the comma in {with_comma[0]} may mark decimals or thousands. "
            "Save numbers with a decimal point and without a thousands mark."
        )
    with_point = sum("." in cell and bool(_NUMBER.fullmatch(cell)) for row in body for cell in row)
    return "," if len(with_comma) > with_point else "."
