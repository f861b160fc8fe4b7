"""Time select on generated scores of many shapes, on one thread, and print Markdown.

    python bench/selection_sizes.py

Classes are Gaussian blobs, a fifth of the labels is drawn anew, and a fifth of the rows is kept. Memory is
how far selecting raises the process's peak, on Linux.
"""

import argparse
import logging
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from folder import peak_bytes
from tables import header, row

from edge_teach import select
from edge_teach.selection.evidence import Evidence

CASES = {  # rows, classes, features, options
    "Tiny": (12, 2, 4, {}),
    "Usual": (50_000, 10, 64, {}),
    "Ten times the rows": (500_000, 10, 64, {}),
    "1,000 copies of each row": (50_000, 10, 64, {"copies": 1000}),
    "Heavy-tailed scores and features": (50_000, 10, 64, {"heavy": True}),
    "Wide": (2000, 10, 8192, {}),
    "100 classes": (50_000, 100, 128, {}),
    "1,000 classes": (50_000, 1000, 256, {}),
}


def generated(rows, classes, width, copies=1, heavy=False):
    rng = np.random.default_rng(0)
    truth, centres = rng.integers(classes, size=rows // copies), rng.standard_normal((classes, width), "f")
    centres *= 6 / np.linalg.norm(centres, axis=1, keepdims=True)
    x = centres[truth] + rng.standard_normal((len(truth), width), "f")
    if heavy:
        x *= 1 + rng.pareto(1, (len(x), 1))
    x, truth = np.tile(x, (copies, 1)), np.tile(truth, copies)
    labels = np.where(rng.random(rows) < 0.2, rng.integers(classes, size=rows), truth)
    scores = rng.lognormal(0, 30 if heavy else 2, rows)
    return Evidence(scores, labels, x @ centres.T, x, [str(n) for n in range(classes)])


def measured(name):
    logging.getLogger("edge_teach").setLevel(logging.ERROR)
    *shape, options = CASES[name]
    saved = generated(*shape, **options)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, began = peak_bytes(), time.perf_counter()
    select(scores=saved, keep=0.2, threads=1)
    seconds, added = time.perf_counter() - began, peak_bytes() - before
    held = saved.logits.nbytes + saved.features.nbytes
    return [name, *(f"{n:,}" for n in shape), f"{seconds:.2f}", f"{held / 1e6:.0f}", f"{added / 1e6:.0f}"]


def main(argv=None):
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args(
        argv
    )
    header("Pool", "Rows", "Classes", "Features", "Selecting, s", "Logits and features, MB", "Added, MB")
    for name in CASES:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # a fresh heap for each
            row(*process.submit(measured, name).result())


if __name__ == "__main__":
    main()
