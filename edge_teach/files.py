"""Writing files so that a crash leaves the old content or the new, never a part."""

from __future__ import annotations

import io
import os
import uuid
from pathlib import Path
from typing import Any, Union

PathLike = Union[str, "os.PathLike[str]"]


def npy_bytes(array: Any) -> bytes:
    import numpy as np

    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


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
