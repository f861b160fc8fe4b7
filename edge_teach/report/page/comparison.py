"""The page that puts runs side by side."""

from __future__ import annotations

from typing import Any

from edge_teach.report.compare import comparison_rows
from edge_teach.report.page import Run, sections
from edge_teach.report.page.pages import TILES, cautions, pool_name
from edge_teach.report.page.parts import NOT_MEASURED, Page, Section, Table

_SAME_WORK = {"source": "pool", "rows": "rows", "loss": "loss", "schema": "columns"}


def _side_by_side(title: str, columns: dict[str, dict[str, str]]) -> Section:
    labels = dict.fromkeys(label for column in columns.values() for label in column)
    rows = [(label, *(column.get(label, "-") for column in columns.values())) for label in labels]
    return Section(title, tables=[Table(rows, ["", *columns])])


def _column(run: Run) -> dict[str, str]:
    r = run.record
    about = {"Pool": pool_name(r), "Method": r["method"]} if r["command"] == "teach" else {}
    tiles = TILES[r["command"]](r)
    return {**about, **{tile.label: tile.value + f" ({tile.note})" * bool(tile.note) for tile in tiles}}


def _columns(record: dict[str, Any]) -> list[Any]:
    return [record["schema"][name] for name in ("width", "columns", "categories", "label")]


def _unlike(runs: list[Run]) -> list[str]:
    """Where teaching runs did not do the same work, or measure the same thing."""
    records = [{**r, "source": pool_name(r), "schema": _columns(r)} for r in (run.record for run in runs)]
    differing = [name for key, name in _SAME_WORK.items() if any(r[key] != records[0][key] for r in records)]
    covered = {r["energy_covers"] for r in records if r["energy_j"] is not None}
    return [
        f"The runs differ in their {', '.join(differing)}, so their curves are of different work."
    ] * bool(differing) + ["The energies cover different things."] * (len(covered) > 1)


def _why_no_energy(runs: list[Run]) -> list[str]:
    names: dict[str, list[str]] = {}
    for run in runs:
        names.setdefault(run.record["energy_reason"], []).append(run.name)
    return [f"Energy was {NOT_MEASURED} for {', '.join(names[why])}. {why}" for why in names if why]


def comparison_page(runs: list[Run], benchmarks: Any) -> Page:
    """``benchmarks`` is the comparison of the runs that are benchmarks, if there are any."""
    parts, warnings = [], []
    for command, title in ("teach", "Teaching"), ("replay", "Replaying"), ("select", "Selecting"):
        alike = [run for run in runs if run.record["command"] == command]
        if alike:
            parts.append(_side_by_side(title, {run.name: _column(run) for run in alike}))
            warnings += [f"{run.name}: {text}" for run in alike for text in cautions(run)]
            warnings += _unlike(alike) if command == "teach" else []
            parts[-1].absent = _why_no_energy(alike)
    if benchmarks:
        header, *rows = comparison_rows(benchmarks)
        parts.append(Section("Benchmarks", tables=[Table(rows, header)]))
        warnings += benchmarks.warnings
    taught = [run for run in runs if run.record["command"] in ("teach", "bench")]
    curves = {
        f"{run.name}: {method}": c for run in taught for method, c in run.series.get("curves", {}).items()
    }
    if taught:
        no_energy = "Only runs whose loop's energy was measured are drawn against joules."
        parts.append(sections.learning(curves, no_energy) if curves else Section("Learning"))
        parts[-1].absent += [f"{run.name}: {run.why_not}" for run in taught if "curves" not in run.series]
    for run in (run for run in runs if run.record["command"] == "select"):
        parts.append(sections.scores(run))
        parts[-1].title = f"Scores of {run.name}"
    parts.append(_side_by_side("Boards and versions", {run.name: sections.machine_of(run) for run in runs}))
    return Page(f"{len(runs)} runs compared", " · ".join(run.name for run in runs), [], warnings, parts)
