"""Every table of docs/performance.md, with the peers in the same run. It takes about half an hour.

    python bench/speed.py DATA [--only teaching,narrow,scoring,folder,start,wide]

It needs Linux and the extras [torch,bench]. DATA holds the public pools that cases.py names.
"""

from __future__ import annotations

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path

from edge_teach.limits import usable_cores

# SSE4.2 has vectors of NEON's width, and neither fused multiply-adds nor a vector bit count.
NARROW = {"NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": ""} if platform.machine() == "x86_64" else {}


def runs(data: Path) -> list[tuple[str, str, list, dict]]:
    """Each run's part, title, command and environment."""
    found: list[tuple[str, str, list, dict]] = []
    for threads in sorted({1, usable_cores()}):
        on, count = f"{threads} thread" + "s" * (threads > 1), ["--threads", threads]
        parts = [] if threads == 1 else ["--parts", "kernels,peers"]
        found += [
            ("teaching", f"Teaching, {on}", ["teaching.py", data, *count, *parts], {}),
            ("scoring", f"Scoring, {on}", ["scoring.py", *count], {}),
            ("folder", f"Selecting from a folder, {on}", ["folder.py", *count], {}),
        ]
    narrow = ["teaching.py", data, "--parts", "kernels,index,peers,scaling"]
    return [
        *found,
        ("narrow", "Teaching, 1 thread, 128-bit vectors", narrow, NARROW),
        ("start", "Starting", ["start.py", data], {}),
        ("wide", "Other shapes", ["wide.py"], {}),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    for part, title, (script, *words), variables in runs(args.data):
        if not args.only or part in args.only.split(","):
            print(f"\n## {title}\n", flush=True)
            command = [sys.executable, Path(__file__).with_name(script), *map(str, words)]
            subprocess.run(command, env={**os.environ, **variables}, check=True)


if __name__ == "__main__":
    main()
