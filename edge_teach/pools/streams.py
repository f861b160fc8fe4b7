"""Opening a file that may be compressed, and stopping early where its text would not fit the memory."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Callable, Iterator

from edge_teach.errors import EdgeTeachError
from edge_teach.limits import require_memory

MOST_TEXT_BYTES = 64 * 10**9
MOST_LINE_BYTES = 64 * 10**6
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK_BYTES = 1 << 16
_CHECK_EVERY = 1 << 26  # bytes of memory


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def open_bytes(path: Path) -> IO[bytes]:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rb")


@contextmanager
def open_text(path: Path, per_byte: float = 0, per_line: float = 0) -> Iterator[IO[str]]:
    """``per_byte`` and ``per_line`` are the bytes of memory that the caller needs for what it reads."""
    with path.open("rb") as stored:
        plain = _OPENERS[path.suffix.lower()](stored) if is_compressed(path) else stored
        metered = io.BufferedReader(_Metered(path, stored, plain, per_byte, per_line), _BLOCK_BYTES)
        with plain, io.TextIOWrapper(metered, "utf-8-sig") as text:
            yield text


class _Metered(io.RawIOBase):
    """Scales what has been read so far up to the whole file, so a refusal comes near its start."""

    def __init__(self, path: Path, stored: IO[bytes], plain: Any, per_byte: float, per_line: float) -> None:
        self._path, self._stored, self._plain = path, stored, plain
        self._per_byte, self._per_line, self._size = per_byte, per_line, path.stat().st_size
        self._bytes = self._lines = self._in_line = 0
        self._next_check = 1.0 * _CHECK_EVERY

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._plain.read(min(len(buffer), _BLOCK_BYTES))
        if b"\0" in block:  # pandas would end a number there
            raise UnicodeDecodeError("utf-8", block, 0, 1, "it holds zero bytes")
        end = b"\n" if b"\n" in block else b"\r"
        self._bytes += len(block)
        self._lines += block.count(end) if self._per_line else 0
        self._in_line = len(block) - block.rfind(end) - 1 + (0 if end in block else self._in_line)
        if self._in_line > MOST_LINE_BYTES:
            raise EdgeTeachError(
                f"{self._path} has a line past the limit of {MOST_LINE_BYTES / 1e6:.0f} MB. "
                "Put each row on its own line, or save the pool as .npy."
            )
        used = self._bytes * self._per_byte + self._lines * self._per_line
        if used + self._bytes > self._next_check:
            self._check(used)
            self._next_check = used + self._bytes + _CHECK_EVERY
        buffer[: len(block)] = block
        return len(block)

    def _check(self, used: float) -> None:
        times, remedy = self._size / self._stored.tell(), "Give fewer rows, or save the pool as .npy."
        if self._bytes * times > MOST_TEXT_BYTES:
            raise EdgeTeachError(
                f"{self._path} holds about {self._bytes * times / 1e9:,.0f} GB of text, past the limit of "
                f"{MOST_TEXT_BYTES / 1e9:.0f} GB. {remedy}"
            )
        require_memory(used * (times - 0.5), f"Reading {self._path}", remedy)  # half of that is held by now
