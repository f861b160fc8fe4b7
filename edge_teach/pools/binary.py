"""Array files: NPZ, and IDX as MNIST uses it."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.pool import Pool
from edge_teach.pools.streams import open_bytes

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_npz(path: Path) -> Pool:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        keys = {key.lower(): key for key in file.files}

        def split(suffix: str) -> tuple[np.ndarray, np.ndarray | None]:
            return file[keys["x" + suffix]], file[keys["y" + suffix]] if "y" + suffix in keys else None

        if "x" not in keys and "x_train" not in keys:
            raise EdgeTeachError(
                f"{path} holds {', '.join(file.files) or 'no arrays'}. "
                "Save the pool as x and y, or as x_train and y_train."
            )
        try:
            test = Pool(*split("_test"), name=f"{path} (x_test)") if "x_test" in keys else None
            return Pool(*split("" if "x" in keys else "_train"), name=str(path), test=test)
        except ValueError as error:
            raise EdgeTeachError(
                f"{path} cannot be read ({error}). Save plain arrays; for text labels use y.astype(str)."
            ) from None


def is_idx(path: Path) -> bool:
    with open_bytes(path) as file:
        magic = file.read(4)
    return len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _IDX_TYPES


def read_idx(path: Path) -> Pool:
    """Read an images file, with the labels file of the matching name beside it."""
    x = _idx_array(path)
    if x.ndim < 2:
        raise EdgeTeachError(f"{path} holds only labels. Give the images file that lies beside it.")
    labels = idx_labels(path)
    return Pool(x, _idx_array(labels) if labels else None, str(path))


def idx_labels(images: Path) -> Path | None:
    labels = images.with_name(re.sub(r"idx\d", "idx1", images.name.replace("images", "labels")))
    return labels if labels != images and labels.exists() else None


def _idx_array(path: Path) -> np.ndarray:
    with open_bytes(path) as file:
        content = file.read()
    try:
        dtype, axes = np.dtype(_IDX_TYPES[content[2]]), content[3]
        shape = np.frombuffer(content, ">u4", axes, offset=4).tolist()
        values = np.frombuffer(content, dtype, math.prod(shape), offset=4 + 4 * axes)
    except (LookupError, ValueError, OverflowError):
        raise EdgeTeachError(f"{path} is not a whole IDX file. Copy it again.") from None
    return values.reshape(shape).astype(dtype.newbyteorder("="), copy=False)
