"""Refusing a job that would not fit the free memory, before the kernel kills the process for it."""

from __future__ import annotations

import os

from edge_teach.errors import EdgeTeachError


def free_bytes() -> int:
    import psutil

    return int(psutil.virtual_memory().available)


def require_memory(needed: float, job: str, remedy: str) -> None:
    """``job`` starts a sentence, such as "Reading a9a". ``remedy`` is a whole one."""
    if needed > 1 << 26 and needed > (free := free_bytes()):
        raise EdgeTeachError(
            f"{job} needs {needed / 1e6:,.0f} MB of memory, and {free / 1e6:,.0f} MB are free. {remedy}"
        )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
