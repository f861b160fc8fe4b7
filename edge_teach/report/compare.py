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


def comparison_text(comparison: Any) -> str:
    rows = [
        (
            *(text or "-" for text in (row.record, row.board, row.mode, row.method)),
            "not reached" if row.steps is None else f"{row.steps:,}",
            *(shown_estimate(getattr(row, name), unit) for name, unit in _FIGURES.values()),
        )
        for row in comparison.rows
    ]
    header = ("Record", "Board", "Mode", "Method", "Steps", *_FIGURES)
    warnings = "\n".join(printable(f"Warning: {text}") for text in comparison.warnings)
    return "\n\n".join(filter(None, [table([header, *rows]), warnings]))


def comparison_csv(record: dict[str, Any]) -> str:
    return rows_csv([flat(row) for row in record["rows"]])
