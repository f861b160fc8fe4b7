"""lesson.npz: a lesson with its examples, and what is needed to make a model of its result."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.pool import is_sparse
from edge_teach.pools.scaling import Scaling
from edge_teach.teaching.lesson import Lesson
from edge_teach.teaching.losses import LOSSES

FORMAT_VERSION = 1
_ARRAYS = ("y", "picks", "steps", "start")
_FROM_RECORD = ("loss", "lr", "classes", "schema", "head")
_SCALARS = ("intercept", "label_centre", "label_scale")


def lesson_bytes(lesson: Lesson, scaling: Scaling, record: dict[str, Any]) -> bytes:
    about = {name: record[name] for name in _FROM_RECORD}
    about.update({name: getattr(scaling, name) for name in _SCALARS}, format_version=FORMAT_VERSION)
    x = lesson.x
    arrays = {"data": x.data, "indices": x.indices, "indptr": x.indptr} if is_sparse(x) else {"x": x}
    arrays.update(
        {name: getattr(lesson, name) for name in _ARRAYS}, centre=scaling.centre, scale=scaling.scale
    )
    np.savez_compressed(content := io.BytesIO(), about=json.dumps(about), **arrays)
    return content.getvalue()


def read_lesson(path: Path) -> tuple[Lesson, Scaling, dict[str, Any]]:
    """Also the fields of the run's record that the lesson keeps."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            about = json.loads(file["about"].item())
            if about["format_version"] > FORMAT_VERSION:
                raise EdgeTeachError(f"{path} was written by a newer edge-teach. Upgrade to replay it.")
            y, picks, steps, start = (file[name] for name in _ARRAYS)
            x = file["x"] if "x" in file else _sparse(file, (len(y), start.shape[1]))
            scaling = Scaling(file["centre"], file["scale"], *(about[name] for name in _SCALARS))
        if x.shape != (len(y), start.shape[1]) or picks.shape != steps.shape or about["loss"] not in LOSSES:
            raise ValueError("its parts do not match")
        y[picks]  # an IndexError if a pick has no example
        return Lesson(x, y, picks, steps, start, about["loss"], float(about["lr"])), scaling, about
    except EdgeTeachError:
        raise
    except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise EdgeTeachError(
            f"{path} is not a whole lesson ({error}). Give the lesson.npz that --save-lesson writes."
        ) from None


def _sparse(file: Any, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_matrix

    x = csr_matrix((file["data"], file["indices"], file["indptr"]), shape)
    x.check_format(full_check=True)
    return x
