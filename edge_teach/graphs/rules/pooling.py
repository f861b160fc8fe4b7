"""Rules for pooling."""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.registry import rule
from edge_teach.graphs.rules.windows import Windows, convolve_back


@rule("MaxPool")
def max_pool(graph: Graph, node: Node, grad: str, i: int) -> str:
    """Each window's gradient goes to its first largest element.

    Opset 13 scatters without adding. So overlapping windows write to different sheets, which are summed.
    """
    x, windows = node.inputs[0], Windows.of(graph, node)
    _, winners = graph.multi("MaxPool", 2, x, **node.attrs)
    apart = np.minimum(-(-windows.extent // windows.stride), windows.count)
    if prod(apart) > 1:
        sheet = np.ravel_multi_index(tuple(np.indices(windows.count.tolist())), apart, mode="wrap")
        winners = graph.op("Add", winners, sheet.astype(np.int64) * graph.size(x))
    blank = np.broadcast_to(np.float32(0), (1, prod(apart) * graph.size(x)))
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
