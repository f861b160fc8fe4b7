"""Threads for the linear algebra around the loop, and for imt's passes over a large pool."""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from typing import Iterator

from edge_teach.limits import usable_cores

_ASKED: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def blas_threads(threads: int | None) -> Iterator[None]:
    """None leaves each library its own choice, which follows the cores that the process may use."""
    if threads is None:
        yield
        return
    from threadpoolctl import threadpool_limits

    before = _ASKED.set(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        _ASKED.reset(before)


def thread_count() -> int:
    return _ASKED.get() or usable_cores()
