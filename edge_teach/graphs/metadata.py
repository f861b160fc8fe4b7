"""What a model says about itself, stored as JSON in its ONNX metadata."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

import onnx

from edge_teach.errors import EdgeTeachError
from edge_teach.preprocessing import Preprocessing

KEY = "edge_teach"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Counted:
    """A parameter that a scorer counts."""

    name: str
    shape: list[int]
    method: str  # how the norm of its gradient is found


@dataclass(frozen=True)
class ScorerInfo:
    loss: str
    counted: list[Counted]
    outputs: int  # logits for a row
    row_bytes: int  # the most memory that scoring one row takes


@dataclass(frozen=True)
class ModelInfo:
    classes: list[str] | None = None  # the name of each output position
    columns: list[str] | None = None  # this and the next three: the Schema of the pool that taught the model
    categories: dict[str, list[str]] | None = None
    label: str | None = None
    first_index: int | None = None
    loss: str | None = None  # a linear student's loss; "squared" means that the output is a value
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    parameters: list[str] | None = None  # the initialisers that training changes; None: not stated
    padding_tokens: dict[str, int] | None = None  # for an embedding, the row that training leaves alone
    source_precision: str | None = None  # "float16" or "quantised", if this stands for such a model
    input_quantisation: list[float] | None = None  # the scale and zero point of that model's int8 input
    scorer: ScorerInfo | None = None  # only in a compiled scorer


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
    fields["preprocessing"] = Preprocessing(**fields.get("preprocessing", {}))
    scorer = fields.get("scorer")
    if scorer:
        fields["scorer"] = ScorerInfo(**{**scorer, "counted": [Counted(**c) for c in scorer["counted"]]})
    return ModelInfo(**fields)
