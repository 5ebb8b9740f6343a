"""Keeps the time that a request queues for a connection out of its run's idle timeout."""

import asyncio
import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Protocol


class IdleTimer(Protocol):
    since: float  # the time of the last chunk, on the loop's clock; infinity stops the timer


idle_timer: ContextVar[IdleTimer | None] = ContextVar("idle_timer", default=None)


@contextlib.contextmanager
def idle_timer_stopped() -> Iterator[None]:
    if timer := idle_timer.get():
        timer.since = math.inf
    try:
        yield
    finally:
        if timer:
            timer.since = asyncio.get_running_loop().time()
