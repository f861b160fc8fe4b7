"""A convolution's patches, and the two products that are taken of them. Copying is what costs here."""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.dense import gram
from edge_teach.graphs.rules.windows import Windows, by_group, channels_last, gather_runs

FEW_CHANNELS = 4  # up to here, a Conv with one-hot weights makes patches faster than a Gather of tiny pixels


def patches(graph: Graph, node: Node) -> str:
    """(1, groups, positions, taps × channels in a group)"""
    x, windows, groups = node.inputs[0], Windows.of(graph, node), node.attrs["group"]
    channels, taps = graph.shapes[x][1], prod(windows.kernel)
    if groups == 1 and channels <= FEW_CHANNELS and 1 < taps * channels <= 160:
        one_hot = np.eye(taps * channels).reshape(-1, taps, channels).swapaxes(1, 2)
        copied = graph.op("Conv", x, one_hot.reshape(-1, channels, *windows.kernel), **node.attrs)
        return channels_last(graph, copied, 1)
    return gather_runs(graph, channels_last(graph, x, groups), _pixels(graph, x, windows))


def weight_gradient(graph: Graph, node: Node, grad: str) -> str:
    """(1, outputs, inputs in a group, taps)"""
    x, windows, groups = node.inputs[0], Windows.of(graph, node), node.attrs["group"]
    (pictures, channels, *size), (outputs, inputs, *_) = graph.shapes[x], graph.shapes[node.inputs[1]]
    can_share = len(size) > 1 and pictures == windows.stride[0] == 1 < windows.kernel[0]
    lines, pixels = _shared_shifts(windows) if can_share else (None, _pixels(graph, x, windows))

    if groups == channels == outputs > 1:  # one product for each channel would be too small to be fast
        g = graph.reshape(channels_last(graph, grad, 1), (1, 1, pictures * windows.count[0], -1))
        a = graph.reshape(gather_runs(graph, channels_last(graph, x, 1), pixels.T), (1, pixels.shape[1], -1))
        sums = []
        for shifted in [g] if lines is None else [gather_runs(graph, g, line[None]) for line in lines]:
            products = graph.op("Mul", a, graph.reshape(shifted, (1, 1, -1)))
            sums.append(
                graph.reduce("ReduceSum", graph.reshape(products, (1, -1, len(pixels), channels)), [2])
            )
        return graph.transpose(graph.op("Concat", *sums, axis=1), [0, 3, 2, 1])
    if lines is not None and channels > FEW_CHANNELS:
        shifted = gather_runs(graph, graph.reshape(grad, (*graph.shapes[grad][:3], -1)), lines)
        g = graph.reshape(shifted, (1, groups, -1, len(pixels)))
        a = gather_runs(graph, channels_last(graph, x, groups), pixels)
    else:
        g, a = by_group(graph, grad, groups), patches(graph, node)
    return graph.swap(graph.reshape(graph.op("MatMul", g, a), (1, outputs, -1, inputs)))


def _shared_shifts(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Shift the gradient along the first axis and the input along the others: 3 + 3 copies, not 3 × 3.

    Returns the gradient's line that meets each line of the input at each tap, and the pixels within lines.
    """
    height = windows.size[0]
    lines = (
        np.arange(height) + windows.before[0] - windows.dilation[0] * np.arange(windows.kernel[0])[:, None]
    )
    within_lines = replace(
        windows,
        count=np.r_[height, windows.count[1:]],
        kernel=np.r_[1, windows.kernel[1:]],
        before=np.r_[0, windows.before[1:]],
    )
    return np.where((lines >= 0) & (lines < windows.count[0]), lines, -1), within_lines.pixels()


def patch_gram(graph: Graph, node: Node) -> str:
    """The Gram matrix of the patches: that of the pixels, summed over one diagonal shift for each tap."""
    windows, groups = Windows.of(graph, node), node.attrs["group"]
    margins = zip(windows.before.tolist(), np.maximum(windows.after, 0).tolist())
    padded = graph.pad(node.inputs[0], dict(enumerate(margins, start=2)))
    size = graph.shapes[padded][2:]
    total = graph.reshape(gram(graph, graph.swap(by_group(graph, padded, groups))), (1, groups, *size, *size))
    for axis in range(len(size)):
        stride, count = int(windows.stride[axis]), int(windows.count[axis])
        starts = range(0, windows.extent[axis], windows.dilation[axis])
        cuts = [range(start, start + (count - 1) * stride + 1, stride) for start in starts]
        total = graph.add([graph.slice(total, {2 + axis: cut, 2 + len(size) + axis: cut}) for cut in cuts])
    return total


def _pixels(graph: Graph, x: str, windows: Windows) -> np.ndarray:
    """``Windows.pixels``, counted through all the pictures of a row."""
    pixels, area = windows.pixels(), prod(windows.size)
    return np.concatenate([np.where(pixels < 0, -1, pixels + n * area) for n in range(graph.shapes[x][0])])
