"""The rule and norms for convolutions of any rank. Each is a dense layer applied to patches of its input."""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.dense import gram, product_norms
from edge_teach.graphs.rules.registry import PASS_COST, Norm, inner, norms, rule, squared_norm, unbroadcast
from edge_teach.graphs.rules.windows import Windows, convolve_back


@rule("Conv")
def conv(graph: Graph, node: Node, grad: str, i: int) -> str:
    weight, windows, groups = node.inputs[1], Windows.of(graph, node), node.attrs["group"]
    outputs, inputs, *kernel = graph.shapes[weight]
    if i == 0:
        return convolve_back(graph, windows, grad, weight, groups)
    if i == 2:
        return graph.reshape(unbroadcast(graph, grad, (outputs,) + (1,) * len(kernel)), (outputs,))
    by_tap = graph.op("MatMul", _by_group(graph, grad, groups), _patches(graph, node, groups))
    return graph.reshape(graph.swap(graph.reshape(by_tap, (outputs, -1, inputs))), graph.shapes[weight])


@norms("Conv")
def conv_norms(graph: Graph, node: Node, grad: str, i: int) -> list[Norm]:
    if i != 1:
        return []
    x, windows, groups = node.inputs[0], Windows.of(graph, node), node.attrs["group"]
    pictures, channels = graph.shapes[x][:2]
    g = graph.swap(_by_group(graph, grad, groups))
    if groups == channels == graph.shapes[grad][1] > 1:
        return [Norm("depthwise", 0, lambda: _depthwise(graph, node, grad))]
    patches = _patches(graph, node, groups)
    copying = PASS_COST * graph.size(patches)
    found = [norm._replace(cost=norm.cost + copying) for norm in product_norms(graph, patches, g)]
    if pictures == 1 and prod(windows.kernel) > 1:
        padded, positions = prod(windows.size + windows.before + np.maximum(windows.after, 0)), prod(windows.count)
        sums = 2 * PASS_COST * groups * sum(windows.kernel) * padded * positions
        cost = padded**2 * channels + positions * graph.size(grad) + sums
        found.append(
            Norm("shifted gram", cost, lambda: inner(graph, _patch_gram(graph, x, windows, groups), gram(graph, g)))
        )
    return found


def _by_group(graph: Graph, x: str, groups: int) -> str:
    """(1, groups, channels in a group, positions)"""
    pictures, channels = graph.shapes[x][:2]
    first = graph.transpose(graph.reshape(x, (pictures, channels, -1)), [1, 0, 2])
    return graph.reshape(first, (1, groups, channels // groups, -1))


def _taps(graph: Graph, node: Node, groups: int, by_tap: bool = False) -> str:
    """(1, groups, positions, taps, channels in a group), or with taps before positions.

    With the channels last, one Gather copies whole pixels, whatever the stride, dilation or padding.
    """
    x, pixels = node.inputs[0], Windows.of(graph, node).pixels()
    pictures, _, *size = graph.shapes[x]
    pixels = np.concatenate([np.where(pixels < 0, -1, pixels + n * prod(size)) for n in range(pictures)])
    last = graph.swap(_by_group(graph, x, groups))
    if np.array_equal(pixels, np.arange(pictures * prod(size))[:, None]):
        return last
    if pixels.min() < 0:
        last = graph.pad(last, {2: (0, 1)})
    return graph.op("Gather", last, (pixels.T if by_tap else pixels) % graph.shapes[last][2], axis=2)


def _patches(graph: Graph, node: Node, groups: int) -> str:
    """(1, groups, positions, taps × channels in a group)"""
    taps = _taps(graph, node, groups)
    return graph.reshape(taps, (*graph.shapes[taps][:3], -1))


def _depthwise(graph: Graph, node: Node, grad: str) -> str:
    """A product for each channel would be too small to be fast, so multiply all channels at once and sum."""
    g = graph.swap(_by_group(graph, grad, 1))
    taps = graph.reshape(_taps(graph, node, 1, by_tap=True), (1, -1, *graph.shapes[g][2:]))
    return squared_norm(graph, graph.reduce("ReduceSum", graph.op("Mul", taps, g), [2]))


def _patch_gram(graph: Graph, x: str, windows: Windows, groups: int) -> str:
    """The Gram matrix of the patches: that of the pixels, summed over one diagonal shift for each tap."""
    rank = len(windows.size)
    margins = zip(windows.before.tolist(), np.maximum(windows.after, 0).tolist())
    padded = graph.pad(x, dict(enumerate(margins, start=2)))
    size = graph.shapes[padded][2:]
    total = graph.reshape(gram(graph, graph.swap(_by_group(graph, padded, groups))), (1, groups, *size, *size))
    for axis in range(rank):
        stride, count = int(windows.stride[axis]), int(windows.count[axis])
        starts = range(0, windows.extent[axis], windows.dilation[axis])
        cuts = [range(start, start + (count - 1) * stride + 1, stride) for start in starts]
        total = graph.add([graph.slice(total, {2 + axis: cut, 2 + rank + axis: cut}) for cut in cuts])
    return total
