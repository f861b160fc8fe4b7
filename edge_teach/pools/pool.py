"""The labelled examples on offer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Schema:
    """How a file became features. A second file is read with the first one's schema, so they line up."""

    width: int | None = None  # features in a row
    columns: list[str] | None = None  # a table's feature columns, in order
    categories: dict[str, list[str]] | None = None  # its text columns: each value is one 0/1 feature
    label: str | None = None  # its label column
    first_index: int | None = None  # the number that a LIBSVM file gives its first feature: 0 or 1


@dataclass(frozen=True, eq=False)
class Pool:
    """Rows as their source holds them: nothing is scaled, flattened or made dense."""

    x: Any  # an array (rows, ...), a SciPy CSR matrix (rows, features) or Pictures
    y: np.ndarray | None = None  # (rows,) numbers or strings
    name: str = "the pool"  # what messages call it
    schema: Schema = field(default_factory=Schema)
    test: Pool | None = None  # a test split that came in the same source

    def __len__(self) -> int:
        return int(self.x.shape[0])

    @property
    def width(self) -> int:
        """Features in a row, once it is flattened."""
        return int(np.prod(self.x.shape[1:]))


def is_sparse(x: Any) -> bool:
    return hasattr(x, "tocsr")
