"""An ONNX student: the features from its frozen body, and the classes of its head."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from edge_teach.errors import EdgeTeachError
from edge_teach.files import sha256_of
from edge_teach.graphs.head import Head
from edge_teach.graphs.loading import ModelFile
from edge_teach.pools.labels import class_names, class_positions
from edge_teach.pools.pool import Pool
from edge_teach.pools.targets import label_positions, labels_of
from edge_teach.progress import Progress
from edge_teach.teaching.losses import check_classes
from edge_teach.workflows.inference.feeding import feed_for, run_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Classes:
    """Those of a head."""

    names: list[str] | None
    count: int
    are_new: bool = False

    def positions(self, pool: Pool) -> np.ndarray:
        """The output that each label stands for. A new head has none, -1, for a class that it never saw."""
        if self.are_new:
            return class_positions(labels_of(pool), self.names or [])
        return label_positions(pool, self.names, self.count)


class StudentModel:
    def __init__(self, file: ModelFile, row_shape: Sequence[int]) -> None:
        if not file.is_plain:
            raise EdgeTeachError(
                f"{file.path} has several outputs, or values that are not float32, so a taught model could "
                "not take its place. Convert it with `edge-teach export`, and teach that."
            )
        self.file, self.row_shape = file, list(row_shape)
        network = file.checked(row_shape)
        self.head = Head(network)
        self.classes = Classes(network.info.classes, max(self.head.outputs, 2))
        self.digest = sha256_of(file.path)

    def load(self, provider: str, threads: int | None) -> str:
        """Load the body, and name the provider that runs it."""
        self._body = self.head.body()
        self._session = self._body.session(provider, threads)
        return self._session.provider

    def features(self, pool: Pool, progress: Progress | None) -> list[np.ndarray]:
        """What enters the head, and the present logits."""
        return run_rows(self._body, self._session, feed_for(self.file, pool), "Taking features", progress)

    def classes_for(self, pool: Pool) -> Classes:
        """The present classes, or the pool's if the head has no output for some of those."""
        y, present = labels_of(pool), self.classes
        found = class_names(y)
        if len(found) < 2:
            raise EdgeTeachError(f"{pool.name} has one class, {found[0]!r}. Give a pool with two or more.")
        try:
            present.positions(pool)
        except EdgeTeachError:
            may_be_the_same = present.names is None and len(found) == present.count
            if may_be_the_same or (y.dtype.kind == "f" and (y % 1).any()):
                raise
            check_classes(len(found), len(y))
            return Classes(found, len(found), are_new=True)
        if len(found) < present.count:
            message = "The pool has only %d of the student's %d classes. It will unlearn the others."
            log.warning(message, len(found), present.count)
        return present

    def first_weights(self, classes: Classes, features: np.ndarray, logits: np.ndarray) -> np.ndarray:
        if classes.are_new:
            return np.zeros((classes.count, self.head.width + 1))
        weights, exact = self.head.weights(features, logits)
        if not exact:
            log.warning("The student bends its last layer's outputs. The taught layer is plainly linear.")
        return weights
