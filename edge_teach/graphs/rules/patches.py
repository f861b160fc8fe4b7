"""A convolution's patches, and the two products that are taken of them. Copying is what costs here."""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.dense import gram
from edge_teach.graphs.rules.registry import sum_over
from edge_teach.graphs.rules.shifts import shifted_gradient, shifted_gram, shifted_pairs
from edge_teach.graphs.rules.windows import SHORT_RUN, Windows, by_group, channels_last, gather_runs

CACHED = 2**16  # floats that one row may pass from node to node without leaving the cache


def patches(graph: Graph, node: Node) -> str:
    """(1, groups, positions, taps × channels in a group)"""
    x, windows, groups = node.inputs[0], Windows.of(graph, node), node.attrs["group"]
    (pictures, channels, *size), taps = graph.shapes[x], prod(windows.kernel)
    sizes = windows.size[-1], windows.kernel[-1], windows.stride[-1], windows.before[-1]
    run = int(np.gcd.reduce(sizes)) if windows.dilation[-1] == 1 else 1  # pixels that always stay together
    if groups == 1 and channels * run <= SHORT_RUN and taps > 1:
        if len(size) == 2 and pictures == 1:
            return _patches_by_lines(graph, x, windows)
        if taps * channels <= 160:
            one_hot = np.eye(taps * channels).reshape(-1, taps, channels).swapaxes(1, 2)
            copied = graph.op("Conv", x, one_hot.reshape(-1, channels, *windows.kernel), **node.attrs)
            return channels_last(graph, copied, 1)
    runs = graph.reshape(channels_last(graph, x, groups), (1, groups, -1, run * channels // groups))
    return gather_runs(graph, runs, windows.pixels(pictures)[:, ::run] // run)


def _patches_by_lines(graph: Graph, x: str, windows: Windows) -> str:
    """For few channels: pick whole columns, and then whole lines."""
    _, channels, height, width = graph.shapes[x]
    lines, columns = (windows.along(axis).pixels().T for axis in (0, 1))
    picked = gather_runs(graph, graph.swap(graph.reshape(x, (1, 1, -1, width))), columns.reshape(-1, 1))
    picked = graph.reshape(graph.swap(picked), (1, 1, -1, columns.shape[1]))
    # Runs now count through channels, lines and taps in a line. They are wanted by tap, channel and line.
    starts = np.arange(channels)[:, None] * height + lines[:, None, None]
    picks = starts * len(columns) + np.arange(len(columns))[:, None, None]
    picks = np.where(lines[:, None, None] < 0, -1, picks).reshape(-1, lines.shape[1])
    return graph.swap(gather_runs(graph, picked, picks))


def weight_gradient(graph: Graph, node: Node, grad: str) -> str:
    """(1, outputs, inputs in a group, *taps), as a transpose of whichever order was cheapest to make."""
    windows, groups = Windows.of(graph, node), node.attrs["group"]
    pictures, channels, *size = graph.shapes[node.inputs[0]]
    outputs, inputs = graph.shapes[node.inputs[1]][:2]
    if groups == channels == outputs > 1:
        return _depthwise_gradient(graph, node.inputs[0], windows, grad)
    if pictures == max(windows.stride) == 1 < min(len(size), windows.kernel[0]):
        return shifted_gradient(graph, node, grad)
    product = graph.op("MatMul", by_group(graph, grad, groups), patches(graph, node))
    return graph.swap(graph.reshape(product, (1, outputs, -1, inputs)))


def _depthwise_gradient(graph: Graph, x: str, windows: Windows, grad: str) -> str:
    """One matrix product for each channel would be too small to be fast, so each tap multiplies and sums."""
    pictures, channels, *size = graph.shapes[x]
    x, grad = channels_last(graph, x, 1), channels_last(graph, grad, 1)
    if max(windows.stride) == 1 and graph.size(grad) > CACHED // 8:
        pairs = shifted_pairs(graph, windows, x, grad)
        # Summing is slow across few channels, so a line's pixels stay apart until the end.
        line = int(windows.count[-1]) if len(size) > 1 else 1
        products = [graph.reshape(graph.op("Mul", *pair), (1, -1, line, channels)) for pair in pairs]
        sums = [graph.concat([sum_over(graph, product, [1]) for product in products], 1)]
    else:
        pixels, step = windows.pixels(pictures).T, max(CACHED // graph.size(grad), 1)
        taps = (gather_runs(graph, x, pixels[start : start + step]) for start in range(0, len(pixels), step))
        products = [graph.op("Mul", a, graph.reshape(grad, (1, 1, 1, -1))) for a in taps]
        sums = [graph.reshape(product, (1, -1, pixels.shape[1], channels)) for product in products]
    total = graph.concat([sum_over(graph, part, [2]) for part in sums], 1)
    return graph.transpose(total, [0, 3, 2, 1])


def patch_gram(graph: Graph, node: Node) -> str:
    """The Gram matrix of the patches: that of the pixels, summed over one diagonal shift for each tap."""
    x, windows, groups = node.inputs[0], Windows.of(graph, node), node.attrs["group"]
    if windows.keeps_size:
        return shifted_gram(graph, windows, gram(graph, channels_last(graph, x, groups)))
    padded = graph.pad(x, dict(enumerate(windows.margins, start=2)))
    size = graph.shapes[padded][2:]
    total = graph.reshape(gram(graph, graph.swap(by_group(graph, padded, groups))), (1, groups, *size, *size))
    for axis in range(len(size)):
        total = graph.add(
            graph.slice(total, {2 + axis: cut, 2 + len(size) + axis: cut}) for cut in windows.cuts(axis)
        )
    return total
