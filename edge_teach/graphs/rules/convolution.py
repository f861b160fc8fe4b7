"""Rules and norms for convolutions of any rank, and for the BatchNorm that follows them.

A convolution is a dense layer applied to patches of its input. BatchNorm only scales each channel's gradient,
so that scale is applied to the weights or their gradient, which are smaller than the pictures.
"""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.dense import gram, product_norms
from edge_teach.graphs.rules.patches import patch_gram, patches, weight_gradient
from edge_teach.graphs.rules.registry import PASS_COST, Norm, inner, norms, rule, squared_norm, unbroadcast
from edge_teach.graphs.rules.windows import Windows, by_group, convolve_back


@rule("Conv")
def conv(graph: Graph, node: Node, grad: str, i: int) -> str:
    weight = node.inputs[1]
    outputs, _, *kernel = graph.shapes[weight]
    grad, scale = _unscaled(graph, grad)
    if i == 0:
        values = graph.value(weight) * scale.reshape(-1, 1, *[1] * len(kernel))
        return convolve_back(graph, Windows.of(graph, node), grad, values, node.attrs["group"])
    if i == 1:
        return graph.reshape(_scaled(graph, weight_gradient(graph, node, grad), scale), graph.shapes[weight])
    return graph.reshape(_scaled(graph, _channel_sums(graph, grad), scale), (outputs,))


@norms("Conv")
def conv_norms(graph: Graph, node: Node, grad: str, i: int) -> list[Norm]:
    if i != 1:
        return []
    x, windows, groups = node.inputs[0], Windows.of(graph, node), node.attrs["group"]
    pictures, channels = graph.shapes[x][:2]
    g = graph.swap(by_group(graph, grad, groups))
    found = {norm.method: norm for norm in product_norms(graph, patches(graph, node), g)}
    if "direct" in found:
        found["direct"] = found["direct"]._replace(
            build=lambda: squared_norm(graph, conv(graph, node, grad, 1))
        )
    if groups == channels > 1:  # the Gram matrices of single channels would be too small to be fast
        return [found["direct"]]
    if "gram" in found and pictures == 1 and prod(windows.kernel) > 1:
        padded, positions = (
            prod(windows.size + windows.before + np.maximum(windows.after, 0)),
            prod(windows.count),
        )
        sums = 2 * PASS_COST * groups * sum(windows.kernel) * padded * positions
        found["shifted gram"] = Norm(
            "shifted gram",
            padded**2 * channels + positions * graph.size(grad) + sums,
            lambda: inner(graph, patch_gram(graph, node), gram(graph, g)),
        )
    return list(found.values())


@rule("BatchNormalization")
def batch_norm(graph: Graph, node: Node, grad: str, i: int) -> str:
    """The running statistics are constants, as they are in torch's eval mode."""
    x, scale, _, mean, variance = node.inputs
    spread = np.sqrt(graph.value(variance) + np.float32(node.attrs["epsilon"]))
    if i == 0:
        return graph.op(
            "Mul", grad, (graph.value(scale) / spread).reshape(-1, *[1] * (len(graph.shapes[x]) - 2))
        )
    result = _channel_sums(graph, grad)
    if i == 1:
        centred = graph.op("Sub", _channel_products(graph, x, grad), graph.op("Mul", result, mean))
        result = graph.op("Div", centred, spread)
    return graph.reshape(result, (-1,))


def _channel_products(graph: Graph, x: str, grad: str) -> str:
    """Each channel's sum of x × grad.

    If x comes from a convolution whose weight gradient is formed anyway, this is that gradient times the
    weights. Then nothing reads x, and ONNX Runtime folds the BatchNorm into the convolution.
    """
    node = graph.made_by(x, "Conv")
    if not node or min(conv_norms(graph, node, grad, 1), key=lambda norm: norm.cost).method != "direct":
        return _channel_sums(graph, graph.op("Mul", grad, x))
    gradient = weight_gradient(graph, node, grad)
    weights = graph.value(node.inputs[1]).reshape(graph.shapes[gradient])
    terms, axes = _times(graph, gradient, weights), [2, 3]
    moved = graph.made_by(terms, "Transpose")
    if moved:  # summing first leaves nothing to transpose
        terms, axes = moved.inputs[0], moved.attrs["perm"][2:]
    products = graph.reshape(graph.reduce("ReduceSum", terms, axes), (1, -1))
    if len(node.inputs) == 2:
        return products
    return graph.op("Add", products, graph.op("Mul", _channel_sums(graph, grad), node.inputs[2]))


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


def _scaled(graph: Graph, x: str, scale: np.ndarray) -> str:
    """Multiply along the second axis."""
    if (scale == 1).all():
        return x
    return _times(
        graph, x, np.broadcast_to(scale.reshape(1, -1, *[1] * (len(graph.shapes[x]) - 2)), graph.shapes[x])
    )


def _times(graph: Graph, x: str, factors: np.ndarray) -> str:
    """Multiply by an array of the same shape. If x is a transpose, move the constant and leave x in place."""
    node = graph.made_by(x, "Transpose")
    if not node:
        return graph.op("Mul", x, factors)
    moved = factors.transpose(np.argsort(node.attrs["perm"]))
    return graph.transpose(graph.op("Mul", node.inputs[0], moved), node.attrs["perm"])
