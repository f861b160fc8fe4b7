"""The input gradient of a strided convolution, as one small convolution for each phase of the stride.

ConvTranspose would write every tap's product out, and then add them up one number at a time.
"""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph
from edge_teach.graphs.rules.windows import Windows, channels_first


def pays(windows: Windows, weights: np.ndarray) -> bool:
    """Interleaving is slow with few channels, and with many the products outweigh the adding."""
    is_plain = 1 < prod(windows.stride) <= 4 and max(windows.dilation) == 1
    return bool(is_plain and 16 <= weights.shape[1] <= 64)


def convolve_back(graph: Graph, windows: Windows, grad: str, weights: np.ndarray) -> str:
    (pictures, *_), channels, rank = graph.shapes[grad], weights.shape[1], len(windows.size)
    size = -(-windows.size // windows.stride)

    def phase(place: tuple[int, ...]) -> str:
        skipped, first = np.divmod(place + windows.before, windows.stride)
        strides = (slice(start, None, step) for start, step in zip(first, windows.stride))
        taps = weights[(slice(None), slice(None), *strides)]
        before, after = taps.shape[2:] - skipped - 1, size + skipped - windows.count
        starts, stops = np.maximum(-before, 0), windows.count + np.minimum(after, 0)
        if not taps.size or (starts >= stops).any():
            return graph.zeros((pictures, *size.tolist(), channels))
        result = graph.op(
            "Conv",
            graph.slice(grad, dict(enumerate(map(range, starts, stops), start=2))),
            np.flip(taps.swapaxes(0, 1), tuple(range(2, 2 + rank))),
            pads=np.maximum([before, after], 0).ravel().tolist(),
        )
        return graph.transpose(result, [0, *range(2, 2 + rank), 1])

    def interleaved(place: tuple[int, ...]) -> str:
        if len(place) == rank:
            return phase(place)
        return graph.concat(
            [interleaved((*place, n)) for n in range(windows.stride[len(place)])], len(place) + 2
        )

    whole = graph.reshape(interleaved(()), (pictures, *size * windows.stride, channels))
    return channels_first(graph, graph.slice(whole, dict(enumerate(map(range, windows.size), start=1))))
