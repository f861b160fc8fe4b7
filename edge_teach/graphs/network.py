"""A model from anywhere in the one form that the rest works on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Sequence

import onnx
import onnx.inliner

from edge_teach.errors import EdgeTeachError
from edge_teach.graphs.batching import batched
from edge_teach.graphs.graph import Graph
from edge_teach.graphs.losses import find_head
from edge_teach.graphs.lowering import lower
from edge_teach.graphs.lowering.registry import Facts
from edge_teach.graphs.metadata import ModelInfo, read_info
from edge_teach.graphs.parameters import find_parameters
from edge_teach.graphs.reading import main_output, only_input


@dataclass(frozen=True, eq=False)
class Network:
    graph: Graph
    input: str  # named as in the source
    output: str
    output_name: str  # in the source
    info: ModelInfo  # its parameters are always listed

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.graph.shapes[self.input][1:]

    @property
    def parameters(self) -> list[str]:
        return self.info.parameters or []

    def head(self) -> tuple[str, str]:
        """The logits, and the name of the loss."""
        logits, loss = find_head(self.graph, self.output, self.info.loss)
        classes, count = self.info.classes, self.graph.size(logits)
        if classes is not None and len(classes) != max(count, 2):
            raise EdgeTeachError(
                f"The model has {max(count, 2)} classes, and {len(classes)} are named. "
                "Give --classes one name for each, in the order of its outputs."
            )
        return logits, loss

    def to_model(self) -> onnx.ModelProto:
        return batched(self.graph, {self.input: self.input}, {self.output_name: self.output}, self.info)


def normalise(model: onnx.ModelProto, row_shape: Sequence[int] | None = None) -> Network:
    """``row_shape`` gives the sizes that the model leaves open."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    source, output_name, info = only_input(model), main_output(model), read_info(model)
    graph, facts = Graph(), Facts(source.batch or 1, declares_parameters=info.parameters is not None)
    shape = (1, *_filled(source.row_shape, row_shape))
    x = graph.tensor(source.name, shape, source.fed_dtype)
    output = lower(model, graph, {source.name: x}, output_name, facts)
    if not graph.is_float(output):
        raise EdgeTeachError("The model returns only a label. Export it so that it returns its logits.")
    if graph.is_static(output):
        raise EdgeTeachError("The model's output does not depend on its input. Export it again.")
    if graph.shapes[output][:1] != (1,):  # a squeeze took the batch axis too
        output = graph.reshape(output, (1, *graph.shapes[output]))

    used = {name for node in graph.needed_for([output]) for name in node.inputs}
    declared = info.parameters
    parameters = find_parameters(graph, output) if declared is None else [p for p in declared if p in used]
    graph.padding_tokens.update(info.padding_tokens or {})
    info = replace(
        info,
        parameters=parameters,
        classes=info.classes or facts.classes,
        source_precision=info.source_precision or facts.precision,
        loss=info.loss or facts.loss,
    )
    return Network(graph, x, output, output_name, info)


def _filled(sizes: Sequence[int | None], given: Sequence[int] | None) -> Sequence[int]:
    if all(sizes) and given is None:
        return [size for size in sizes if size]
    shown = " × ".join(str(size or "?") for size in sizes)
    if given is None:
        raise EdgeTeachError(
            f"The model takes rows of {shown}. Give the sizes that it leaves open with --shape."
        )
    if len(given) != len(sizes) or any(size not in (None, other) for size, other in zip(sizes, given)):
        raise EdgeTeachError(
            f"The model takes rows of {shown}, and these are {' × '.join(map(str, given))}. Give rows that "
            "fit it."
        )
    return given
