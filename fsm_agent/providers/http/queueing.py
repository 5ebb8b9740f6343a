"""A queue for requests that must wait, shared by all the threads and event loops of a process."""

import abc
import asyncio
import bisect
import contextlib
import itertools
import math
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Generic, Protocol, TypeVar

CHECKS_A_SECOND = 100  # at most, by all who wait behind the first
SHORTEST_WAIT_SECONDS = 0.001  # a shorter timer may fire before the clock has moved

_numbers = itertools.count()


class IdleTimer(Protocol):
    since: float  # when the stream last showed life, on the loop's clock; infinity stops the timer


# Set around a stream, so that a provider can keep its own waiting out of the idle timeout.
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


class Ticket:
    """One request's place. A higher `priority` goes first, and among equals the earlier."""

    def __init__(self, priority: int = 0) -> None:
        self.rank = (-priority, next(_numbers))
        self.loop = asyncio.get_running_loop()
        self.admitted = False
        self.news: asyncio.Event | None = None  # only if it has had to wait

    @property
    def has_waited(self) -> bool:
        return self.news is not None

    def wake(self) -> None:
        if self.news is not None:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                self.loop.call_soon_threadsafe(self.news.set)


T = TypeVar("T", bound=Ticket)


class Queue(abc.ABC, Generic[T]):
    """A subclass says when the next request may go. Its state is guarded by `_lock`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waiting: list[T] = []
        self._active: set[T] = set()

    @abc.abstractmethod
    def _delay(self, now: float) -> float:
        """Seconds until the next request may go: 0 or less for now, infinity if one must leave."""

    async def _wait(self, ticket: T) -> None:
        """Return when the ticket is admitted. The caller must `_leave`, also if it is cancelled."""
        with self._lock:
            bisect.insort(self._waiting, ticket, key=_rank)
        while True:
            with self._lock:
                delay = self._advance(ticket.loop.time(), ticket)
                if ticket.admitted:
                    return
                # The first keeps the time. The others check rarely, in case its loop is blocked.
                seconds = 1 + len(self._waiting) / CHECKS_A_SECOND
                if self._waiting[0] is ticket:
                    seconds = min(seconds, max(delay, SHORTEST_WAIT_SECONDS))
                ticket.news = news = asyncio.Event()
            timer = ticket.loop.call_later(seconds, news.set)
            try:
                await news.wait()
            finally:
                timer.cancel()

    def _leave(self, ticket: T) -> None:
        with self._lock:
            self._active.discard(ticket)
            at = bisect.bisect_left(self._waiting, ticket.rank, key=_rank)
            if self._waiting[at : at + 1] == [ticket]:
                del self._waiting[at]
            if self._waiting:
                self._waiting[0].wake()

    def _advance(self, now: float, caller: T) -> float:
        """Admit all whose time has come, and return the delay of the next."""
        delay, moved = math.inf, False
        while self._waiting and (delay := self._delay(now)) <= 0:
            self._admit(self._next(), now)
            moved = True
        if moved and self._waiting and self._waiting[0] is not caller:
            self._waiting[0].wake()
        return delay

    def _next(self) -> T:
        return self._waiting.pop(0)

    def _admit(self, ticket: T, now: float) -> None:
        ticket.admitted = True
        if not ticket.loop.is_closed():
            self._active.add(ticket)
            ticket.wake()


def _rank(ticket: Ticket) -> tuple[int, int]:
    return ticket.rank
