"""The two kinds of rule, and what several of them share.

Both are called as ``function(graph, node, grad, i)``, where ``grad`` is the loss's gradient at the node's
output and ``i`` picks one of its inputs. A *rule* returns the gradient at that input, in its shape.
A layer may also offer *norms*: ways to that gradient's squared norm, when the input is a weight.
"""

from __future__ import annotations

from math import prod
from typing import Callable, List, NamedTuple, Sequence

import numpy as np

from edge_teach.graphs.graph import Graph, Node, Shape


class Norm(NamedTuple):
    method: str
    cost: float  # multiplications in a matrix product, or as many as take the same time
    build: Callable[[], str]  # adds the nodes, and returns a (1, 1) tensor


PASS_COST = 12  # of reading and writing one element, in multiplications of a matrix product
LARGE = 2**15  # floats in a tensor of a model whose rows may run one at a time

Rule = Callable[[Graph, Node, str, int], str]
Norms = Callable[[Graph, Node, str, int], List[Norm]]
RULES: dict[str, Rule] = {}
NORMS: dict[str, Norms] = {}


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def norms(op: str) -> Callable[[Norms], Norms]:
    return lambda function: NORMS.setdefault(op, function)


def unbroadcast(graph: Graph, grad: str, shape: Shape) -> str:
    """Sum over the axes along which a tensor of this shape was repeated."""
    sizes = graph.shapes[grad]
    aligned = (1,) * (len(sizes) - len(shape)) + shape
    axes = [axis for axis, size in enumerate(sizes) if size != aligned[axis]]
    if len(sizes) == 4 and axes == [2, 3]:  # ONNX Runtime pools in the layout that it convolves in
        total = graph.op("Mul", graph.op("GlobalAveragePool", grad), float(sizes[2] * sizes[3]))
    else:
        total = sum_over(graph, grad, axes)
    return graph.reshape(total, shape)


def sum_over(graph: Graph, x: str, axes: Sequence[int]) -> str:
    """ReduceSum is ten times slower across the first long axis of a lone row, and large rows run alone."""
    shape, size = graph.shapes[x], graph.size(x)
    if len(axes) == 1 and size >= LARGE and prod(shape[: axes[0]]) == 1 and size >= 8 * shape[axes[0]]:
        total = graph.op("MatMul", np.ones((1, shape[axes[0]])), graph.reshape(x, (1, shape[axes[0]], -1)))
        return graph.reshape(total, (*shape[: axes[0]], 1, *shape[axes[0] + 1 :]))
    return graph.reduce("ReduceSum", x, axes) if axes else x


def inner(graph: Graph, a: str, b: str) -> str:
    """The sum of the products of two tensors' elements, as (1, 1)."""
    product = graph.op("Mul", graph.reshape(a, (1, -1)), graph.reshape(b, (1, -1)))
    return graph.reduce("ReduceSum", product, [1])


def squared_norm(graph: Graph, x: str) -> str:
    while graph.made_by(x, "Reshape", "Transpose"):
        x = graph.producers[x].inputs[0]
    return inner(graph, x, x)
