"""One picture file becomes 8-bit pixels, within the limits and the free memory. Pillow does the decoding."""

from __future__ import annotations

import io
import os
import re
import stat
import threading
import warnings
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator

import numpy as np
from PIL import Image, PngImagePlugin

from edge_teach.errors import EdgeTeachError
from edge_teach.limits import require_memory

MOST_PIXELS = 500_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # Pillow's EPS reader runs a program
_ORIENTATION, _BITS, _PHOTOMETRIC = 0x0112, 0x0102, 0x0106  # tags of EXIF and TIFF
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SMALLER = "Save it at a smaller size, or remove it."

warnings.filterwarnings("ignore", f"Image size .* exceeds limit of {MOST_PIXELS} pixels")  # it is refused


class _Settings:
    """Pillow's limits belong to the whole process, so ours hold only while some thread is reading."""

    def __init__(self) -> None:
        self._lock, self._readers = threading.Lock(), 0
        # Editors put megabytes of text in a PNG. Four spare blocks of 16 MB save a fifth of a photo's time.
        self._others: tuple[Any, int, int] = (MOST_PIXELS, 64 * 2**20, 4)

    def _count(self, change: int) -> None:
        with self._lock:
            before, self._readers = self._readers, self._readers + change
            if not (before and self._readers):
                present = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, Image.core.get_blocks_max()
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, blocks = self._others
                Image.core.set_blocks_max(blocks)
                self._others = present

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *_: object) -> None:
        self._count(-1)


reading = _Settings()


def checked_bytes(path: str) -> int:
    """The memory that decoding takes, from the header alone. Refuses a picture that is too large."""
    with _opened(path) as stored:
        return _peak_bytes(stored)


def decoded(path: str, least_side: int | None = None) -> tuple[Image.Image, Image.Transpose | None]:
    """8-bit RGB or grey, on white where it is clear, and the turn that sets it upright.

    With ``least_side``, a JPEG may come out smaller, and sooner. That suits people, but not a model.
    """
    with _opened(path) as stored:
        if least_side:
            stored.draft(None, (least_side, least_side))
        stored.load()  # which turns a TIFF already, and drops its tag
        return _plain(stored), _TURNS.get(stored.getexif().get(_ORIENTATION, 1))


@lru_cache(None)
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:  # opening a pipe would wait for ever
            raise ValueError("it is empty" if stat.S_ISREG(status.st_mode) else "it is not a file")
        # Given a name, Pillow would map the file, and misread a turned TIFF.
        with reading, open(path, "rb") as file:
            stored = Image.open(file, formats=_formats())
            if stored.width * stored.height > MOST_PIXELS:
                raise Image.DecompressionBombError(stored.width * stored.height)
            job = f"Decoding {path!r}, of {stored.width:,} × {stored.height:,} pixels,"
            require_memory(_peak_bytes(stored), job, _SMALLER)
            yield stored
    except EdgeTeachError:
        raise
    except Image.DecompressionBombError as error:
        pixels = int(re.findall(r"\d+", str(error))[0])
        raise EdgeTeachError(
            f"{path!r} has {pixels / 1e6:,.0f} megapixels, and the limit is {MOST_PIXELS / 1e6:,.0f}. "
            f"{_SMALLER}"
        ) from None
    except Exception as error:  # each decoder has errors of its own
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if isinstance(error, Image.UnidentifiedImageError):
            reason = "it is damaged, or in a format that is not read, such as HEIC"
        raise EdgeTeachError(
            f"{path!r} cannot be read: {reason}. Save it as PNG or JPEG, or remove it."
        ) from None


def _peak_bytes(stored: Image.Image) -> int:
    """Pillow holds 4 bytes a pixel, and a grey copy 1. Other kinds go through several whole copies."""
    is_direct = stored.format in ("JPEG", "MPO", "PNG", "BMP") and not stored.info.get("progressive")
    is_plain = stored.mode in ("L", "RGB") and "transparency" not in stored.info
    return stored.width * stored.height * (5 if is_direct and is_plain else 18)


def _plain(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        return _from_deep_grey(picture)
    if picture.has_transparency_data:
        clear = picture if picture.mode == "RGBA" else picture.convert("RGBA")
        picture = Image.new("RGB", clear.size, "white")
        picture.paste(clear, mask=clear)
    elif picture.mode == "CMYK" and picture.info.get("icc_profile", b"")[16:20] == b"CMYK":
        picture = _from_inks(picture.info["icc_profile"]).apply(picture)
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")


def _from_deep_grey(picture: Image.Image) -> Image.Image:
    tags = getattr(picture, "tag_v2", {})
    if picture.mode == "F" or (picture.mode == "I" and tags):  # in PNG and PNM, "I" holds 16 bits
        raise ValueError("its pixels are signed or have 32 bits, so that black and white are unknown")
    white = 2 ** tags.get(_BITS, (16,))[0] - 1
    levels = np.rint(np.arange(white + 1) * (255 / white)).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == 0:  # zero is white, which Pillow heeds only up to 8 bits
        levels = 255 - levels
    if "transparency" in picture.info:
        levels[picture.info["transparency"]] = 255
    return Image.fromarray(levels[np.asarray(picture)])


@lru_cache(4)
def _from_inks(profile: bytes) -> Any:
    """Inks have no colour without their profile."""
    from PIL import ImageCms

    return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")
