"""Threads for the linear algebra around the loop. The loop itself runs on one."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext


def blas_threads(threads: int | None) -> AbstractContextManager:
    """None leaves each library its own choice, which follows the cores that the process may use."""
    if threads is None:
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(threads)
