"""Rules for layers that a model spells out in several operators. They take fewer passes than the parts do.

A shortcut returns the layer's input and the gradient there, or None if the node does not end such a layer.
Other users of the parts get their gradients through the parts, so they need no check.
"""

from __future__ import annotations

import math
from typing import Callable, Container, Optional, Tuple

from edge_teach.graphs.graph import Graph, Node

Shortcut = Callable[[Graph, Node, str, Container[str]], Optional[Tuple[str, str]]]


def standardised(graph: Graph, node: Node, grad: str, varying: Container[str]) -> tuple[str, str] | None:
    """(x − mean) / √(variance + ε), as in layer, group and instance normalisation."""
    centred, spread = node.inputs
    centring, root = graph.made_by(centred, "Sub"), graph.made_by(spread, "Sqrt")
    if not centring or not root:
        return None
    x, mean = centring.inputs[0], graph.made_by(centring.inputs[1], "ReduceMean")
    variance = graph.made_by(_with_number(graph, root.inputs[0], varying, "Add")[0], "ReduceMean")
    if not mean or not variance or mean.inputs != (x,) or mean.attrs != variance.attrs:
        return None
    (square,), axes = variance.inputs, mean.attrs["axes"]
    product = graph.made_by(square, "Mul")
    if (product.inputs if product else _with_number(graph, square, varying, "Pow")) not in (
        (centred, centred),
        (centred, 2.0),
    ):
        return None
    along = graph.op("Mul", node.output, graph.reduce("ReduceMean", graph.op("Mul", grad, node.output), axes))
    rest = graph.op("Sub", graph.op("Sub", grad, along), graph.reduce("ReduceMean", grad, axes))
    return x, graph.op("Mul", rest, graph.op("Reciprocal", spread))


def gelu(graph: Graph, node: Node, grad: str, varying: Container[str]) -> tuple[str, str] | None:
    """αx × β(erf(κx) + c), which covers each order in which exporters write Gelu."""
    for linear, gate in (node.inputs, node.inputs[::-1]):
        (x, alpha), (shifted, beta) = (_scaled(graph, name, varying) for name in (linear, gate))
        erf = graph.made_by(_with_number(graph, shifted, varying, "Add")[0], "Erf")
        if erf and beta > 0 and _scaled(graph, erf.inputs[0], varying)[0] == x:
            (u,), height = erf.inputs, math.log(2 * beta / math.sqrt(math.pi))
            bell = graph.op("Exp", graph.op("Sub", height, graph.op("Mul", u, u)))
            result = graph.op("Mul", grad, graph.op("Add", graph.op("Mul", bell, u), gate))
            return x, result if alpha == 1 else graph.op("Mul", result, alpha)
    return None


SHORTCUTS: dict[str, Shortcut] = {"Div": standardised, "Mul": gelu}


def _with_number(graph: Graph, name: str, varying: Container[str], op: str) -> tuple[str, float | None]:
    """The tensor and the fixed number that this operator made ``name`` of. Otherwise ``name`` and None."""
    node = graph.made_by(name, op)
    for x, number in (node.inputs, node.inputs[::-1])[: 1 + (op in ("Add", "Mul"))] if node else ():
        is_fixed = graph.is_static(number) and number not in varying and graph.size(number) == 1
        if is_fixed and graph.shapes[x] == graph.shapes[name]:
            return x, graph.value(number).item()
    return name, None


def _scaled(graph: Graph, name: str, varying: Container[str]) -> tuple[str, float]:
    x, factor = _with_number(graph, name, varying, "Mul")
    if factor:
        return x, factor
    x, divisor = _with_number(graph, name, varying, "Div")
    return (x, 1 / divisor) if divisor else (name, 1.0)
