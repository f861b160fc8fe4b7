"""The one door for pools: any supported source in, a checked Pool out."""

from __future__ import annotations

import csv
import lzma
import os
import zipfile
import zlib
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.binary import is_idx, read_idx, read_npz
from edge_teach.pools.delimited import read_delimited
from edge_teach.pools.frames import from_frame
from edge_teach.pools.libsvm import is_libsvm, read_libsvm
from edge_teach.pools.mapped import read_npy
from edge_teach.pools.pictures import Pictures, is_picture, read_pictures
from edge_teach.pools.pool import Pool, Schema, is_sparse
from edge_teach.pools.streams import open_text
from edge_teach.pools.subset import Picked

_LINES_TO_LOOK_AT = 200


def load_pool(source: Any, *, label: str | int | None = None, like: Schema | None = None) -> Pool:
    """Read a path, an ``(x, y)`` pair, a data frame or bare features.

    ``label`` is a table's label column, by name or number from 1; the default is the last.
    ``like`` is another pool's schema: the features then line up with that pool's.
    """
    if isinstance(source, Pool):
        pool = source
    elif isinstance(source, (str, os.PathLike)):
        pool = _read(Path(source), label, like)
    else:
        x, y = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
        name = "the pool" if like is None else "the test pool"
        pool = from_frame(x, name, label, like, y) if hasattr(x, "columns") else Pool(x, y, name)
    if label is not None and pool.schema.label is None and like is None:
        raise EdgeTeachError(f"{pool.name} has no label column to choose. Leave out --label.")
    pool = _checked(pool)
    if like is not None and like.width not in (None, pool.width) and not isinstance(pool.x, Pictures):
        raise EdgeTeachError(
            f"{pool.name} has {pool.width} features, and the model takes {like.width}. "
            "Give rows with the same features."
        )
    return pool


def _read(path: Path, label: str | int | None, like: Schema | None) -> Pool:
    if not path.is_file() and not path.is_dir():
        raise EdgeTeachError(
            f"There is no file {path}. Give a LIBSVM, CSV, TSV, NPZ, NPY or IDX file, or a folder of "
            "pictures."
        )
    try:
        if path.is_dir() or is_picture(path):
            return read_pictures(path)
        if path.suffix.lower() == ".npy":
            return read_npy(path, label)
        if path.suffix.lower() == ".npz":
            return read_npz(path)
        if is_idx(path):
            return read_idx(path)
        with open_text(path) as file:
            lines = list(islice(file, _LINES_TO_LOOK_AT))
        if not any(map(str.strip, lines)):
            raise EdgeTeachError(f"{path} is empty. Give a pool with examples in it.")
        if is_libsvm(lines):
            return read_libsvm(path, like)
        return from_frame(read_delimited(path, lines), str(path), label, like)
    except UnicodeDecodeError:
        raise EdgeTeachError(f"{path} is not UTF-8 text, NPZ or IDX. Save a table as CSV in UTF-8.") from None
    except (OSError, EOFError, csv.Error, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise EdgeTeachError(f"{path} cannot be read ({error}). Check it, or copy it again.") from None


def _checked(pool: Pool) -> Pool:
    if isinstance(pool.x, (Pictures, Picked)):
        return pool
    try:
        x = pool.x.tocsr() if is_sparse(pool.x) else np.asanyarray(pool.x)
        x = x.astype(np.float32) if x.dtype == object else x
    except (TypeError, ValueError):
        x = np.array("")
    if x.dtype.kind not in "biuf" or x.ndim == 0:
        raise EdgeTeachError(
            f"The features of {pool.name} are not an array of numbers. Give a path, a data frame or (x, y)."
        )
    pool = replace(pool, x=x[:, None] if x.ndim == 1 else x)
    if not len(pool) or not pool.width:
        lacking = "features" if len(pool) else "rows"
        raise EdgeTeachError(f"{pool.name} is empty: it has no {lacking}. Give a pool with examples in it.")
    return replace(
        pool,
        y=None if pool.y is None else _checked_labels(pool),
        schema=replace(pool.schema, width=pool.width),
        test=None if pool.test is None else _checked(pool.test),
    )


def _checked_labels(pool: Pool) -> np.ndarray:
    y = np.asarray(pool.y)
    if y.shape not in ((len(pool),), (len(pool), 1)):
        raise EdgeTeachError(
            f"{pool.name} has {len(pool)} rows, but labels of shape {y.shape}. Give one label a row."
        )
    y = y.reshape(-1)
    if y.dtype == object:
        import pandas as pd

        gaps, y = pd.isna(y), np.array(y.tolist())
    else:
        gaps = np.zeros(len(y), bool)
    if y.dtype.kind == "f":
        gaps |= ~np.isfinite(y)
    if gaps.any():
        raise EdgeTeachError(
            f"Row {gaps.argmax()} of {pool.name} has a missing or infinite label. Mend it, or remove the row."
        )
    return y if y.dtype.kind in "iuf" else y.astype(str)
