"""A run's folder. Whatever a new run would replace moves to earlier/N first."""

from __future__ import annotations

import functools
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Callable, TypeVar, cast

from edge_teach.errors import EdgeTeachError
from edge_teach.files import PathLike, write_whole

RECORD = "run.json"
_Workflow = TypeVar("_Workflow", bound=Callable[..., Any])


def check_folder(out: PathLike) -> None:
    """Refuse a folder that cannot be written, before any work is done."""
    path = Path(out).absolute()
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise EdgeTeachError(f"{nearest} is not a folder that can be written. Choose another --out.")


def holds_out(workflow: _Workflow) -> _Workflow:
    """For a public function that writes a run to the folder in its keyword ``out``."""

    @functools.wraps(workflow)
    def run(*given: Any, **options: Any) -> Any:
        if options.get("out") is not None:
            check_folder(options["out"])
        return workflow(*given, **options)

    return cast(_Workflow, run)


def write_run(out: PathLike, files: dict[str, bytes], record: dict[str, Any]) -> Path | None:
    """Write the files and run.json. Return the folder that now holds the earlier result, if there was one.

    Everything is on the disk before anything is replaced. run.json leaves first and arrives last, so a
    folder that has one is whole.
    """
    out = Path(out)
    files = {
        **files,
        RECORD: json.dumps({**record, "files": list(files)}, indent=2, allow_nan=False).encode(),
    }
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as staging:
        for name, content in files.items():
            write_whole(Path(staging, name), content)
        names = {*files, *_listed(out)}
        old = sorted((p for p in out.iterdir() if p.name in names), key=lambda path: path.name != RECORD)
        earlier = _keep(old, Path(staging, "earlier"), out / "earlier") if old else None
        for path in old:
            path.unlink()
        for name in files:
            Path(staging, name).replace(out / name)
    return earlier


def _listed(out: Path) -> list[str]:
    try:
        return [str(name) for name in json.loads((out / RECORD).read_bytes())["files"]]
    except (OSError, ValueError, LookupError, TypeError):  # no record, or somebody else's
        return []


def _keep(paths: list[Path], staging: Path, home: Path) -> Path:
    staging.mkdir()
    for path in paths:
        write_whole(staging / path.name, path.read_bytes())
        shutil.copystat(path, staging / path.name)
    home.mkdir(exist_ok=True)
    return staging.rename(next(home / str(n) for n in itertools.count(1) if not (home / str(n)).exists()))
