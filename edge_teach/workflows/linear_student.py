"""A linear student's weights as student.onnx."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_teach.pools.scaling import Scaling


def linear_student(weights: np.ndarray, scaling: Scaling, record: dict[str, Any]) -> bytes:
    from edge_teach.graphs.linear import linear_model
    from edge_teach.graphs.metadata import ModelInfo

    layout = {name: value for name, value in record["schema"].items() if name != "width"}
    info = ModelInfo(classes=record["classes"], loss=record["loss"], **layout)
    return linear_model(np.atleast_2d(weights), scaling.centre, info)
