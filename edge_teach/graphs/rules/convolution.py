"""Rules and norms for convolutions of any rank, and for the BatchNorm that follows them.

A convolution is a dense layer applied to patches of its input. BatchNorm only scales each channel's gradient,
so that scale is applied to the weights or their gradient, which are smaller than the pictures.
"""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules import phases, winograd
from edge_teach.graphs.rules.dense import gram, product_norms
from edge_teach.graphs.rules.patches import patch_gram, patches, weight_gradient
from edge_teach.graphs.rules.registry import (
    PASS_COST,
    Norm,
    inner,
    norms,
    rule,
    squared_norm,
    sum_over,
    unbroadcast,
)
from edge_teach.graphs.rules.windows import Windows, by_group, channels_last, convolve_back


@rule("Conv")
def conv(graph: Graph, node: Node, grad: str, i: int) -> str:
    weight = node.inputs[1]
    outputs, _, *kernel = graph.shapes[weight]
    grad, scale = _unscaled(graph, grad)
    if i == 0:
        values = graph.value(weight) * scale.reshape(-1, 1, *[1] * len(kernel))
        windows, groups = Windows.of(graph, node), node.attrs["group"]
        if groups == 1 and winograd.pays(windows, values):
            mirrored = values.swapaxes(0, 1)[..., ::-1, ::-1]
            return winograd.convolve(graph, grad, mirrored, 2 - windows.before, windows.size)
        if groups == 1 and phases.pays(windows, values):
            return phases.convolve_back(graph, windows, grad, values)
        return convolve_back(graph, windows, grad, values, groups)
    if i == 1:
        result = graph.reshape(weight_gradient(graph, node, grad), (1, outputs, -1))
    else:
        result = graph.reshape(_bias_gradient(graph, node, grad), (1, outputs, 1))
    result = result if (scale == 1).all() else graph.op("Mul", result, scale[:, None])
    return graph.reshape(result, graph.shapes[node.inputs[i]])


@norms("Conv")
def conv_norms(graph: Graph, node: Node, grad: str, i: int) -> list[Norm]:
    if i != 1:
        return []
    x, windows, groups = node.inputs[0], Windows.of(graph, node), node.attrs["group"]
    pictures, channels = graph.shapes[x][:2]
    g = channels_last(graph, grad, groups)
    found = {norm.method: norm for norm in product_norms(graph, patches(graph, node), g)}
    if "direct" in found:
        found["direct"] = found["direct"]._replace(build=lambda: _direct_norm(graph, node, grad))
    if groups == channels > 1:  # the Gram matrices of single channels would be too small to be fast
        return [found["direct"]]
    if "gram" in found and pictures == 1 and prod(windows.kernel) > 1:
        positions = int(prod(windows.count))
        area = positions if windows.keeps_size else int(prod(windows.size + np.sum(windows.margins, axis=1)))
        sums = 2 * PASS_COST * groups * int(sum(windows.kernel)) * area * positions
        found["shifted gram"] = Norm(
            "shifted gram",
            area**2 * channels + positions * graph.size(grad) + sums,
            lambda: inner(graph, patch_gram(graph, node), gram(graph, g)),
        )
    return list(found.values())


def _direct_norm(graph: Graph, node: Node, grad: str) -> str:
    grad, scale = _unscaled(graph, grad)
    gradient = weight_gradient(graph, node, grad)
    if (scale == 1).all():
        return squared_norm(graph, gradient)
    return graph.op("MatMul", _filter_products(graph, gradient), scale[:, None] ** 2)


@rule("BatchNormalization")
def batch_norm(graph: Graph, node: Node, grad: str, i: int) -> str:
    """The running statistics are constants, as they are in torch's eval mode."""
    x, scale, _, mean, variance = node.inputs
    spread = np.sqrt(graph.value(variance) + np.float32(node.attrs["epsilon"]))
    if i == 0:
        return graph.op(
            "Mul", grad, (graph.value(scale) / spread).reshape(-1, *[1] * (len(graph.shapes[x]) - 2))
        )
    layer, offset = graph.made_by(x, "Conv"), -graph.value(mean)
    layer = layer if layer and _is_direct(graph, layer, grad) else None
    sums = _bias_gradient(graph, layer, grad) if layer else _channel_sums(graph, grad)
    if i == 2:
        return graph.reshape(sums, (-1,))
    if layer:
        # Each channel's sum of x × grad is that of the weights times their gradient, which is formed anyway.
        # Then nothing reads x, and ONNX Runtime folds the BatchNorm into the convolution.
        weights, *bias = map(graph.value, layer.inputs[1:])
        products = _filter_products(graph, weight_gradient(graph, layer, grad), weights)
        offset = offset + sum(bias)
    else:
        products = _channel_sums(graph, graph.op("Mul", grad, x))
    centred = graph.op("Add", products, graph.op("Mul", sums, offset))
    return graph.reshape(graph.op("Div", centred, spread), (-1,))


def _is_direct(graph: Graph, layer: Node, grad: str) -> bool:
    found = conv_norms(graph, layer, grad, 1)
    return not found or min(found, key=lambda norm: norm.cost).method == "direct"


def _bias_gradient(graph: Graph, layer: Node, grad: str) -> str:
    """(1, outputs), summed in the layout that the layer's weights need anyway."""
    groups = layer.attrs["group"]
    if groups == graph.shapes[grad][1] or (groups == 1 and not _is_direct(graph, layer, grad)):
        return _summed(graph, channels_last(graph, grad, 1), 2)
    return _summed(graph, by_group(graph, grad, groups), 3)


def _filter_products(graph: Graph, gradient: str, weights: np.ndarray | None = None) -> str:
    """(1, outputs): each filter's gradient times its weights, or times itself."""
    moved = graph.made_by(gradient, "Transpose")
    raw, perm = (
        (moved.inputs[0], moved.attrs["perm"]) if moved else (gradient, range(len(graph.shapes[gradient])))
    )
    if weights is not None:
        weights = weights.reshape(graph.shapes[gradient]).transpose(np.argsort(perm))
    outputs, is_last = graph.shapes[gradient][1], perm[1] > 1  # depthwise gradients have their channels last
    shape = (1, -1, outputs) if is_last else (1, outputs, -1)
    raw = graph.reshape(raw, shape)
    return _summed(
        graph, graph.op("Mul", raw, raw if weights is None else weights.reshape(shape)), 2 - is_last
    )


def _summed(graph: Graph, x: str, axis: int) -> str:
    return graph.reshape(sum_over(graph, x, [axis]), (1, -1))


def _channel_sums(graph: Graph, x: str) -> str:
    """(1, channels)"""
    _, channels, *size = graph.shapes[x]
    return graph.reshape(unbroadcast(graph, x, (channels, *[1] * len(size))), (1, -1))


def _unscaled(graph: Graph, grad: str) -> tuple[str, np.ndarray]:
    """Split off a constant factor for each channel, if that is what the gradient was last multiplied by."""
    node, (_, channels, *size) = graph.made_by(grad, "Mul"), graph.shapes[grad]
    if node and node.inputs[1] in graph.constants:
        h, scale = node.inputs
        if graph.shapes[h] == graph.shapes[grad] and graph.shapes[scale] == (channels, *[1] * len(size)):
            return h, graph.value(scale).ravel()
    return grad, np.ones(channels, np.float32)
