"""Timing a whole process."""

from __future__ import annotations

import os
import subprocess
import sys
import time

# A child reports its own peak: ru_maxrss would count the memory of the process that started it.
_PEAK = """import atexit, re, sys
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
"""
COMMAND = "from edge_teach.cli import main; main()"


def timed(*words: object, code: str = COMMAND, runs: int = 1, **variables: object) -> tuple[float, int]:
    """The best seconds, and the peak bytes. Bytecode is cached, as it is in an installed package."""
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **{name: str(v) for name, v in variables.items()}}
    took = []
    for _ in range(runs):
        began = time.perf_counter()
        command = [sys.executable, "-P", "-c", _PEAK + code, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        took.append(time.perf_counter() - began)
        if done.returncode:
            raise SystemExit(done.stderr)
    return min(took), int(done.stderr.split()[-1]) * 1024
