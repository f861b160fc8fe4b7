"""What the workflows that run a model on a pool share."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Any, Iterable

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.files import PathLike
from edge_teach.graphs.loading import Compiled, ModelFile
from edge_teach.pools.batches import Feed, Progress
from edge_teach.pools.mapped import labels_beside
from edge_teach.pools.pool import Pool
from edge_teach.pools.targets import label_positions, label_values
from edge_teach.report.folder import check_folder
from edge_teach.runtime import Session
from edge_teach.workflows.passes import Pass


def feed_for(model: ModelFile, pool: Pool) -> Feed:
    info = model.info
    feed = Feed(
        pool, model.input.row_shape, model.input.fed_dtype, info.preprocessing, info.input_quantisation
    )
    if feed.are_pixels and info.preprocessing.scale is None:
        path = model.path.absolute() if str(model.path).startswith("-") else model.path
        command = ["edge-teach", "export", str(path), "--out", str(path.with_name(f"{path.stem}-ready.onnx"))]
        raise EdgeTeachError(
            f"{model.path} does not say how its pixels are scaled, and a guess would give wrong results. "
            "Store what it was trained with (--scale 1 for raw pixels; add --mean, --std, --resize, --crop "
            f"or --bgr as needed), or give the same options here:\n  {shlex.join(command)} --scale 1/255"
        )
    return feed


def targets(pool: Pool, model: Compiled) -> np.ndarray:
    return (
        label_values(pool) if model.is_value else label_positions(pool, model.info.classes, model.class_count)
    )


def run_rows(
    model: Compiled,
    session: Session,
    feed: Feed,
    stage: str,
    progress: Progress | None,
    size: int | None = None,
) -> list[np.ndarray]:
    """Each of the model's outputs, for every row."""

    def step(rows: slice, x: np.ndarray) -> list[np.ndarray]:
        outputs = session.run({model.input: x})
        for output in outputs:
            if not np.isfinite(output).all():
                raise EdgeTeachError(
                    f"The model's output for row {rows.start + np.isfinite(output).all(axis=1).argmin()} is "
                    "not finite. Check its weights, and that the row is scaled as it expects."
                )
        return outputs

    return Pass(model, session, feed, stage, size).run(step, progress)


def check_output(path: PathLike, endings: tuple[str, ...], inputs: Iterable[Any]) -> Path:
    """Fail before the work, not after it, and never write over an input."""
    path = Path(path)
    if path.is_dir() or path.suffix.lower() not in endings:
        raise EdgeTeachError(
            f"{path} cannot hold this result. Give a file name that ends in {' or '.join(endings)}."
        )
    files = [Path(source) for source in inputs if isinstance(source, (str, os.PathLike))]
    for file in files + [labels_beside(file) for file in files if file.suffix.lower() == ".npy"]:
        if path.exists() and file.exists() and path.samefile(file):
            raise EdgeTeachError(f"{path} is an input of this run, and would be lost. Write to another file.")
    check_folder(path.parent)
    return path
