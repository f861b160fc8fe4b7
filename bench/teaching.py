"""Teaching beside NumPy IMT, on one thread. Prints Markdown tables.

    python bench/teaching.py DATA [--only a9a,w8a] [--parts kernels,defaults,process]

DATA holds the public pools that cases.py names.
"""

from __future__ import annotations

import argparse
import json
import logging
import math
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import CASES, Case, generated
from tables import header, row
from threadpoolctl import threadpool_info, threadpool_limits

import edge_teach
from edge_teach.report.teaching import seconds
from edge_teach.teaching.numpy_imt import NumpyImt
from edge_teach.workflows.prepare import prepare

SEEDS = range(5)
UNTUNED = [  # the index was not tuned on these
    Case("cpusmall", "tables/cpusmall_scale", "squared", 0.05, 0.05, 3000, "small"),
    Case("cal_housing", "tables/cal_housing.data", "squared", 0.05, 0.05, 3000, "small"),
    Case("cifar-softmax", "images/cifar10_20k.npz", "softmax", 2, 0.1, 300),
]
# A child reports its own peak: ru_maxrss would count the memory of the process that started it.
CHILD = """import atexit, re, sys
from edge_teach.cli import main
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
main()"""


def times(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio < 10 else f"{ratio:.0f}x"


def baseline(
    pool: tuple, steps: int, until: float, lr: float | None = None, **options
) -> tuple[NumpyImt, float]:
    """The best of up to five runs; one, when it takes seconds."""
    run, took = NumpyImt(prepare(pool, **options).problem("imt", lr)), []
    while len(took) < 5 and sum(took) < 3:
        run.reset()
        began = time.perf_counter()
        run.advance(steps, until)
        took.append(time.perf_counter() - began)
    return run, min(took)


def median_run(pool: tuple, seeds: range = SEEDS, **options) -> edge_teach.Taught:
    """The seed with the median loop time. If any seed misses the distance, that run is returned."""
    edge_teach.teach(pool, **{**options, "steps": 1})  # compiles
    runs = sorted((edge_teach.teach(pool, seed=seed, **options) for seed in seeds), key=lambda r: r.teach_s)
    missed = [run for run in runs if "until" in options and run.stop != "distance"]
    return missed[0] if missed else runs[len(runs) // 2]


def against(run: edge_teach.Taught, base: NumpyImt, base_s: float) -> list[str]:
    if run.stop != "distance":
        return ["not reached"] * 3
    return [
        times(base_s / run.teach_s),
        times(base_s / (run.teach_s + run.setup_s)),
        f"{run.steps / base.steps:.2f}",
    ]


def kernels(cases: list[Case], data: Path) -> None:
    header(
        "Case",
        "Shape",
        "NumPy IMT: time, steps, distance",
        "`lst` loop",
        "with set-up",
        "steps",
        "`imt` loop",
        "with set-up",
        "`sgd` loop",
    )
    loops, wholes = [], []
    for case in cases:
        x, y, teacher = case.prepared(data)
        given = {"loss": case.loss, "teacher": teacher, "lr": case.lr, "raw": True}
        base, base_s = baseline((x, y), case.cap, case.distance, **given)
        lst = median_run((x, y), method="lst", until=base.distance, steps=10 * base.steps, **given)
        imt = median_run((x, y), range(3 if base_s < 3 else 1), method="imt", steps=base.steps, **given)
        sgd = median_run((x, y), range(3), method="sgd", until=base.distance, steps=200 * base.steps, **given)
        assert math.isclose(imt.distance, base.distance, rel_tol=0.02), "imt must match the baseline"
        row(
            case.name + (" †" if case in UNTUNED else ""),
            f"{len(x):,} × {x.shape[1]}",
            f"{seconds(base_s)}, {base.steps}, {base.distance:.2f}",
            *against(lst, base, base_s),
            times(base_s / imt.teach_s),
            times(base_s / (imt.teach_s + imt.setup_s)),
            against(sgd, base, base_s)[0],
        )
        if case.size == "large" and case.source and case in CASES:
            loops.append(base_s / lst.teach_s if lst.stop == "distance" else math.nan)
            wholes.append(loops[-1] * lst.teach_s / (lst.teach_s + lst.setup_s))
    if loops:
        loop, whole = (times(statistics.geometric_mean(ratios)) for ratios in (loops, wholes))
        print(f"\nGeometric mean of `lst` on the large real cases: {loop}, and {whole} with set-up.")


def defaults(cases: list[Case], data: Path) -> None:
    header(
        "Pool",
        "NumPy IMT: time, steps, distance",
        "`lst` loop",
        "with set-up",
        "steps",
        "Default run: steps, distance, loop",
        "Student",
        "Teacher",
        "Fit",
    )
    for case in cases:
        pool = case.pool(data)
        run = median_run(pool, range(1), loss=case.loss)
        given = {
            "loss": case.loss,
            "teacher": edge_teach.teach(pool, loss=case.loss, steps=1).teacher_weights,
        }
        base, base_s = baseline(pool, min(case.cap, 500), case.distance, **given)
        lst = median_run(pool, range(3), until=base.distance, steps=10 * base.steps, **given)
        row(
            case.name,
            f"{seconds(base_s)}, {base.steps}, {base.distance:.2f}",
            *against(lst, base, base_s),
            f"{run.steps:,}, {run.distance:.2f}, {seconds(run.teach_s)}",
            *(
                f"R² {r.r2:.3f}" if r.accuracy is None else f"{r.accuracy:.1%}"
                for r in (run.pool, run.teacher.pool)
            ),
            seconds(run.teacher.fit_s),
        )


def process(data: Path) -> None:
    header("Pool", "Method", "Whole command", "Peak memory", "Twice the float32 pool + 300 MB")
    with tempfile.TemporaryDirectory() as folder:
        large, teacher = Path(folder, "generated-1M.npz"), Path(folder, "teacher.npy")
        np.savez(large, **dict(zip("xy", generated(1_000_000, 128))))
        tables = [data / "tables" / name for name in ("space_ga", "a9a", "sector.scale.bz2")]
        for path in (*tables, data / "images/mnist.npz", large):
            pool = edge_teach.load_pool(path)
            np.save(teacher, edge_teach.teach(pool, steps=1).teacher_weights)
            size = 8 * pool.x.nnz if hasattr(pool.x, "nnz") else 4 * pool.x.size
            for method in "lst", "imt":
                command = [
                    sys.executable,
                    "-c",
                    CHILD,
                    "teach",
                    path,
                    "--teacher",
                    teacher,
                    "--method",
                    method,
                ]
                command += ["--steps", "1000", "--threads", "1", "--json", "--out", Path(folder, "run")]
                for _ in range(2):  # the first may compile
                    began = time.perf_counter()
                    done = subprocess.run(command, capture_output=True, text=True, check=True)
                assert json.loads(done.stdout)["steps"] > 0
                peak = int(done.stderr.split()[-1]) * 1024
                took = seconds(time.perf_counter() - began)
                row(path.name, method, took, f"{peak / 1e6:.0f} MB", f"{2 * size / 1e6 + 300:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--parts", default="kernels,defaults,process")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    cases = [case for case in CASES + UNTUNED if not args.only or case.name in args.only.split(",")]
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"{platform.machine()}, NumPy {np.__version__}, {blas['internal_api']} {blas.get('architecture')}")
    with threadpool_limits(1):
        if "kernels" in args.parts:
            kernels(cases, args.data)
        if "defaults" in args.parts:
            defaults([case for case in cases if case in CASES and case.source], args.data)
        if "process" in args.parts:
            process(args.data)


if __name__ == "__main__":
    main()
