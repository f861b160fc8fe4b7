"""Picture files, and folders of them with one folder for each class. They are decoded only when asked for."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.files import walk
from edge_teach.pools.pool import Pool

if TYPE_CHECKING:
    from PIL.Image import Image

log = logging.getLogger(__name__)

_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # Pillow's EPS reader runs a program
_ENDINGS = frozenset([
    "avif", "bmp", "gif", "heic", "heif", "jfif", "jpeg", "jpg", "pbm", "pgm", "png", "pnm", "ppm", "tif",
    "tiff", "webp",
])  # fmt: skip


@dataclass(frozen=True, eq=False)
class Pictures:
    """Stands in for a pool's array. The pictures may differ in size, so a row has no shape."""

    folder: Path
    files: list[str]  # within the folder

    @property
    def shape(self) -> tuple[int]:
        return (len(self.files),)

    def open(self, row: int) -> Image:
        """The picture as a viewer shows it: upright, in 8-bit RGB or grey, and on white where it is clear."""
        from PIL import Image, ImageOps

        path = self.folder / self.files[row]
        Image.init()
        try:
            with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as stored:
                picture = ImageOps.exif_transpose(stored)
        except Exception as error:  # each decoder has errors of its own
            reason = "its format is not known" if isinstance(error, Image.UnidentifiedImageError) else error
            raise EdgeTeachError(
                f"{str(path)!r} cannot be read: {reason}. Save it as PNG or JPEG, or remove it."
            ) from None
        if picture.mode.startswith(("I", "F")):
            values = np.asarray(picture)
            if picture.mode == "F" or values.min() < 0 or values.max() > 65535:
                raise EdgeTeachError(
                    f"{str(path)!r} has 32-bit pixels of unknown range. Save it with 8 or 16 bits."
                )
            return Image.fromarray(np.rint(values / 257).astype(np.uint8))
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")


def is_picture(path: Path | str) -> bool:
    return os.path.splitext(path)[1][1:].lower() in _ENDINGS


def read_pictures(path: Path) -> Pool:
    """One picture, a folder of them, or a folder of class folders. Rows are sorted by folder and name."""
    if path.is_file():
        return Pool(Pictures(path.parent, [path.name]), None, str(path))
    found = walk(path)
    files = [parts for parts in found if is_picture(parts[-1])]
    others = [parts for parts in found if not is_picture(parts[-1])]
    if others:
        log.warning(
            "%d files in %s are not pictures and are left out, such as %r.",
            len(others),
            path,
            "/".join(others[0]),
        )
    if not files:
        raise EdgeTeachError(
            f"There are no pictures in {path}. Give a folder that holds a folder of them for each class."
        )
    loose = [parts[0] for parts in files if len(parts) == 1]
    if loose and len(loose) < len(files):
        raise EdgeTeachError(
            f"{path} has class folders, but {loose[0]!r} is in none of them. Move it to its class, or out "
            "of the pool."
        )
    labels = None if loose else np.array([parts[0] for parts in files])
    return Pool(Pictures(path, ["/".join(parts) for parts in files]), labels, str(path))
