"""Reverse-mode differentiation of a Graph, ending in the squared norm of the parameters' gradient."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Iterable, Sequence

from edge_teach.errors import EdgeTeachError
from edge_teach.graphs.graph import Graph, Node
from edge_teach.graphs.rules import NORMS, RULES
from edge_teach.graphs.rules.shapes import summed
from edge_teach.graphs.rules.shortcuts import SHORTCUTS
from edge_teach.graphs.tally import SMALL, Tally

# Inputs that no rule reaches, so they must not depend on a parameter.
SETTINGS = {"BatchNormalization": (3, 4), "Clip": (1, 2), "Pad": (1,)}


def squared_gradient_norm(
    graph: Graph, output: str, seed: str, parameters: Sequence[str]
) -> tuple[str, dict[str, str]]:
    """Given the gradient ``seed`` at ``output``, return a (1, 1) tensor and the method for each parameter."""
    nodes = graph.needed_for([output])
    varying = _varying(graph, nodes, parameters)
    uses = Counter(name for node in nodes for name in node.inputs)
    arrived: dict[str, list[str]] = defaultdict(list, {output: [seed]})
    tally = Tally(graph)
    methods: dict[str, str] = {}

    def square(names: Iterable[str]) -> None:
        for name in names:
            methods[name] = "direct" if len(arrived[name]) == 1 else "tied"
            tally.add_square(summed(graph, arrived.pop(name)))
        tally.end_layer()

    for node in reversed(nodes):
        if not any(name in arrived and name in varying for name in node.outputs):
            continue
        inputs = [(i, name) for i, name in enumerate(node.inputs) if name in varying]
        if node.op not in RULES or any(i in SETTINGS.get(node.op, ()) for i, _ in inputs):
            raise EdgeTeachError(
                f"The model cannot be scored: there is no backward rule for its {node.op} operator. "
                "Replace that layer, or score only the layers after it with --layers."
            )
        grad = summed(graph, arrived.pop(node.output))
        shortcut = SHORTCUTS[node.op](graph, node, grad, varying) if node.op in SHORTCUTS else None
        if shortcut and not graph.is_static(node.output):
            arrived[shortcut[0]].append(shortcut[1])
            continue
        for i, name in inputs:
            parameter = _sole_use(graph, name, uses)
            found = NORMS[node.op](graph, node, grad, i) if parameter and node.op in NORMS else []
            cheapest = min(found, key=lambda norm: norm.cost, default=None)
            if parameter and cheapest and (cheapest.method != "direct" or graph.size(name) > SMALL):
                tally.add_term(cheapest.build())
                methods[parameter] = cheapest.method
            elif parameter and cheapest:
                tally.add_square(RULES[node.op](graph, node, grad, i))
                methods[parameter] = cheapest.method
            else:
                arrived[name].append(RULES[node.op](graph, node, grad, i))
        if node.op in NORMS:
            square([name for name in parameters if name in arrived and len(arrived[name]) == uses[name]])

    square([name for name in parameters if name in arrived])
    if not tally:
        raise EdgeTeachError(
            "The model's output depends on none of the parameters, so every score would be 0."
        )
    return tally.total(), methods


def _varying(graph: Graph, nodes: list[Node], parameters: Sequence[str]) -> set[str]:
    """The tensors that change smoothly with the parameters."""
    varying = set(parameters)
    for node in nodes:
        if varying.intersection(node.inputs):
            varying.update(filter(graph.is_float, node.outputs))
    return varying


def _sole_use(graph: Graph, name: str, uses: Counter[str]) -> str | None:
    """The parameter that this tensor rearranges, if nothing else uses it. Only then do norms add up."""
    while uses[name] == 1 and graph.made_by(name, "Reshape", "Transpose"):
        name = graph.producers[name].inputs[0]
    return name if uses[name] == 1 and name in graph.constants else None
