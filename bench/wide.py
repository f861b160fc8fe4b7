"""Time and memory on inputs that nothing was tuned on. Prints Markdown tables.

python bench/wide.py [--only tiny,usual]
"""

from __future__ import annotations

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
from odd_pools import ODD
from processes import timed
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from tables import header, row

import edge_teach
from edge_teach.report.teaching import seconds

STEPS = 100


def measure(name: str, folder: Path) -> tuple[list, list]:
    x, y, teacher = ODD[name]()
    loss = "softmax" if teacher.ndim > 1 else "logistic"
    given = {"loss": loss, "teacher": teacher, "raw": True, "threads": 1}
    for method in "imt", "lst":  # compiles
        edge_teach.teach((x, y), method=method, steps=1, **given)
    imt = edge_teach.teach((x, y), method="imt", steps=STEPS, **given)
    lst = edge_teach.teach((x, y), until=imt.distance, steps=100 * STEPS, **given)
    size = 8 * x.nnz if sparse.issparse(x) else x.nbytes
    calls = [f"{x.shape[0]:,} × {x.shape[1]:,}, {size / 1e6:.0f} MB"]
    calls += [f"{seconds(run.setup_s)}, {seconds(run.teach_s / run.steps)}" for run in (imt, lst)]
    calls.append(f"{lst.steps / imt.steps:.2f}" if lst.stop == "distance" else "not reached")

    pool = folder / ("pool.svm" if sparse.issparse(x) else "pool.npz")
    if sparse.issparse(x):
        dump_svmlight_file(x, y, str(pool), zero_based=False)
    else:
        np.savez(pool, x=x, y=y)
    model, one = folder / "run/student.onnx", ("--threads", 1)
    commands = [
        ("teach", pool, "--loss", loss, "--out", folder / "run"),
        ("predict", model, pool, "--out", folder / "predicted.csv"),
        ("score", pool, "--teacher", model, "--out", folder / "scores.npy"),
        ("select", pool, "--teacher", model, "--keep", 0.2, "--out", folder / "kept"),
    ]
    spent = [timed(*words, *one) for words in commands]
    return calls, [f"{seconds(took)}, {peak / 1e6:.0f} MB" for took, peak in spent]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="")
    only = parser.parse_args(argv).only
    logging.disable(logging.WARNING)
    header("Pool", "Size", "`imt`: set-up, step", "`lst`: set-up, step", "`lst`'s steps")
    wholes = {}
    for name in (name for name in ODD if any(part in name for part in only.split(","))):
        with tempfile.TemporaryDirectory() as folder:
            calls, wholes[name] = measure(name, Path(folder))
        row(name, *calls)
    header("Pool", "`teach`", "`predict`", "`score`", "`select`")
    for name, cells in wholes.items():
        row(name, *cells)


if __name__ == "__main__":
    main()
