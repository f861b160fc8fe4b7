"""Rules for pooling."""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.elementwise import STEEP
from edge_teach.graphs.rules.registry import rule
from edge_teach.graphs.rules.shapes import put_back
from edge_teach.graphs.rules.windows import (
    SHORT_RUN,
    Windows,
    channels_first,
    channels_last,
    convolve_back,
    gather_runs,
)

FEW_TAPS = 16  # the winners of larger windows are found by MaxPool itself


@rule("MaxPool")
def max_pool(graph: Graph, node: Node, grad: str, i: int) -> str:
    """Each window's gradient goes to its first largest element."""
    windows = Windows.of(graph, node)
    if prod(windows.kernel) <= FEW_TAPS and graph.shapes[grad][1] > SHORT_RUN:
        return _by_comparing(graph, node, windows, grad)
    return _by_indices(graph, node, windows, grad)


def _by_comparing(graph: Graph, node: Node, windows: Windows, grad: str) -> str:
    """These passes are vectorised, which the search for indices in ONNX Runtime's MaxPool is not."""
    x = node.inputs[0]
    pictures, channels, *size = graph.shapes[x]
    pixels = windows.pixels(pictures).T
    # Taps in the padding go last and repeat the window's first pixel, so they never win.
    order = np.argsort(pixels < 0, axis=0, kind="stable")
    pixels = np.take_along_axis(pixels, order, axis=0)
    taps = gather_runs(graph, channels_last(graph, x, 1), np.where(pixels < 0, pixels[0], pixels))
    top, grad = (graph.reshape(channels_last(graph, t, 1), (1, 1, 1, -1)) for t in (node.output, grad))
    hits = graph.op("HardSigmoid", graph.op("Sub", taps, top), alpha=STEEP, beta=1.0)
    unless_earlier = np.eye(len(pixels)) - np.tri(len(pixels), k=-1)
    shares = graph.op("Mul", graph.op("Relu", graph.op("MatMul", unless_earlier, hits)), grad)
    total = put_back(
        graph, graph.reshape(shares, (1, -1, channels)), 1, pixels.ravel(), graph.size(x) // channels
    )
    return channels_first(graph, graph.reshape(total, (pictures, *size, channels)))


def _by_indices(graph: Graph, node: Node, windows: Windows, grad: str) -> str:
    """Opset 13 scatters without adding. So overlapping windows write to sheets that are then summed."""
    x = node.inputs[0]
    _, winners = graph.multi("MaxPool", 2, x, **node.attrs)
    apart = np.minimum(-(-windows.extent // windows.stride), windows.count)
    if prod(apart) > 1:
        sheet = np.ravel_multi_index(tuple(np.indices(windows.count.tolist())), apart, mode="wrap")
        winners = graph.op("Add", winners, sheet.astype(np.int64) * graph.size(x))
    blank = graph.zeros((1, int(prod(apart)) * graph.size(x)))
    flat = (graph.reshape(tensor, (1, -1)) for tensor in (winners, grad))
    sheets = graph.reshape(graph.op("ScatterElements", blank, *flat, axis=1), (1, prod(apart), -1))
    return graph.reshape(
        graph.reduce("ReduceSum", sheets, [1]) if prod(apart) > 1 else sheets, graph.shapes[x]
    )


@rule("AveragePool")
def average_pool(graph: Graph, node: Node, grad: str, i: int) -> str:
    windows, channels = Windows.of(graph, node), graph.shapes[grad][1]
    counted = (windows.pixels() >= 0) | bool(node.attrs["count_include_pad"])
    shares = graph.op("Div", grad, counted.sum(axis=1).reshape(windows.count).astype(np.float32))
    return convolve_back(graph, windows, shares, np.ones((channels, 1, *windows.kernel)), channels)
