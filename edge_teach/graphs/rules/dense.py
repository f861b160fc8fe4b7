"""Rules and norms for matrix products and embeddings.

A layer with inputs A (positions × d) and output gradients G (positions × p) has the weight gradient AᵀG.
Its squared norm is also ⟨AAᵀ, GGᵀ⟩, which is cheaper when there are few positions.
"""

from __future__ import annotations

from math import prod

import numpy as np

from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules.registry import PASS_COST, Norm, inner, norms, rule, squared_norm, unbroadcast
from edge_teach.graphs.rules.shapes import put_back


def gram(graph: Graph, x: str) -> str:
    return graph.op("MatMul", x, graph.swap(x))


def product_norms(graph: Graph, a: str, g: str) -> list[Norm]:
    """The ways to ‖AᵀG‖², summed over the axes before the last two."""
    *outer, positions, d = graph.shapes[a]
    p, count = graph.shapes[g][-1], prod(outer)
    if positions == count == 1:
        return [Norm("outer", d + p, lambda: graph.op("Mul", squared_norm(graph, a), squared_norm(graph, g)))]
    return [
        Norm(
            "direct",
            count * d * p * (positions + 2 * PASS_COST),
            lambda: squared_norm(graph, graph.op("MatMul", graph.swap(g), a)),
        ),
        Norm(
            "gram",
            count * positions**2 * (d + p + 2 * PASS_COST),
            lambda: inner(graph, gram(graph, a), gram(graph, g)),
        ),
    ]


@rule("MatMul")
def matmul(graph: Graph, node: Node, grad: str, i: int) -> str:
    other = graph.swap(node.inputs[1 - i])
    product = graph.op("MatMul", *((grad, other) if i == 0 else (other, grad)))
    return unbroadcast(graph, product, graph.shapes[node.inputs[i]])


@norms("MatMul")
def matmul_norms(graph: Graph, node: Node, grad: str, i: int) -> list[Norm]:
    if prod(graph.shapes[node.inputs[i]][:-2]) > 1:
        return []
    a, g = (x if i == 1 else graph.swap(x) for x in (node.inputs[1 - i], grad))
    return product_norms(graph, *(graph.reshape(x, (1, -1, graph.shapes[x][-1])) for x in (a, g)))


@rule("Gather")
def gather(graph: Graph, node: Node, grad: str, i: int) -> str:
    table, indices = node.inputs
    shape, axis = graph.shapes[table], node.attrs["axis"]
    if graph.is_static(indices):
        flat = graph.reshape(grad, (*shape[:axis], -1, *shape[axis + 1 :]))
        return put_back(graph, flat, axis, graph.value(indices).ravel() % shape[axis], shape[axis])
    ids, g = _tokens(graph, node, grad)
    words = np.arange(shape[0], dtype=graph.dtypes[ids])[:, None]
    return graph.reshape(graph.op("MatMul", _matches(graph, words, ids), g), shape)


@norms("Gather")
def embedding_norms(graph: Graph, node: Node, grad: str, i: int) -> list[Norm]:
    """A is one-hot, so AAᵀ says which positions hold the same token."""
    if graph.is_static(node.inputs[1]):
        return []
    ids, g = _tokens(graph, node, grad)
    _, positions, width = graph.shapes[g]
    return [
        Norm(
            "direct",
            graph.size(node.inputs[0]) * (positions + 2 * PASS_COST),
            lambda: squared_norm(graph, gather(graph, node, grad, i)),
        ),
        Norm(
            "gram",
            positions**2 * (width + 4 * PASS_COST),
            lambda: inner(graph, _matches(graph, graph.swap(ids), ids), gram(graph, g)),
        ),
    ]


def _tokens(graph: Graph, node: Node, grad: str) -> tuple[str, str]:
    """The tokens (1, 1, positions) and their gradients (1, positions, width)."""
    table, indices = node.inputs
    ids = graph.reshape(indices, (1, 1, -1))
    g = graph.reshape(grad, (1, graph.size(ids), -1))
    if table in graph.padding_tokens:
        padding = np.array(graph.padding_tokens[table], graph.dtypes[ids])
        g = graph.op("Where", graph.op("Equal", graph.swap(ids), padding), 0.0, g)
    return ids, g


def _matches(graph: Graph, column: str | np.ndarray, row: str) -> str:
    return graph.op("Cast", graph.op("Equal", column, row), to=1)
