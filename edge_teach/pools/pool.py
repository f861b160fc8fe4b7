"""The labelled examples on offer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Pool:
    """Rows as their source holds them: nothing is scaled, flattened or made dense."""

    x: Any  # an array (rows, ...) or a SciPy CSR matrix (rows, features)
    y: np.ndarray | None = None  # (rows,) numbers or strings
    name: str = "the pool"  # what messages call it
    columns: tuple[str, ...] | None = None  # a table's feature names
    label: str | None = None  # a table's label column
    test: Pool | None = None  # a test split that came in the same source

    def __len__(self) -> int:
        return int(self.x.shape[0])
