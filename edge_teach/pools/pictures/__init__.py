"""Picture files, and folders of them with one folder for each class. They are decoded only when asked for."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.limits import require_memory
from edge_teach.pools.listing import files_within
from edge_teach.pools.pool import Pool

if TYPE_CHECKING:
    from PIL.Image import Image

log = logging.getLogger(__name__)

_ENDINGS = frozenset([
    "avif", "bmp", "gif", "heic", "heif", "jfif", "jpeg", "jpg", "pbm", "pgm", "png", "pnm", "ppm", "tif",
    "tiff", "webp",
])  # fmt: skip
_SPLITS = frozenset(["train", "training", "val", "valid", "validation", "test", "testing"])
_SMALL_FILE = 2**16  # below this, reading the header twice would add much to a picture's time


class Survey(NamedTuple):
    file_bytes: int  # the mean
    most_bytes: int  # of memory, to decode one of the files that are not small


@dataclass(frozen=True, eq=False)
class Pictures:
    """Stands in for a pool's array. The pictures may differ in size, so a row has no shape."""

    folder: Path
    files: list[str]  # within the folder

    @property
    def shape(self) -> tuple[int]:
        return (len(self.files),)

    def path(self, row: int) -> str:
        return os.path.join(self.folder, self.files[row])

    def open(self, row: int, least_side: int | None = None) -> Image:
        """The picture as a viewer shows it: upright, in 8-bit RGB or grey, and on white where it is clear."""
        from edge_teach.pools.pictures.decoding import decoded

        picture, turn = decoded(self.path(row), least_side)
        if turn is None:
            return picture
        require_memory(4 * picture.width * picture.height, f"Turning {self.path(row)!r}", "Save it upright.")
        return picture.transpose(turn)

    @cached_property
    def survey(self) -> Survey:
        """Refuses before the first row, and all together, the files whose headers show a fault."""
        from edge_teach.pools.pictures.decoding import checked_bytes

        total, most, faults = 0, 0, []
        for row, path in enumerate(map(self.path, range(len(self.files)))):
            try:
                size = os.path.getsize(path)
            except OSError:
                size = 0
            total += size
            try:
                most = most if 0 < size < _SMALL_FILE else max(most, checked_bytes(path))
            except EdgeTeachError as error:
                faults.append((repr(self.files[row]), str(error)))
        if faults:
            others = ", ".join(name for name, _ in faults[1:11]) + " and so on" * (len(faults) > 11)
            more = f" {len(faults) - 1:,} more cannot be used either: {others}." if others else ""
            raise EdgeTeachError(faults[0][1] + more)
        return Survey(total // len(self.files), most)


def is_picture(path: Path | str) -> bool:
    return os.path.splitext(path)[1][1:].lower() in _ENDINGS


def read_pictures(path: Path) -> Pool:
    """One picture, a folder of them, or a folder of class folders. Rows are sorted by folder and name."""
    if path.is_file():
        return Pool(Pictures(path.parent, [path.name]), None, str(path))
    files: list[str] = []
    others: list[str] = []
    for name in files_within(path):
        (files if is_picture(name) else others).append(name)
    if others:
        log.warning(
            "%d files in %s are not pictures and are left out, such as %r.", len(others), path, others[0]
        )
    if not files:
        raise EdgeTeachError(
            f"There are no pictures in {path}. Give a folder that holds a folder of them for each class."
        )
    return Pool(Pictures(path, files), _labels(path, files), str(path))


def _labels(path: Path, files: list[str]) -> np.ndarray | None:
    labels = [name.partition("/")[0] for name in files if "/" in name]
    if not labels:
        return None
    if len(labels) < len(files):
        raise EdgeTeachError(
            f"{path} has class folders, but {files[0]!r} is in none of them. Move it to its class, or out "
            "of the pool."
        )
    names = sorted(set(labels))
    splits = [name for name in names if name.lower() in _SPLITS]
    if splits == names and any(name.count("/") > 1 for name in files):
        train = next((name for name in names if name.lower().startswith("train")), names[0])
        raise EdgeTeachError(
            f"{path} holds the splits of a data set ({', '.join(names)}), and not its classes. Give one of "
            f"them, such as {path / train}."
        )
    return np.array(labels)
