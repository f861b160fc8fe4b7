"""The LST paper's figures: loss against steps and time on three pools, and the study of K and L.

    python bench/lst_figures.py DATA [--out lst-figures] [--steps 2000] [--seeds 3] [--tables 300]

DATA holds tables/space_ga and tables/abalone_scale. Without it, only the two Gaussians are drawn.
Every point is a run of its own that stops at that step, so neither its time nor its loss is interpolated.
"""

from __future__ import annotations

import argparse
import csv
import logging
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import edge_teach

OTHER_METHODS = ("lst", "imt", "sgd")
TABLES = {"space_ga": "tables/space_ga", "abalone": "tables/abalone_scale"}
PAPERS_BITS = 9
STUDY = ((2, 30), (2, 300), (5, 300), (9, 30), (9, 300), (9, 1000))  # K and L
TEST_SHARE = 0.3


class Task(NamedTuple):
    pool: tuple[np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray] | None
    loss: str


class Point(NamedTuple):
    """Over the seeds: the least of the times, which other processes disturb, and the median of the rest."""

    figure: str
    method: str
    steps: float
    teach_s: float
    setup_s: float
    train_loss: float
    test_loss: float | None


def two_gaussians(rows: int = 2000) -> Task:
    """The paper gives the centres, ±(0.6, 0.6), and neither the spread nor the number of rows."""
    y = np.resize([1, -1], rows)
    return Task((0.6 * y[:, None] + np.random.default_rng(0).normal(size=(rows, 2)), y), None, "logistic")


def regression(path: Path) -> Task:
    pool = edge_teach.load_pool(path)
    x = pool.x.toarray() if hasattr(pool.x, "toarray") else pool.x
    held = np.random.default_rng(0).permutation(len(pool)) < TEST_SHARE * len(pool)
    return Task((x[~held], pool.y[~held]), (x[held], pool.y[held]), "squared")


def points(
    figure: str, task: Task, contenders: dict[str, dict[str, Any]], given: argparse.Namespace
) -> Iterator[Point]:
    """All take the same step size, the one that sgd and lst-paper get by default, toward one teacher."""
    first = edge_teach.teach(task.pool, loss=task.loss, method="sgd", steps=1)
    shared = {"loss": task.loss, "test": task.test, "teacher": first.teacher_weights, "lr": first.lr}
    for name, options in contenders.items():
        edge_teach.teach(task.pool, steps=1, **shared, **options)  # compiles
        for steps in np.unique(np.geomspace(1, given.steps, given.points).round()):
            runs = [
                edge_teach.teach(task.pool, steps=int(steps), seed=seed, threads=1, **shared, **options)
                for seed in range(given.seeds)
            ]
            taken, loss = np.median([(run.steps, run.pool.loss) for run in runs], axis=0).tolist()
            times = min(run.teach_s for run in runs), min(run.setup_s for run in runs)
            test_loss = float(np.median([run.test.loss for run in runs])) if task.test else None
            yield Point(figure, name, taken, *times, loss, test_loss)


def draw(found: list[Point], path: Path) -> None:
    losses = ["train_loss"] + ["test_loss"] * (found[0].test_loss is not None)
    figure = Figure((10, 0.4 + 3.2 * len(losses)), layout="constrained")
    figure.suptitle(found[0].figure)
    for loss, row in zip(losses, figure.subplots(len(losses), 2, squeeze=False, sharey="row")):
        for (x, label), axes in zip({"steps": "steps", "teach_s": "seconds in the loop"}.items(), row):
            for method in dict.fromkeys(point.method for point in found):
                own = [(getattr(p, x), getattr(p, loss)) for p in found if p.method == method]
                axes.plot(*zip(*own), ".-", label=method)
            axes.set(xscale="log", xlabel=label, ylabel=loss.replace("_", " "))
    figure.axes[0].legend(fontsize="small")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=Path("lst-figures"))
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--points", type=int, default=12, help="on a curve")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tables", type=int, default=300, help="lst-paper's L; its authors use 30,000")
    given = parser.parse_args()
    logging.disable(logging.WARNING)  # that a run of one step came no closer

    def hashed(bits: int, tables: int) -> dict[str, dict[str, Any]]:
        return {
            f"lst-paper, K = {bits}, L = {tables:,}": {"method": "lst-paper", "bits": bits, "tables": tables}
        }

    methods = {**hashed(PAPERS_BITS, given.tables), **{name: {"method": name} for name in OTHER_METHODS}}
    figures = {"two-gaussians": (two_gaussians(), methods)}
    if given.data:
        figures.update({name: (regression(given.data / file), methods) for name, file in TABLES.items()})
        study = {name: options for pair in STUDY for name, options in hashed(*pair).items()}
        figures["space_ga-k-and-l"] = (
            figures["space_ga"][0]._replace(test=None),
            {**study, "sgd": methods["sgd"]},
        )

    given.out.mkdir(parents=True, exist_ok=True)
    with (given.out / "points.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(Point._fields)
        for name, (task, contenders) in figures.items():
            found = list(points(name, task, contenders, given))
            table.writerows(found)
            draw(found, given.out / f"{name}.png")
            print(f"Wrote {given.out / name}.png")


if __name__ == "__main__":
    main()
