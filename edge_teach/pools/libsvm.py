"""LIBSVM text: a label, then index:value pairs."""

from __future__ import annotations

import io
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.pools.pool import Pool, Schema
from edge_teach.pools.streams import open_text

log = logging.getLogger(__name__)
_ROW = re.compile(r"\s*[^\s:;]+(\s+qid:\d+)?\s+\d+:[^\s:,;]+(\s+\d+:|\s*$|\s*#)")
_BLOCK_CHARACTERS = 1 << 22


def is_libsvm(lines: list[str]) -> bool:
    return any(_ROW.match(line) for line in lines)


def read_libsvm(path: Path, like: Schema | None) -> Pool:
    from scipy import sparse

    blocks, labels, line_number = [], [], 1
    with open_text(path) as file:
        while lines := file.readlines(_BLOCK_CHARACTERS):
            try:
                x, y = _parse(lines)
            except (ValueError, OverflowError) as error:
                bad = _first_bad_line(lines)
                raise EdgeTeachError(
                    f"{path}, line {line_number + bad}: {lines[bad].strip()[:60]!r} is not a LIBSVM row "
                    f"({error}). Write a numeric label, then index:value pairs in rising order."
                ) from None
            blocks.append(x)
            labels.append(y)
            line_number += len(lines)
    last = max(block.shape[1] for block in blocks)
    for block in blocks:
        block.resize(block.shape[0], last)
    x = sparse.vstack(blocks, format="csr")
    del blocks

    # Whether a second file happens to use feature 0 says nothing of how it counts.
    lowest = 0 if (x.indices == 0).any() else 1
    first = lowest if like is None or like.first_index is None else like.first_index
    if lowest < first:
        raise EdgeTeachError(f"{path} counts features from 0 and the pool from 1. Number both alike.")
    x.indices -= first
    x = sparse.csr_matrix((x.data, x.indices, x.indptr), shape=(x.shape[0], last - first))
    if like is not None and like.width is not None:
        if x.shape[1] > like.width:
            log.warning("%s has features past the student's %d. They are left out.", path, like.width)
        x.resize(x.shape[0], like.width)
    return Pool(x, np.concatenate(labels), str(path), Schema(x.shape[1], first_index=first))


def _parse(lines: list[str]) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO("".join(lines).encode()), dtype=np.float32, zero_based=True)


def _first_bad_line(lines: list[str]) -> int:
    """Bisect, because scikit-learn does not say where it stopped."""
    low, high = 0, len(lines)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            _parse(lines[low:middle])
            low = middle
        except (ValueError, OverflowError):
            high = middle
    return low
