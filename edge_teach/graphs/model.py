"""The one form in which models are written: what ONNX Runtime 1.11 on a TX2 loads."""

from __future__ import annotations

import onnx

from edge_teach import __version__
from edge_teach.graphs.metadata import ModelInfo, write_info

OPSET = 13
IR_VERSION = 7  # onnx stamps its own newest IR version, whatever the opset


def make_model(graph: onnx.GraphProto, info: ModelInfo) -> onnx.ModelProto:
    model = onnx.helper.make_model(
        graph,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="edge-teach",
        producer_version=__version__,
    )
    write_info(model, info)
    return model
