"""Limits on time and on concurrency: the duration budget, idle streams, and crowds of runs."""

import asyncio
import functools
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Self

from fsm_agent.providers.http import descriptors
from fsm_agent.providers.http.idle_timer import idle_timer
from fsm_agent.providers.model import ModelError

AT_A_TIME = 8  # how many may take their turn in one round of the event loop
WAITING_SHARE = 0.1


class Cap:
    """Gives each event loop its own semaphore of this size."""

    def __init__(self, size: int) -> None:
        self._size = size
        # A semaphore refers to its loop, so it is kept only while a run has it.
        self._in_use = weakref.WeakValueDictionary[int, asyncio.Semaphore]()

    def places(self) -> asyncio.Semaphore:
        loop = id(asyncio.get_running_loop())
        if (semaphore := self._in_use.get(loop)) is None:
            semaphore = self._in_use[loop] = asyncio.Semaphore(self._size)
        return semaphore


STARTS, MODEL_CALLS = Cap(AT_A_TIME), Cap(AT_A_TIME)  # apart, so that newcomers delay no run


@functools.cache
def journal_cap() -> Cap:
    """Limits open journals to a third of the file descriptors, leaving the rest for connections."""
    return Cap(max(descriptors.limit() // 3, 1))


class Pace:
    """Lets a few tasks go on in each round of the event loop, so timers and sockets are served.

    The event loop runs all that is ready before it looks at those. A place is given back in the
    next round, so this limits how many begin together, and never how many are under way.
    """

    def __init__(self, cap: Cap = MODEL_CALLS) -> None:
        self._places = cap.places()
        self._waited = 0.0

    async def take_turn(self, budget: float = 0) -> None:
        """Wait for a place, unless waiting has used up its share of the duration `budget`."""
        loop = asyncio.get_running_loop()
        if budget and self._places.locked():
            start = loop.time()
            try:
                async with asyncio.timeout(budget * WAITING_SHARE - self._waited):
                    await self._places.acquire()
            except TimeoutError:
                return
            finally:
                self._waited += loop.time() - start
        else:
            await self._places.acquire()
        loop.call_soon(self._places.release)


class IdleTimeout:
    """Raises a `ModelError` in its block once `since` is `seconds` old. 0 seconds turns it off.

    The reader moves `since` at each chunk, which costs far less than moving a timer.
    A provider that waits for a connection finds this in `idle_timer`, and sets `since` to infinity.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._loop = seconds, asyncio.get_running_loop()
        self._limit = asyncio.timeout(None)
        self._timer: asyncio.TimerHandle | None = None
        self.since = self._loop.time()

    async def __aenter__(self) -> Self:
        await self._limit.__aenter__()
        if self._seconds:
            self._set_timer()
        self._token = idle_timer.set(self)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        idle_timer.reset(self._token)
        if self._timer is not None:
            self._timer.cancel()
        try:
            await self._limit.__aexit__(kind, error, traceback)
        except TimeoutError:
            raise ModelError(f"The model sent nothing for {self._seconds:g} s.", "retry") from None

    def _set_timer(self) -> None:
        since = min(self.since, self._loop.time())
        self._timer = self._loop.call_at(since + self._seconds, self._check, since)

    def _check(self, since: float) -> None:
        if self.since == since:
            self._limit.reschedule(self._loop.time())
        else:
            self._set_timer()


class Stopwatch:
    """Counts the time of the duration budget, and calls `on_deadline` when that runs out."""

    def __init__(self, elapsed: float, limit: float, on_deadline: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._banked, self._limit, self._on_deadline = elapsed, limit, on_deadline
        self._since: float | None = None
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def elapsed(self) -> float:
        running = 0 if self._since is None else self._loop.time() - self._since
        return round((self._banked + running) * 1e6) / 1e6  # far quicker than round(..., 6)

    def start(self) -> None:
        if self._since is None:
            self._since = self._loop.time()
            if self._limit:
                left = max(self._limit - self._banked, 0)  # Temporal refuses a negative delay
                self._alarm = self._loop.call_later(left, self._on_deadline)

    def stop(self) -> None:
        self._banked, self._since = self.elapsed, None
        if self._alarm is not None:
            self._alarm.cancel()
