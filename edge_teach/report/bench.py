"""A benchmark as tables for the terminal."""

from __future__ import annotations

from typing import Any

from edge_teach.report.energy import machine_rows, shown
from edge_teach.report.text import printable, table


def shown_estimate(estimate: Any, unit: str) -> str:
    if estimate is None:
        return "-"
    spread = (
        f" ±{estimate.ci95 / abs(estimate.mean):.1%}" if estimate.ci95 is not None and estimate.mean else ""
    )
    return shown(estimate.mean, unit) + spread


def _latency(seconds: float | None) -> str:
    return "too short to time" if seconds is None else shown(seconds, "s")


def _or_dash(value: Any, form: str) -> str:
    return "-" if value is None else form.format(value)


def bench_text(bench: Any) -> str:
    methods, metered = bench.methods, any(method.step_j for method in bench.methods)

    def row(name: str, show: Any) -> tuple[str, ...]:
        return (name, *map(show, methods))

    def energy(*rows: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
        return rows if metered else ()

    def rail(name: str) -> tuple[str, ...]:
        return row(f"  {name}", lambda m: shown_estimate(m.rails[name].gross_j, "J"))

    results = [
        row("", lambda m: m.method),
        row("Steps to the goal", lambda m: f"{m.steps:,}" if m.reached else "not reached"),
        row("Distance at the end", lambda m: f"{m.distance:.3g}"),
        *([row("Test loss", lambda m: f"{m.test.loss:.4g}")] if methods[0].test else []),
        row("Time to the goal", lambda m: shown_estimate(m.teach_s, "s")),
        row(f"  speed-up over {bench.baseline}", lambda m: _or_dash(m.speed_up, "{:,.2f}x")),
        *energy(
            row("Energy to the goal", lambda m: shown_estimate(m.energy_j, "J")),
            row(f"  saved against {bench.baseline}", lambda m: _or_dash(m.energy_saved, "{:.2%}")),
        ),
        row("Set-up time", lambda m: shown(m.setup_s, "s")),
        *energy(row("Set-up energy", lambda m: shown(m.setup_j, "J"))),
        row("  time repaid at step", lambda m: _or_dash(m.repaid_at_step, "{:,}")),
        row("Steps in a measured run", lambda m: f"{m.measured_steps:,}"),
        row("Step latency, mean", lambda m: shown_estimate(m.step_s, "s")),
        row("  p50", lambda m: _latency(m.latency.p50_s)),
        row("  p99", lambda m: _latency(m.latency.p99_s)),
        *energy(
            row("Energy a step", lambda m: shown_estimate(m.step_j, "J")),
            row("  above idle", lambda m: shown_estimate(m.step_above_idle_j, "J")),
            *map(rail, methods[0].rails),
        ),
        row("Peak memory beyond the pool", lambda m: shown(m.peak_memory_bytes, "B")),
    ]
    goal = vars(bench.goal)
    targets = [
        f"{name} {goal[name]:g}" for name in ("distance", "loss", "accuracy") if goal[name] is not None
    ]
    header = [
        ("Pool", f"{bench.source}: {bench.rows:,} rows x {bench.features:,} features, {bench.loss} loss"),
        ("Goal", f"{' or '.join(targets)}, in at most {bench.goal.steps:,} steps"),
        *([] if bench.root in ("/", "\\") else [("Read from", bench.root)]),
        *machine_rows(bench.board, *bench.conditions),
        *([] if bench.throttling is None else [("Throttling", "; ".join(bench.throttling) or "none")]),
        ("Repeats", f"{bench.repeats} of {shown(bench.window_s, 's')} or more; ± is the 95% interval"),
        ("Energy", bench.covers if metered else f"not measured. {methods[0].energy_reason}"),
        *([("Idle power", shown_estimate(bench.idle_w, "W"))] if bench.idle_w else []),
        *(
            ("lst-paper", "K = {bits}, L = {tables:,}".format(**m.parameters))
            for m in methods
            if m.method == "lst-paper"
        ),
        ("Process memory", f"{shown(bench.process_peak_memory_bytes, 'B')} at the peak"),
    ]
    lost = [f"{m.method} has no energy. {m.energy_reason}" for m in methods if metered and m.energy_reason]
    warnings = [printable(f"Warning: {text}") for text in lost + bench.warnings]
    return "\n\n".join(filter(None, [table(header), table(results), "\n".join(warnings)]))
