"""The compiler: a Network in, an inference graph that scores rows out."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np
import onnx

from edge_teach.errors import EdgeTeachError
from edge_teach.graphs.backward import squared_gradient_norm
from edge_teach.graphs.batching import batched
from edge_teach.graphs.losses import LOSSES, best_class
from edge_teach.graphs.metadata import Counted, ScorerInfo
from edge_teach.graphs.network import Network
from edge_teach.graphs.parameters import choose, last_layer


def compile_scorer(network: Network, layers: Sequence[str] = ("all",)) -> onnx.ModelProto:
    """The scorer takes ``x`` and ``y``, and gives score, log_score, loss, prediction, logits and features."""
    graph = network.graph
    logits, loss = network.head()
    is_value = loss == "squared" and graph.size(logits) == 1
    y = graph.tensor("y", (1,), np.float32 if is_value else np.int64)
    value, direction, log_factor = LOSSES[loss](graph, logits, graph.reshape(y, (1, 1)))

    if not network.parameters:
        raise EdgeTeachError("The model has no parameters, so every score would be 0. Give a trained model.")
    parameters = choose(graph, logits, network.parameters, layers)
    norm, methods = squared_gradient_norm(graph, logits, direction, parameters)
    log_norm = graph.op("Log", graph.op("Relu", norm))  # rounding can take a Gram product below zero
    log_score = graph.op("Add", log_norm, graph.op("Add", log_factor, log_factor))

    scalars = {
        "score": graph.op("Exp", log_score),
        "log_score": log_score,
        "loss": value,
        "prediction": logits if is_value else best_class(graph, logits),
    }
    outputs = {name: graph.reshape(tensor, (1,)) for name, tensor in scalars.items()}
    outputs.update(logits=logits, features=last_features(network, logits))
    counted = [
        Counted(name, list(graph.shapes[name]), methods[name]) for name in parameters if name in methods
    ]
    scorer = ScorerInfo(loss, counted, graph.size(logits), graph.row_bytes(outputs.values()))
    return batched(
        graph, {"x": network.input, "y": y}, outputs, replace(network.info, loss=loss, scorer=scorer)
    )


def last_features(network: Network, logits: str) -> str:
    """What enters the last layer, averaged over its positions."""
    graph = network.graph
    last = last_layer(graph, logits, network.parameters)
    if last is None:
        return graph.reshape(logits, (1, -1))
    weight_is_first = graph.is_static(last.inputs[0])
    x = last.inputs[weight_is_first]
    shape = graph.shapes[x]
    kept = 1 if last.op == "Conv" else len(shape) - 1 - weight_is_first
    others = [axis for axis, size in enumerate(shape) if axis != kept and size > 1]
    return graph.reshape(graph.reduce("ReduceMean", x, others) if others else x, (1, -1))
