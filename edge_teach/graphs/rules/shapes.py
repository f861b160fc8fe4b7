"""Rules for operators that move, cut or reduce tensors."""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.registry import rule


@rule("Reshape")
def reshape(graph: Graph, node: Node, grad: str, i: int) -> str:
    return graph.reshape(grad, graph.shapes[node.inputs[0]])


@rule("Transpose")
def transpose(graph: Graph, node: Node, grad: str, i: int) -> str:
    return graph.transpose(grad, np.argsort(node.attrs["perm"]).tolist())


@rule("Concat")
def concat(graph: Graph, node: Node, grad: str, i: int) -> str:
    axis = node.attrs["axis"]
    sizes = [graph.shapes[name][axis] for name in node.inputs]
    return graph.slice(grad, {axis: range(sum(sizes[:i]), sum(sizes[: i + 1]))})


@rule("Pad")
def pad(graph: Graph, node: Node, grad: str, i: int) -> str:
    spans = zip(node.attrs["pads"], graph.shapes[node.inputs[0]])
    return graph.slice(grad, {axis: range(start, start + size) for axis, (start, size) in enumerate(spans)})


@rule("Slice")
def slice_(graph: Graph, node: Node, grad: str, i: int) -> str:
    for axis, start, step in zip(node.attrs["axes"], node.attrs["starts"], node.attrs["steps"]):
        size, taken = graph.shapes[node.inputs[0]][axis], graph.shapes[grad][axis]
        if step == 1:
            grad = graph.pad(grad, {axis: (start, size - start - taken)})
        else:
            grad = put_back(graph, grad, axis, start + step * np.arange(taken), size)
    return grad


def put_back(graph: Graph, grad: str, axis: int, picks: np.ndarray, size: int) -> str:
    """Undo picking fixed positions along an axis: each position gets the sum of what its picks got."""
    shape, counts = graph.shapes[grad], np.bincount(picks, minlength=size)
    order = np.argsort(picks, kind="stable")
    sources = np.full((size, counts.max()), len(picks), np.int64)  # by default, a zero that is added
    sources[picks[order], np.arange(len(picks)) - np.repeat(np.cumsum(counts) - counts, counts)] = order
    padded = graph.pad(graph.reshape(grad, (1, prod(shape[:axis]), len(picks), -1)), {2: (0, 1)})
    found = graph.op("Gather", padded, sources, axis=2)
    total = graph.reduce("ReduceSum", found, [3]) if counts.max() > 1 else found
    return graph.reshape(total, (*shape[:axis], size, *shape[axis + 1 :]))


@rule("ReduceSum", "ReduceMean", "GlobalAveragePool")
def total(graph: Graph, node: Node, grad: str, i: int) -> str:
    x = node.inputs[0]
    if node.op != "ReduceSum":
        grad = graph.op("Mul", grad, graph.size(grad) / graph.size(x))
    return graph.expand(grad, graph.shapes[x])


@rule("ReduceSumSquare")
def sum_of_squares(graph: Graph, node: Node, grad: str, i: int) -> str:
    return graph.op("Mul", node.inputs[0], graph.op("Add", grad, grad))


@rule("ReduceMax", "ReduceMin")
def extreme(graph: Graph, node: Node, grad: str, i: int) -> str:
    """Ties share the gradient evenly."""
    winners = graph.op("Cast", graph.op("Equal", node.inputs[0], node.output), to=1)
    return graph.op(
        "Mul", winners, graph.op("Div", grad, graph.reduce("ReduceSum", winners, node.attrs["axes"]))
    )
