"""The sum of a scorer's terms, in few nodes: for small tensors a node costs more than its arithmetic.

Small gradients and finished terms are appended to one running vector, which is squared and summed when it
grows long. ONNX Runtime works along that chain, so it frees each layer's tensors before it starts the next.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edge_teach.graphs.graph import Graph
from edge_teach.graphs.rules.registry import inner, squared_norm

SMALL = 1024  # numbers in a gradient that is worth copying, to be squared along with others


class _Part(NamedTuple):
    vector: str  # (1, n)
    factors: np.ndarray | None  # of the numbers, before they are squared; None for a finished term


class Tally:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._layers: list[list[_Part]] = [[]]

    def __bool__(self) -> bool:
        return any(self._layers)

    def add_term(self, term: str) -> None:
        self._layers[-1].append(_Part(term, None))

    def add_square(self, gradient: str) -> None:
        graph = self._graph
        flat = graph.reshape(gradient, (1, -1))
        if graph.size(gradient) > SMALL or graph.has("Mul", flat, flat):  # a dense layer's norm squared it
            return self.add_term(squared_norm(graph, gradient))
        factors = np.ones(graph.shapes[gradient])
        while node := graph.made_by(gradient, "Reshape", "Transpose", "Mul", "Div"):
            source, *other = node.inputs
            if node.op == "Transpose":
                factors = factors.transpose(np.argsort(node.attrs["perm"]))
            elif other:
                if other[0] not in graph.constants or graph.size(source) != factors.size:
                    break
                factors = factors * graph.value(other[0]).astype(float) ** (1 if node.op == "Mul" else -1)
            gradient, factors = source, factors.reshape(graph.shapes[source])
        self._layers[-1].append(_Part(graph.reshape(gradient, (1, -1)), factors.ravel()))

    def end_layer(self) -> None:
        self._layers.append([])

    def total(self) -> str:
        """(1, 1). The chain is built last, because ONNX Runtime starts with a node's newest input."""
        graph = self._graph
        chain: list[str] = []
        parts: list[_Part] = []
        for layer in filter(None, self._layers):
            if chain and graph.size(chain[0]) > 2 * SMALL:
                chain = [self._summed(chain[0], parts)]
                parts = [_Part(chain[0], None)]
            chain = [graph.concat(chain + [part.vector for part in layer], 1)]
            parts += layer
        return self._summed(chain[0], parts)

    def _summed(self, vector: str, parts: list[_Part]) -> str:
        graph = self._graph
        factors = np.concatenate([[0] if part.factors is None else part.factors for part in parts])
        is_term = np.concatenate([[1] if part.factors is None else 0 * part.factors for part in parts])
        left = graph.op("Mul", vector, (factors + is_term).astype(np.float32))
        right = graph.op(
            "Add", graph.op("Mul", vector, factors.astype(np.float32)), is_term.astype(np.float32)
        )
        return inner(graph, left, right)
