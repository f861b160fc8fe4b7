"""Listing a folder, and writing files so that a crash leaves the old content or the new, never a part."""

from __future__ import annotations

import hashlib
import io
import os
import uuid
from pathlib import Path
from typing import Any, Union

PathLike = Union[str, "os.PathLike[str]"]

_SYSTEM_FILES = frozenset(["$recycle.bin", "@eadir", "__macosx", "desktop.ini", "lost+found", "thumbs.db"])


def npy_bytes(array: Any) -> bytes:
    import numpy as np

    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def sha256_of(path: PathLike) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def write_whole(path: PathLike, content: bytes) -> None:
    """Replace the file in one step, once its content is on the disk."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> list[tuple[str, ...]]:
    """A folder's own files, then those of its folders. Links are followed, but not round in a circle."""
    above |= {folder.resolve()}
    with os.scandir(folder) as found:
        entries = sorted(
            (entry.is_dir(), entry.name)
            for entry in found
            if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_FILES
        )
    files: list[tuple[str, ...]] = [(name,) for is_folder, name in entries if not is_folder]
    for name in (name for is_folder, name in entries if is_folder and (folder / name).resolve() not in above):
        files += [(name, *parts) for parts in walk(folder / name, above)]
    return files
