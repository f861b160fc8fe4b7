"""Teaching a student's last layer when the scene has changed. Prints Markdown tables.

    python bench/scene.py DATA

DATA holds images/cifar10_20k.npz, its CIFAR-10N labels (Wei et al. 2022) and the three models below.
"""

from __future__ import annotations

import argparse
import logging
import statistics
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from tables import header, row

import edge_teach
from edge_teach.graphs.loading import ModelFile
from edge_teach.pools.scaling import fit_scaling
from edge_teach.report.teaching import seconds
from edge_teach.teaching.head_fit import fit_head
from edge_teach.workflows.heads.student import StudentModel
from edge_teach.workflows.inference.feeding import feed_for

MODELS = {
    "ResNet-8": ("mlperf_resnet8_cifar10", {"scale": 1}),
    "Alibaba": (
        "alibaba_ic",
        {"scale": 1 / 255, "mean": [0.4914, 0.4822, 0.4465], "std": [0.247, 0.2435, 0.2616]},
    ),
    "WinML": ("cifar10_winml_pytorch", {"scale": 1 / 255, "mean": [0.5], "std": [0.5]}),
}
CHANGES = {
    "brightness × 0.5": lambda x: x * np.float32(0.5),
    "brightness × 0.3": lambda x: x * np.float32(0.3),
    "blur σ = 1": lambda x: gaussian_filter(x.astype(np.float32), (0, 1, 1, 0)),
}
SETUPS = [  # teacher, student, change, and whether the teacher was trained on the pool's pictures
    ("ResNet-8", "Alibaba", "brightness × 0.5", True),
    ("ResNet-8", "Alibaba", "brightness × 0.3", True),
    ("ResNet-8", "Alibaba", "blur σ = 1", True),
    ("ResNet-8", "WinML", "brightness × 0.5", True),
    ("Alibaba", "ResNet-8", "brightness × 0.3", True),
    ("ResNet-8", "Alibaba", "brightness × 0.5", False),
]
METHODS, EARLY = ("lst", "imt", "nimt", "sgd"), 1000


def scene(data: Path, change: str, seen: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple]:
    """The pool's pictures, their true and their noisy labels, and the test pool."""
    cifar = edge_teach.load_pool(data / "images/cifar10_20k.npz")
    noisy = np.load(data / "images/cifar10n_20k_labels.npz")["worse_label"]
    x, y, test_x, test_y = cifar.x, cifar.y, cifar.test.x, cifar.test.y
    if not seen:  # CIFAR's test pictures are the pool, each with the noisy label of a picture of its class
        rng = np.random.default_rng(0)
        noisy = np.array([rng.choice(noisy[y == true]) for true in test_y])
        x, y, test_x, test_y = test_x, test_y, x[:5000], y[:5000]
    x, test_x = (np.rint(CHANGES[change](pictures)).astype(np.uint8) for pictures in (x, test_x))
    return x, y, noisy, (test_x, test_y)


def best_fits(model: Path, x: np.ndarray, label_sets: tuple, test: tuple) -> list[float]:
    """Direct fits on every row. Each gets the penalty that does best on the test rows."""
    file, pools = ModelFile(model), [edge_teach.load_pool(rows) for rows in (x, test)]
    student = StudentModel(file, feed_for(file, pools[0]).row_shape)
    student.load("cpu", 1)
    (features, logits), (test_features, _) = (student.features(pool, None) for pool in pools)
    scaling = fit_scaling(features, None)
    rows, test_rows = scaling.rows(features), scaling.rows(test_features)
    start = scaling.from_raw(student.first_weights(student.classes, features, logits))

    def accuracy(labels: np.ndarray, pull: float) -> float:
        w = fit_head(rows, np.eye(len(start))[labels], start, 1.0, pull)
        return float(np.mean((test_rows @ w.T).argmax(axis=1) == test[1]))

    pulls = (0.01, 0.1, 1) if features.shape[1] < 1000 else (0.3, 1, 3)
    return [max(accuracy(labels, pull) for pull in pulls) for labels in label_sets]


def compared(method: str, pool: tuple, default: edge_teach.Taught, **options) -> list[edge_teach.Taught]:
    """A short run and a whole one. nimt and sgd get the better of two step sizes, judged on the test rows."""
    rates = [default.lr / 10, default.lr / 2] if method in ("nimt", "sgd") else [None]

    def run(steps: int | None, lr: float | None) -> edge_teach.Taught:
        return edge_teach.teach(pool, rows=default.kept, method=method, steps=steps, lr=lr, **options)

    return [max((run(steps, lr) for lr in rates), key=lambda r: r.held_out.after) for steps in (EARLY, None)]


def percent(*shares: float) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    logging.disable(logging.WARNING)
    runs: dict[str, list] = {method: [] for method in METHODS}
    with tempfile.TemporaryDirectory() as folder:
        models = {name: Path(folder, f"{name}.onnx") for name in MODELS}
        for name, (file, preprocessing) in MODELS.items():
            edge_teach.export(data / "models" / f"{file}.onnx", None, models[name], **preprocessing)
        header(
            "Teacher → student, change",
            "Before",
            *(f"`{m}`" for m in METHODS),
            "Fit on the kept rows",
            "Fit on all, noisy",
            "Fit on all, clean",
            "Whole run",
        )
        for teacher, student, change, seen in SETUPS:
            x, y, noisy, test = scene(data, change, seen)
            given = {"student": models[student], "test": test, "threads": 1}
            default = edge_teach.teach((x, noisy), teacher=models[teacher], keep=0.2, **given)
            for method in METHODS:  # on the rows that the default run kept
                runs[method].append(compared(method, (x, noisy), default, teacher=models[teacher], **given))
            fits = best_fits(models[student], x, (noisy, y), test)
            row(
                f"{teacher} → {student}, {change}" + ("" if seen else ", unseen pool"),
                *percent(default.held_out.before, *(runs[m][-1][1].held_out.after for m in METHODS)),
                *percent(default.held_out.direct_fit, *fits),
                seconds(sum(stage.duration_s for stage in default.stages)),
            )
    header("Method", f"Accuracy after {EARLY} steps", "At the end", "Steps", "Rows used", "Loop", "Fit")
    for method, pairs in runs.items():
        early, last = zip(*pairs)
        accuracies = (statistics.mean(run.held_out.after for run in some) for some in (early, last))
        steps, rows, loop, fit = np.mean(
            [(r.steps, r.distinct_rows, r.teach_s, r.teacher.fit_s) for r in last], 0
        )
        row(
            f"`{method}`", *percent(*accuracies), f"{steps:,.0f}", f"{rows:,.0f}", seconds(loop), seconds(fit)
        )


if __name__ == "__main__":
    main()
