"""report.html. This module needs no drawing library, so a board can import it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

PAGE = "report.html"
OPENING = b'<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="edge-teach">\n'
NOT_DRAWN = OPENING + (
    b"<title>No report yet</title>\n<p>This run's results are saved, and its report is not drawn yet. "
    b"On a machine with matplotlib and Jinja, run <code>edge-teach report</code> with this folder's path.\n"
)


class Run(NamedTuple):
    name: str
    record: dict[str, Any]
    series: dict[str, Any]

    @property
    def why_not(self) -> str:
        return f"Not recorded: {self.series.get('missing', 'this run has none.')}"


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING
