"""run.json: what a run did, and with which versions."""

from __future__ import annotations

import platform
import sys
from typing import Any

from edge_teach import __version__

FORMAT_VERSION = 1
_LIBRARIES = ("numpy", "numba", "scipy", "sklearn", "onnx", "onnxruntime")


def run_record(command: str, fields: dict[str, Any]) -> dict[str, Any]:
    used = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    versions = {"edge-teach": __version__, "python": platform.python_version(), **used}
    return {"format_version": FORMAT_VERSION, "command": command, **fields, "versions": versions}
