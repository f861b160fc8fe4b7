"""Lowerings of the ai.onnx.ml operators that scikit-learn's linear models and perceptrons use."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.graphs.graph import Graph
from edge_teach.graphs.lowering.registry import Source, lowers


@lowers("LinearClassifier")
def linear_classifier(graph: Graph, node: Source) -> Sequence[str]:
    _note_classes(node)
    scores = _linear(graph, node)
    transform = node.attrs.get("post_transform", "NONE")
    if transform == "LOGISTIC":
        return ["", graph.op("Sigmoid", scores)]
    if transform == "SOFTMAX":
        return ["", graph.op("Softmax", scores, axis=1)]
    if transform != "NONE":
        raise EdgeTeachError(f"post_transform={transform} is not supported")
    return ["", scores]


@lowers("LinearRegressor")
def linear_regressor(graph: Graph, node: Source) -> str:
    node.facts.loss = "squared"
    return _linear(graph, node)


@lowers("Scaler")
def scaler(graph: Graph, node: Source) -> str:
    shifted = graph.op("Sub", node.inputs[0], np.array(node.attrs["offset"]))
    return graph.op("Mul", shifted, np.array(node.attrs["scale"]))


@lowers("Normalizer")
def normalizer(graph: Graph, node: Source) -> str:
    """Probabilities that are divided by their sum: a softmax of their logarithms."""
    earlier = graph.made_by(node.inputs[0], "Softmax", "Sigmoid")
    if node.attrs.get("norm") != "L1" or not earlier:
        raise EdgeTeachError("it is supported only on probabilities, with norm=L1")
    if earlier.op == "Softmax":
        return earlier.output
    logs = graph.op("Neg", graph.op("Softplus", graph.op("Neg", earlier.inputs[0])))
    return graph.op("Softmax", logs, axis=1)


@lowers("ZipMap")
def zip_map(graph: Graph, node: Source) -> str:
    _note_classes(node)
    return node.inputs[0]


def _linear(graph: Graph, node: Source) -> str:
    x = graph.reshape(node.inputs[0], (1, -1))
    coefficients = node.attrs["coefficients"]
    outputs = len(node.attrs.get("intercepts", ())) or len(coefficients) // graph.size(x)
    # ONNX Runtime reads as many coefficients as the input needs, and ignores any more.
    weights = np.reshape(coefficients[: outputs * graph.size(x)], (outputs, graph.size(x))).T
    scores = graph.op("MatMul", x, graph.constant(weights, "coefficients", weight=True))
    if "intercepts" not in node.attrs:
        return scores
    intercepts = graph.constant(node.attrs["intercepts"], "intercepts", weight=True)
    graph.affine.add(intercepts)
    return graph.op("Add", scores, intercepts)


def _note_classes(node: Source) -> None:
    for key, labels in node.attrs.items():
        if key.startswith("classlabels") and labels:
            node.facts.classes = [
                label.decode() if isinstance(label, bytes) else str(label) for label in labels
            ]
