"""Decoding the next pictures on other threads, while the model runs on these."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Callable, Generator, TypeVar

T = TypeVar("T")


def read_ahead(
    read: Callable[[int], T], rows: range, threads: int, chunk: int, ahead: int
) -> Generator[T, None, None]:
    """``read`` of each row, in order, and so the first error too. About ``ahead`` rows are read in advance.

    A thread takes ``chunk`` rows at a time, and sleeps when it has none.
    """
    pending: deque[Future[list[T]]] = deque()
    with ThreadPoolExecutor(threads, "edge-teach-pictures") as pool:
        try:
            for first in range(0, len(rows), chunk):
                pending.append(pool.submit(list, map(read, rows[first : first + chunk])))
                if len(pending) > max(ahead // chunk, 2 * threads):
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
