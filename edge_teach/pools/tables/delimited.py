"""CSV and TSV text becomes a data frame whose index is the line number."""

from __future__ import annotations

import re
import warnings
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.pool import Schema
from edge_teach.pools.streams import open_text
from edge_teach.pools.tables.cells import Markers
from edge_teach.pools.tables.columns import name_key
from edge_teach.pools.tables.layout import Layout, find_layout, split_lines

if TYPE_CHECKING:
    import pandas as pd

_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average):?\s*", re.IGNORECASE)
_COMMON_GAPS = ["", "NA", "NaN", "nan", "?", "N/A", "#N/A", "NULL", "null"]  # the others take longer
_BYTES_A_CELL, _BYTES_A_WORD = 20, 64  # with the copy that joins pandas' chunks, and the float32


def read_delimited(path: Path, lines: list[str], markers: Markers, like: Schema | None) -> pd.DataFrame:
    """``lines`` are the file's first ones. Columns without a header are named 1, 2, ..."""
    import pandas as pd

    layout = find_layout(path, lines, markers)
    frame = _parsed(path, layout, markers, like)
    if not isinstance(frame.index, pd.RangeIndex):
        raise EdgeTeachError(
            f"{path}, line {layout.start + 1} has more fields than the other rows. Mend that line."
        )
    empty = frame.isna().to_numpy()
    kept, used = ~empty.all(axis=1), np.flatnonzero(~empty.all(axis=0))
    names = layout.names(fills_last=layout.width - 1 in used)
    width = max([*(used[-1:] + 1), *(n + 1 for n, name in enumerate(names or []) if name)], default=0)
    numbers = np.arange(len(frame)) + layout.start + 1
    if width and (empty[kept, width - 1].any() or _has_line_breaks(frame)):
        numbers = _checked_lines(path, layout, width, len(frame))
    if not kept.all():
        kept[~kept] = _hold_markers(path, layout.separator, numbers[~kept])
    frame.index = pd.Index(numbers, name="line")
    if not kept.all() or width < layout.width:
        frame = frame.iloc[kept, :width]
    frame.columns = [str(n + 1) for n in range(width)] if names is None else names[:width]
    frame.attrs["decimal"] = layout.decimal
    if len(frame) > 2:
        _refuse_summary_row(path, frame)
    return frame


def _parsed(path: Path, layout: Layout, markers: Markers, like: Schema | None) -> pd.DataFrame:
    import pandas as pd

    wanted = {name_key(title) for title in (like and like.categories) or {}}  # there, 01 stays 01
    titles = layout.names(fills_last=True) or range(1, layout.width + 1)
    words = layout.text_columns | {
        n for n, title in enumerate(titles) if wanted and name_key(title) in wanted
    }
    gaps: Any = [*_COMMON_GAPS, *(word for word in markers.given if word.casefold() in markers.words)]
    if words:  # among them, "NA" may be a value
        gaps = {n: [""] if n in words else gaps for n in range(layout.width)}
    try:
        per_line = _BYTES_A_CELL * layout.width + _BYTES_A_WORD * len(words)
        with open_text(path, bool(words), per_line) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such a column is parsed cell by cell
            for _ in range(layout.start):
                file.readline()
            return pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal,
                names=range(layout.width),
                dtype=dict.fromkeys(words, object),
                keep_default_na=False,
                na_values=gaps,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    except pd.errors.ParserError as error:
        cause = re.sub(
            r"(line|row) (\d+)",
            lambda match: f"line {int(match[2]) + layout.start + (match[1] == 'row')}",
            str(error).split("error: ")[-1].strip(),
        )
        remedy = "Close that quotation mark." if "EOF" in cause else "Give every row the same fields."
        raise EdgeTeachError(f"{path}: {cause}. {remedy}") from None


def _has_line_breaks(frame: pd.DataFrame) -> bool:
    texts = (frame[n].tolist() for n, kind in frame.dtypes.items() if kind.kind == "O")
    return any("\n" in "".join(filter(str.__instancecheck__, cells)) for cells in texts)


def _checked_lines(path: Path, layout: Layout, width: int, count: int) -> np.ndarray:
    """Each row's first line. pandas fills a short row up, though the field that it lacks may be any one."""
    numbers = []
    with open_text(path) as file:
        for _ in range(layout.start):
            file.readline()
        for before, row in split_lines(file, layout.separator):
            numbers.append(layout.start + before + 1)
            if len(row) < width and any(cell.strip() for cell in row):
                raise EdgeTeachError(
                    f"{path}, line {numbers[-1]} has {len(row)} of the {width} fields that the other rows "
                    "have. Remove it, or mark each missing value with an empty field or NA."
                )
    if len(numbers) != count:
        raise EdgeTeachError(f"{path} has quotation marks that do not pair up. Save it as CSV again.")
    return np.array(numbers)


def _hold_markers(path: Path, separator: str, lines: np.ndarray) -> list[bool]:
    """Of lines without a value. One such as ``NA,NA`` is a row, and one such as ``,`` is not."""
    with open_text(path) as file:
        texts = (next(islice(file, gap - 1, None), "") for gap in np.diff(lines, prepend=0).tolist())
        return [bool(text.replace(separator, "").replace('"', "").strip()) for text in texts]


def _refuse_summary_row(path: Path, frame: pd.DataFrame) -> None:
    for n, last in enumerate(frame.iloc[-1].tolist()):
        if isinstance(last, str) and _SUMMARY.fullmatch(last) and (frame.iloc[:, n] == last).sum() == 1:
            raise EdgeTeachError(
                f"{path}, line {frame.index[-1]}: {last!r} looks like a summary of the rows above. Remove it."
            )
