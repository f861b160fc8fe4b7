"""What a model says about itself, stored as JSON in its ONNX metadata."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

import onnx

from edge_teach.errors import EdgeTeachError

KEY = "edge_teach"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelInfo:
    classes: list[str] | None = None  # the name of each output position
    columns: list[str] | None = None  # this and the next three: the Schema of the pool that taught the model
    categories: dict[str, list[str]] | None = None
    label: str | None = None
    first_index: int | None = None
    loss: str | None = None  # a linear student's loss; "squared" means that the output is a value


def write_info(model: onnx.ModelProto, info: ModelInfo) -> None:
    stored = {entry.key: entry.value for entry in model.metadata_props}
    stored[KEY] = json.dumps({"format_version": FORMAT_VERSION, **asdict(info)})
    onnx.helper.set_model_props(model, stored)


def read_info(model: onnx.ModelProto) -> ModelInfo:
    """A model from elsewhere has no entry, and gives an empty ModelInfo."""
    stored = {entry.key: entry.value for entry in model.metadata_props}
    fields = json.loads(stored.get(KEY, "{}"))
    if fields.pop("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise EdgeTeachError("This model was written by a newer edge-teach. Upgrade edge-teach to read it.")
    return ModelInfo(**fields)
