"""How long the command takes to start, warm and cold. Prints a Markdown table.

python bench/start.py DATA
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from pathlib import Path

from processes import timed
from tables import header, row

import edge_teach
from edge_teach.report.teaching import seconds


def read_only_copy(folder: Path) -> Path:
    """A file in the place of each __pycache__ stops even root from writing there."""
    package = shutil.copytree(
        Path(edge_teach.__file__).parent, folder / "edge_teach", ignore=lambda *_: ["__pycache__"]
    )
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    return folder


def main(data: Path) -> None:
    teach = "teach", data / "tables/space_ga"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fixed = {"PYTHONPATH": read_only_copy(folder / "site"), "XDG_CACHE_HOME": folder / "home"}
        took = {
            "`python -c 'import numba'`": timed(code="import numba", runs=7),
            "`edge-teach --help`": timed("--help", runs=7),
            "`teach space_ga`": timed(*teach, runs=7),
            "with `--out`, which imports onnx and draws the report": timed(
                *teach, "--out", folder / "run", runs=5
            ),
            "with no Numba cache": timed(*teach, NUMBA_CACHE_DIR=folder / "empty"),
            "read-only install, first run": timed(*teach, **fixed),
            "read-only install, later runs": timed(*teach, runs=3, **fixed),
            "read-only install and home, every run": timed(
                *teach, **{**fixed, "XDG_CACHE_HOME": "/dev/null"}
            ),
        }
    header("Command", "Time", "Of `import numba`")
    for command, (spent, _) in took.items():
        row(command, seconds(spent), f"{spent / next(iter(took.values()))[0]:.1f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
