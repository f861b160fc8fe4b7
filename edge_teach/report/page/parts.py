"""What a page is made of. Every string here is plain text, apart from a chart's SVG."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Sequence

NOT_MEASURED = "not measured"


class Tile(NamedTuple):
    label: str
    value: str
    note: str = ""


class Chart(NamedTuple):
    title: str
    svg: str


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    colour: str


class Bar(NamedTuple):
    """A table's cell with a bar behind its text."""

    text: str
    share: float  # of the longest bar
    colour: str


class Table(NamedTuple):
    """The first cell of a row names it."""

    rows: Sequence[Sequence[Any]]
    header: Sequence[str] = ()


class Picture(NamedTuple):
    jpeg: str  # in base64
    lines: list[str]


@dataclass
class Section:
    title: str
    notes: list[str] = field(default_factory=list)
    legend: list[Key] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # what cannot be shown, and why
    is_folded: bool = False


@dataclass
class Page:
    title: str
    subtitle: str
    tiles: list[Tile]
    warnings: list[str]
    sections: list[Section]
