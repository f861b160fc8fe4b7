"""A 3 × 3 convolution in a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3) (Lavin and Gray 2016).

It rounds about ten times as much as the plain sum, so it serves only gradients, where no ReLU can flip.
"""

from __future__ import annotations

import numpy as np

from edge_teach.graphs.graph import Graph
from edge_teach.graphs.rules.windows import Windows, channels_first, channels_last, gather_runs

TILE = 4
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # and infinity; these round less than 0, ±1 and ±2
FEW_TILES = 32  # below this a row's products are too small, so each is made across the whole batch


def pays(windows: Windows, weights: np.ndarray) -> bool:
    """With fewer channels the transforms outweigh the saving, and with more the weights get too large."""
    outputs, inputs, *kernel = weights.shape
    is_plain = kernel == [3, 3] and max(*windows.stride, *windows.dilation) == 1
    fits = min(outputs, inputs) >= 128 and outputs * inputs <= 256**2
    return bool(is_plain and fits and min(windows.size) > TILE + 2 and max(windows.before) <= 2)


def convolve(graph: Graph, x: str, weights: np.ndarray, before: np.ndarray, size: np.ndarray) -> str:
    """``before`` is the padding before each axis, and ``size`` that of the result."""
    (pictures, inputs, *given), outputs, side = graph.shapes[x], len(weights), TILE + 2
    count, ones = -(-size // TILE), np.ones(2, int)
    tiles = Windows(np.array(given), count, side * ones, TILE * ones, ones, before)
    spread, filtered, collect = (
        np.kron(matrix, matrix).astype(np.float32)
        for matrix in (np.linalg.inv(_powers(side)).T, _powers(3), _powers(TILE).T)
    )
    picked = gather_runs(graph, channels_last(graph, x, 1), tiles.pixels(pictures).T)
    values = graph.reshape(graph.op("MatMul", spread, picked), (1, side**2, -1, inputs))
    factors = (filtered @ weights.reshape(outputs, inputs, -1).T.reshape(9, -1)).reshape(-1, inputs, outputs)
    if graph.shapes[values][2] < FEW_TILES:
        parts = [graph.slice(values, {1: range(n, n + 1)}) for n in range(side**2)]
        products = graph.concat([graph.op("MatMul", *pair) for pair in zip(parts, factors)], 1)
    else:
        products = graph.op("MatMul", values, factors)
    result = graph.op("MatMul", collect, graph.reshape(products, (1, side**2, -1)))

    picture, line, column = np.indices((pictures, *size))
    places = (line % TILE, column % TILE, picture, line // TILE, column // TILE)
    order = np.ravel_multi_index(places, (TILE, TILE, pictures, *count)).reshape(-1, 1)
    result = gather_runs(graph, graph.reshape(result, (1, 1, -1, outputs)), order)
    return channels_first(graph, graph.reshape(result, (pictures, *size, outputs)))


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial with this many coefficients at each point."""
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])
