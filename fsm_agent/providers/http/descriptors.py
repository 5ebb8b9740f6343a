"""Keeps the connections of a process within its file descriptors, with room left for other uses."""

import errno
import logging
import math
import os
import sys
import time
from collections.abc import Callable

from fsm_agent.providers.http.queueing import Queue, Ticket, idle_timer_stopped

SHARE = 0.75  # of the descriptors that the rest of the program leaves free
RECOUNT_SECONDS = 0.25

_log = logging.getLogger(__name__)


class Descriptors(Queue[Ticket]):
    """Admits as many requests as there is room for connections. `idle` counts those kept open."""

    def __init__(self, idle: Callable[[], int]) -> None:
        super().__init__()
        self._idle = idle
        self._room = 1
        self._others = 0  # the descriptors that are no connections of ours
        self._counted = -math.inf
        self._warned = False

    async def enter(self, ticket: Ticket) -> None:
        """Wait for room. `leave` must follow, also after a cancellation."""
        with self._lock:
            if not self._waiting and self._delay(0) <= 0:
                self._admit(ticket, 0)
                return
            if not self._warned:
                self._warned = True
                _log.warning(
                    "File descriptors allow only %d connections, so model calls wait for one. "
                    "Raise `ulimit -n` to have more at once.",
                    self._room,
                )
        with idle_timer_stopped():
            await self._wait(ticket)

    def leave(self, ticket: Ticket) -> None:
        self._leave(ticket)

    def in_use(self) -> int:
        return len(self._active)

    def is_exceeded(self) -> bool:
        """Whether idle connections take up room that those in use need."""
        return len(self._active) + self._idle() > self._room

    def _delay(self, now: float) -> float:
        if time.monotonic() - self._counted > RECOUNT_SECONDS:
            self._recount()
        return 0 if len(self._active) < self._room else math.inf

    def _recount(self) -> None:
        self._counted, limit = time.monotonic(), _limit()
        try:
            held = len(os.listdir("/dev/fd"))
        except OSError as error:
            held = limit if ran_out(error) else 0
        # Some of ours are not open yet or were closed by the server, so this gives only bounds.
        self._others = min(max(self._others, held - len(self._active) - self._idle()), held)
        self._room = max(int((limit - self._others) * SHARE), 1)


def ran_out(error: BaseException | None, depth: int = 10) -> bool:
    """Whether an error, or one that led to it, is that no file descriptor is left."""
    if error is None or not depth:
        return False
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    parts = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return any(ran_out(each, depth - 1) for each in (*parts, error.__cause__ or error.__context__))


def _limit() -> int:
    if sys.platform == "win32":  # which has no such limit on sockets
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit
