"""Rules for operators that move, cut or reduce tensors."""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.registry import rule, sum_over
from edge_teach.graphs.rules.windows import gather_runs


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


def summed(graph: Graph, grads: list[str]) -> str:
    """The sum of gradients, without adding the zeros of a split's pieces or of a stride's phases."""
    grads = [grad for grad in grads if grad not in graph.constants or graph.value(grad).any()] or grads[:1]
    moves = [graph.made_by(grad, "Reshape", "Transpose", "Slice", "Concat") for grad in grads]
    forms = {move and repr((move.op, move.attrs, [graph.shapes[x] for x in move.inputs])) for move in moves}
    if len(grads) > 1 and len(forms) == 1 and moves[0]:  # all were moved alike, so they can move once
        parts = [summed(graph, list(part)) for part in zip(*(move.inputs for move in moves if move))]
        if moves[0].op == "Reshape":
            return graph.reshape(parts[0], graph.shapes[grads[0]])
        return graph.op(moves[0].op, *parts, **moves[0].attrs)
    pads = [node for grad in grads if (node := graph.made_by(grad, "Pad")) and len(node.inputs) == 1]
    shape = graph.shapes[grads[0]]
    axes = {axis % len(shape) for node in pads for axis in np.flatnonzero(node.attrs["pads"]).tolist()}
    if len(pads) == len(grads) and len(axes) == 1:
        (axis,) = axes
        starts, pieces = zip(*sorted((node.attrs["pads"][axis], node.inputs[0]) for node in pads))
        if np.diff([0, *starts, shape[axis]]).tolist() == [0, *(graph.shapes[x][axis] for x in pieces)]:
            return graph.concat(pieces, axis)
    return graph.add(grads)


def put_back(graph: Graph, grad: str, axis: int, picks: np.ndarray, size: int) -> str:
    """Undo picking fixed positions along an axis: each gets the sum of what its picks got. -1 picked none."""
    shape, counts = graph.shapes[grad], np.bincount(picks[picks >= 0], minlength=size)
    order = np.argsort(picks, kind="stable")[len(picks) - counts.sum() :]
    sources = np.full((counts.max(), size), -1)
    sources[np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts), picks[order]] = order
    found = gather_runs(graph, graph.reshape(grad, (1, prod(shape[:axis]), len(picks), -1)), sources)
    total = sum_over(graph, found, [2] if len(sources) > 1 else [])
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
