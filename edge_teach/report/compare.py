"""A comparison as one table, for the terminal or as CSV."""

from __future__ import annotations

from typing import Any

from edge_teach.report.bench import shown_estimate
from edge_teach.report.bench_csv import flat, rows_csv
from edge_teach.report.text import printable, table

_FIGURES = {
    "Time to the goal": ("teach_s", "s"),
    "Energy to the goal": ("energy_j", "J"),
    "Step latency": ("step_s", "s"),
    "Energy a step": ("step_j", "J"),
    "Idle": ("idle_w", "W"),
}


def comparison_rows(comparison: Any) -> list[tuple[str, ...]]:
    """The first is the header."""
    rows = [
        (
            *(row[name] or "-" for name in ("record", "board", "mode", "method")),
            "not reached" if row["steps"] is None else f"{row['steps']:,}",
            *(shown_estimate(row[name], unit) for name, unit in _FIGURES.values()),
        )
        for row in comparison.record()["rows"]
    ]
    return [("Record", "Board", "Mode", "Method", "Steps", *_FIGURES), *rows]


def comparison_text(comparison: Any) -> str:
    warnings = "\n".join(printable(f"Warning: {text}") for text in comparison.warnings)
    return "\n\n".join(filter(None, [table(comparison_rows(comparison)), warnings]))


def comparison_csv(record: dict[str, Any]) -> str:
    return rows_csv([flat(row) for row in record["rows"]])
