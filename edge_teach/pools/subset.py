"""Some of a pool's rows, as a pool."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.mapped import mapped, release
from edge_teach.pools.pictures import Pictures
from edge_teach.pools.pool import Pool


@dataclass(frozen=True, eq=False)
class Picked:
    """Stands in for rows of a mapped array, which stay on the disk until they are asked for."""

    source: Any
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.source.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, which: Any) -> np.ndarray:
        values = np.asarray(self.source[self.rows[which]])
        release(self.source)
        return values


def subset(pool: Pool, rows: np.ndarray) -> Pool:
    x = pool.x
    if isinstance(x, Pictures):
        x = replace(x, files=[x.files[row] for row in rows])
    else:
        x = Picked(x, rows) if isinstance(x, (np.memmap, Picked)) else x[rows]
    return replace(pool, x=x, y=None if pool.y is None else pool.y[rows], test=None)


def read_rows(source: Any, pool: Pool) -> np.ndarray:
    """Row numbers from an array or a .npy file, such as the one that ``select`` writes."""
    rows = np.array(mapped(Path(source)) if isinstance(source, (str, os.PathLike)) else source)
    if (
        rows.ndim != 1
        or rows.dtype.kind not in "iu"
        or not len(rows)
        or rows.min() < 0
        or rows.max() >= len(pool)
    ):
        raise EdgeTeachError(
            f"--rows must list whole numbers from 0 to {len(pool) - 1}, the rows of {pool.name}. "
            "Give the rows.npy that `edge-teach select` wrote for this pool."
        )
    return rows.astype(np.int64)
