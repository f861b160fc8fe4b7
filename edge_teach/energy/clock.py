"""Time, as the sampler and the protocol use it. A simulation passes a clock of its own."""

from __future__ import annotations

import threading
import time
from contextlib import contextmanager
from typing import Callable, Iterator


class Clock:
    def now(self) -> float:
        return time.perf_counter()  # monotonic, and finer than time.monotonic on Windows

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    @contextmanager
    def every(self, period_s: float, action: Callable[[], None]) -> Iterator[None]:
        """Call the action in a thread, on a fixed grid: a late call does not delay the ones after it."""
        stop, start = threading.Event(), self.now()

        def tick() -> None:
            while not stop.wait(period_s - (self.now() - start) % period_s):
                action()

        thread = threading.Thread(target=tick, name="edge-teach sampler", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
