"""An int8 copy of a dense pool, for products with a known error."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edge_teach.teaching.kernels.jit import called, kernel
from edge_teach.teaching.kernels.lanes import WIDTH, load, prefetch, splat, store

BLOCK = 4 * WIDTH


class Quantised(NamedTuple):
    values: np.ndarray  # (blocks, features, BLOCK) int8: a block's rows lie side by side
    scales: np.ndarray  # (blocks · BLOCK,) a row is its values times its scale
    errors: np.ndarray  # (blocks · BLOCK,) a product with v is off by at most this times ‖v‖


def quantise(x: np.ndarray) -> Quantised:
    blocks = -(-len(x) // BLOCK)
    values = np.zeros((blocks, x.shape[1], BLOCK), np.int8)
    small = Quantised(values, *np.zeros((2, blocks * BLOCK), np.float32))
    if blocks:
        _fill(x, x.view(np.int32), small, np.empty(x.shape[1], np.int8))
    return small


@kernel
def _fill(x: np.ndarray, bits: np.ndarray, small: Quantised, rounded: np.ndarray) -> None:
    for i in range(len(x)):
        top = np.int32(0)
        for j in range(x.shape[1]):  # magnitudes order as their bits do, and that maximum vectorises
            top = max(top, np.int32(bits[i, j] & np.int32(0x7FFFFFFF)))
        scale = max(np.int32(top).view(np.float32) / np.float32(127), np.float32(1e-30))
        inverse, lost = np.float32(1) / scale, np.float32(0)
        for j in range(x.shape[1]):
            whole = np.rint(x[i, j] * inverse)
            rounded[j] = np.int32(whole)
            lost += (x[i, j] - whole * scale) ** 2
        block = small.values[i // BLOCK]
        for j in range(x.shape[1]):
            block[j, np.uintp(i % BLOCK)] = rounded[j]
        small.scales[i] = scale
        small.errors[i] = np.sqrt(lost) * 1.01  # with room for float32 rounding


@called
def quantised_products(small: Quantised, vector: np.ndarray, out: np.ndarray) -> None:
    """Fill the first blocks · BLOCK values of out with each row's product with vector (1, features)."""
    blocks, d, _ = small.values.shape
    values = small.values
    for first in range(0, blocks * BLOCK, BLOCK):
        a = b = c = e = splat(0)
        at = first * d
        for j in range(d):
            prefetch(values, at + 4096)
            v = vector[0, j]
            a = a + load(values, at) * v
            b = b + load(values, at + WIDTH) * v
            c = c + load(values, at + 2 * WIDTH) * v
            e = e + load(values, at + 3 * WIDTH) * v
            at += BLOCK
        for k, products in enumerate((a, b, c, e)):
            store(out, first + k * WIDTH, products * load(small.scales, first + k * WIDTH))
