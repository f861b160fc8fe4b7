"""The time and energy of each stage of a run."""

from __future__ import annotations

import logging
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Iterator

from edge_teach.energy.meter import Meter
from edge_teach.energy.window import Measurement, window

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    name: str
    duration_s: float | None
    energy_j: float | None
    energy_reason: str | None  # why it was not measured


@dataclass(eq=False)
class Stages:
    meter: Meter
    done: list[Stage] = field(default_factory=list)
    warned: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.timeline = self.meter.timeline()

    @contextmanager
    def measure(self, name: str) -> Iterator[Measurement]:
        with window(self.meter, self.timeline.span(name)) as spent:
            yield spent
        self.add(name, spent)

    def add(self, name: str, spent: Measurement) -> None:
        self.done.append(Stage(name, spent.duration_s, spent.energy_j, spent.reason))
        for warning in spent.warnings:
            if warning not in self.warned:
                log.warning("%s", warning)
        self.warned.update(spent.warnings)
