"""A TX2's sensor in virtual time. It writes a replica's files, which the product reads as on a board."""

import random
from contextlib import contextmanager
from dataclasses import replace

import replicas

from edge_teach.energy.clock import Clock
from edge_teach.energy.meter import open_meter

CYCLE_S, AVERAGED = 0.00084, 512


class VirtualClock(Clock):
    """Time passes only in ``sleep``. The sampler is called up to a fifth of a period late."""

    def __init__(self, before_sample=lambda: None):
        self.time_s, self.before_sample, self._action = 0.0, before_sample, None
        self._random = random.Random(0)

    def now(self):
        return self.time_s

    def move_to(self, time_s):
        self.time_s = time_s

    def sleep(self, seconds):
        end_s = self.time_s + seconds
        while self._action and self._due_s <= end_s:
            self.move_to(max(self._due_s, self.time_s))
            self.before_sample()
            self._action()
            self._grid_s = max(self._grid_s, self.time_s - self._period_s / 5) + self._period_s
            self._due_s = self._grid_s + self._random.uniform(0, self._period_s / 5)
        self.move_to(end_s)
        self.before_sample()

    @contextmanager
    def every(self, period_s, action):
        self._action, self._period_s = action, period_s
        self._due_s = self._grid_s = self.time_s + period_s
        try:
            yield
        finally:
            self._action = None


class SimulatedTX2(VirtualClock):
    """Each conversion moves the output 1/512 of the way to the true power. It is read in whole steps."""

    def __init__(self, root, idle_w=2.0, step_w=0.038):
        super().__init__(self._publish)
        self.file = replicas.tx2_rail(root, "VDD_IN")
        self.idle_w = self.power_w = self._output_w = idle_w
        self.step_w, self.broken, self._conversions, self._shown = step_w, False, 0, None
        self._publish()
        self.meter = replace(open_meter(root), clock=self, period_s=0.05)

    def move_to(self, time_s):
        while (self._conversions + 1) * CYCLE_S <= time_s:
            self._output_w += (self.power_w - self._output_w) / AVERAGED
            self._conversions += 1
        self.time_s = time_s

    def _publish(self):
        shown = "" if self.broken else str(round(round(self._output_w / self.step_w) * self.step_w * 1000))
        if shown != self._shown:
            self._shown = shown
            self.file.write_text(shown)

    def draw(self, trace):
        """Play a list of (seconds, watts), and go back to idle."""
        for seconds, self.power_w in trace:
            self.sleep(seconds)
        self.power_w = self.idle_w
