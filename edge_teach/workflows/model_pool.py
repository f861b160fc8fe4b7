"""Reading a pool for a model, which may know a table's columns, markers and stand-ins for gaps."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from edge_teach.graphs.loading import ModelFile
from edge_teach.pools.gaps import filled
from edge_teach.pools.load import load_pool
from edge_teach.pools.pool import Pool


def pool_for(model: ModelFile, source: Any, label: str | int | None, **columns: Any) -> Pool:
    """``columns`` are features, drop and missing, as for ``load_pool``."""
    is_table = hasattr(source[0] if isinstance(source, tuple) else source, "columns")
    like = model.table if is_table or isinstance(source, (str, os.PathLike)) else None
    like = like and replace(like, missing=model.info.missing)
    return filled(load_pool(source, label=label, like=like, **columns), model.info.fill)
