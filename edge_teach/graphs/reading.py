"""Reading an ONNX file, and what its input and output are."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from edge_teach.errors import EdgeTeachError
from edge_teach.files import PathLike

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype
    batch: int | None  # None where the model takes any size
    row_shape: tuple[int | None, ...]

    @property
    def fed_dtype(self) -> np.dtype:
        """What the converted model takes: tokens stay integers, and all else is float32."""
        return self.dtype if self.dtype in (np.int32, np.int64) else np.dtype(np.float32)


def read_model(path: PathLike) -> onnx.ModelProto:
    """Weights in a second file are read too. onnx refuses one that is outside the model's folder."""
    path = Path(path)
    if not path.is_file():
        raise EdgeTeachError(f"There is no file {path}. Give an ONNX model.")
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise EdgeTeachError(
            f"{path} is not an ONNX model, or is damaged. Copy it again. A torch checkpoint needs its code: "
            "edge-teach export module:factory --checkpoint FILE"
        )
    try:
        for location in _locations(model):
            (path.parent / location).resolve().relative_to(path.parent.resolve())  # older onnx follows links
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise EdgeTeachError(
            f"The weights of {path} are in a second file that cannot be read "
            f"({' '.join(str(error).split())}). Put that file itself in the model's folder."
        ) from None
    return model


def _locations(model: onnx.ModelProto) -> set[str]:
    stored = filter(onnx.external_data_helper.uses_external_data, model.graph.initializer)
    return {onnx.external_data_helper.ExternalDataInfo(tensor).location for tensor in stored}


def weight_files(path: Path) -> list[Path]:
    """The second files that hold a model's weights."""
    read_model(path)  # refuses those outside the model's folder
    return [path.parent / name for name in sorted(_locations(onnx.ModelProto.FromString(path.read_bytes())))]


def inputs_of(model: onnx.ModelProto) -> list[Input]:
    stored = {tensor.name for tensor in model.graph.initializer}
    found = []
    for value in model.graph.input:
        if value.name not in stored:
            tensor = value.type.tensor_type
            sizes = [d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim]
            if not sizes:
                raise EdgeTeachError(f"The model's input {value.name!r} has no shape. Export it with one.")
            found.append(
                Input(value.name, helper.tensor_dtype_to_np_dtype(tensor.elem_type), sizes[0], (*sizes[1:],))
            )
    return found


def only_input(model: onnx.ModelProto) -> Input:
    found = inputs_of(model)
    if len(found) != 1:
        raise EdgeTeachError(
            f"The model has {len(found)} inputs ({', '.join(repr(i.name) for i in found)}), and a pool's row "
            "fills one. Wrap it in a model that computes the others from it, and export that."
        )
    return found[0]


def main_output(model: onnx.ModelProto) -> str:
    """The logits, probabilities or values, rather than the predicted label that may come with them."""
    outputs = list(model.graph.output)
    scores = [
        o.name for o in outputs if o.type.HasField("sequence_type") or o.type.tensor_type.elem_type in _FLOATS
    ]
    for candidates in (
        [o.name for o in outputs],
        scores,
        *([s for s in scores if w in s.lower()] for w in ("logit", "prob")),
    ):
        if len(candidates) == 1:
            return candidates[0]
    raise EdgeTeachError(
        f"The model has several outputs ({', '.join(repr(o.name) for o in outputs)}), and none is named "
        "logits or probabilities. Cut it down to one with onnx.utils.extract_model."
    )


def input_quantisation(model: onnx.ModelProto) -> list[float] | None:
    """The scale and zero point with which an int8 input stands for real values."""
    source = inputs_of(model)[0]
    names = {source.name} if source.dtype == np.int8 else set()
    for node in model.graph.node:
        if names.intersection(node.input[:1]):
            if node.op_type == "DequantizeLinear":
                return quantisation(model, node)
            names.update(node.output)
    return None


def quantisation(model: onnx.ModelProto, node: onnx.NodeProto) -> list[float]:
    """The scale and zero point of a QuantizeLinear or DequantizeLinear."""
    stored = {
        t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name in node.input[1:]
    }
    return [float(np.ravel(stored.get(name, 0))[0]) for name in [*node.input, ""][1:3]]
