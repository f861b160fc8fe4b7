"""Comparing a converted model with its source."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import onnx

from edge_teach.errors import EdgeTeachError
from edge_teach.graphs.network import Network
from edge_teach.graphs.reading import only_input, quantisation
from edge_teach.runtime import Session

Runner = Callable[[np.ndarray], np.ndarray]

BATCH_SIZES = (1, 3)
# Rounding to 8 bits can move an output by any amount, so that difference is only reported.
TOLERANCES = {None: 1e-3, "float16": 5e-2, "quantised": np.inf}


def verify(network: Network, converted: bytes, source: Runner, example: np.ndarray | None = None) -> float:
    """The largest difference at two batch sizes, as a share of the source's largest output."""
    session = Session(converted, "cpu", threads=1)
    worst = 0.0
    for count in BATCH_SIZES:
        x = _rows(network, count, example)
        theirs = np.asarray(source(x), np.float64).ravel()
        ours = session.run({network.input: x})[0].ravel()
        if not np.isfinite(theirs).all():
            raise EdgeTeachError(
                "The model gives values that are not finite on trial rows, so it cannot be checked. "
                "Look at its weights, or export it with real rows as --example."
            )
        gap = (
            np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-6)
            if len(ours) == len(theirs)
            else np.nan
        )
        if not gap <= TOLERANCES[network.info.source_precision]:
            raise EdgeTeachError(
                f"The converted model differs from its source on a batch of {count} (by {gap:.2g} of its "
                "largest output). Check that nothing in it is random, and that it never mixes the rows of "
                "a batch."
            )
        worst = max(worst, float(gap))
    return worst


def _rows(network: Network, count: int, example: np.ndarray | None) -> np.ndarray:
    """Rows that all differ: the example's, then its values in other orders."""
    graph, random = network.graph, np.random.default_rng(count)
    shape, dtype = (count, *network.row_shape), graph.dtypes[network.input]
    if example is not None and example.min() < example.max():
        return np.concatenate([example[:count], random.choice(example[:count].ravel(), shape)])[
            :count
        ].astype(dtype)
    if dtype.kind == "i":
        lookups = [n for n in graph.nodes if n.op == "Gather" and not graph.is_static(n.inputs[1])]
        return random.integers(
            min((graph.shapes[n.inputs[0]][0] for n in lookups), default=2), size=shape, dtype=dtype
        )
    return random.random(shape, np.float32)


def onnx_runner(model: onnx.ModelProto, network: Network, engine: Any) -> Runner:
    """Run the source as it is, on a Session or on onnx's evaluator."""
    source = only_input(model)

    def run(x: np.ndarray) -> Any:
        feeds, outputs = {source.name: x}, [network.output_name]
        return (engine.run(feeds, outputs) if isinstance(engine, Session) else engine.run(outputs, feeds))[0]

    def in_its_batches(x: np.ndarray) -> np.ndarray:
        size, count = source.batch or len(x), len(x)
        x = np.resize(x, (-(-count // size) * size, *x.shape[1:]))
        if network.info.input_quantisation and source.dtype == np.int8:
            scale, zero = network.info.input_quantisation
            x = np.clip(np.rint(x / scale + zero), -128, 127)
        parts = [
            _as_floats(model, network, run(part.astype(source.dtype))) for part in np.split(x, len(x) // size)
        ]
        return np.concatenate([part.reshape(size, -1) for part in parts])[:count]

    return in_its_batches


def _as_floats(model: onnx.ModelProto, network: Network, output: Any) -> np.ndarray:
    if isinstance(output, list):  # ZipMap gives a dictionary for each row
        by_name = [{str(label): value for label, value in row.items()} for row in output]
        return np.array([[row[name] for name in network.info.classes or row] for row in by_name])
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear" and node.output[0] == network.output_name:
            scale, zero = quantisation(model, node)
            return (output.astype(np.float32) - zero) * scale
    return output
