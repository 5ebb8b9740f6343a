"""Makes the runs that share a model share its rate limit.

A 429 pauses them all. After the pause one request, the probe, goes alone. If it is not refused, the
others follow at the pace that was being served. Nothing is sent again here: each refusal goes to
its run's machine and uses a retry, so runs with few retries left get the safest turns.
"""

import asyncio
import bisect
import contextlib
import logging
import math
import threading
import weakref
from collections import deque
from collections.abc import Hashable
from typing import Protocol

from attrs import define

from fsm_agent.providers.http.pacing import Attempt, Pacing
from fsm_agent.providers.model import Model, ModelError, Reply

LONGEST_PAUSE_SECONDS = 300.0  # a run that would wait longer asks the provider itself
CHECKS_A_SECOND = 100  # at most, by all who wait behind the first
SHORTEST_WAIT_SECONDS = 0.001  # a shorter timer may fire before the clock has moved

_log = logging.getLogger(__name__)


class Run(Protocol):
    @property
    def ended(self) -> bool: ...


class Call:
    """A model call of a run that has used `retries`, and has `seconds_left` of its budget."""

    def __init__(self, run: Run, retries: int, base_seconds: float, seconds_left: float) -> None:
        self.run, self.retries, self.loop = run, retries, asyncio.get_running_loop()
        self.unit = max(base_seconds, 0.05)  # pauses scale with the run's own back-off
        self.deadline = self.loop.time() + seconds_left
        self.attempt = Attempt()
        self.has_waited = False
        self._woken = asyncio.Event()

    def can_wait(self, now: float, until: float) -> bool:
        return until <= min(self.deadline, now + LONGEST_PAUSE_SECONDS)

    async def sleep(self, seconds: float) -> None:
        """Wait for this long, or until `wake` is called on any thread."""
        self.has_waited = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
        self._woken.clear()

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # its loop has closed
            self.loop.call_soon_threadsafe(self._woken.set)


@define
class _Pause:
    """From a refusal until a request is accepted again."""

    start: float
    end: float = 0  # when the next probe may go
    probe: Attempt | None = None  # the request that went alone, to see if the limit still holds
    probes: int = 0
    probe_seconds: float = 0  # a probe that is not refused in this time counts as accepted
    futile: bool = False  # waiting has not helped, so each run is left to its own retries


class RateLimit:
    """One model's limit. It delays calls only while another run is waiting, or was just refused."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.RLock()  # runs on any thread share all that follows
        self._waiting: list[Call] = []  # the most retries first, and among equals the earliest
        self._active: set[Call] = set()
        self._history = deque[Attempt](maxlen=10_000)
        self._refused = weakref.WeakSet[Run]()
        self._pause: _Pause | None = None
        self._pacing: Pacing | None = None
        self._warned_until = -math.inf

    async def enter(self, call: Call) -> None:
        """Wait until the call may be sent. `leave` must follow, also after a cancellation."""
        with self._lock:
            now = call.loop.time()
            self._refused.discard(call.run)
            if not self._waiting and all(run.ended for run in self._refused):
                self._pause = self._pacing = None
            pause = self._pause
            if not (pause or self._pacing) or (pause and not call.can_wait(now, pause.end)):
                self._start(call, now)
                return
            if pause and pause.end > max(now, self._warned_until):
                self._warned_until = pause.end + 60
                _log.warning(
                    "%s is rate limited (HTTP 429). Its runs wait %.1f s, and then take turns.",
                    self._name,
                    pause.end - now,
                )
            bisect.insort(self._waiting, call, key=lambda each: -each.retries)
        while True:
            with self._lock:
                delay = self._start_due(call.loop.time())
                if call in self._active:
                    return
                # The first keeps the time. The others check rarely, in case its loop is blocked.
                seconds = 1 + len(self._waiting) / CHECKS_A_SECOND
                if self._waiting[0] is call:
                    seconds = min(seconds, max(delay, SHORTEST_WAIT_SECONDS))
            await call.sleep(seconds)

    def leave(self, call: Call, outcome: Reply | ModelError | None) -> None:
        with self._lock:
            call.attempt.end = now = call.loop.time()
            self._active.discard(call)
            if call.attempt.start == math.inf:  # it was cancelled while it waited
                self._waiting.remove(call)
            if isinstance(outcome, ModelError) and (outcome.status, outcome.kind) == (429, "retry"):
                call.attempt.refused = True
                self._refused.add(call.run)
                # A request from before the last pause says nothing about the pace since.
                if not self._pacing or call.attempt.start >= self._pacing.since:
                    self._extend_pause(call, outcome.retry_after, now)
            elif isinstance(outcome, Reply) and self._pause and self._pause.futile:
                self._pause = self._pacing = None
            if self._waiting:
                self._waiting[0].wake()

    def _extend_pause(self, call: Call, asked: float | None, now: float) -> None:
        pause = self._pause = self._pause or _Pause(call.attempt.start)
        seconds = call.unit * 2 ** min(pause.probes - 3, 3)
        pause.end = max(pause.end, now + seconds, now + asked if asked and asked < math.inf else 0)
        pause.probe = None
        pause.probe_seconds = min(max(3 * (now - call.attempt.start), call.unit / 8), call.unit)
        if pause.probes >= 3 and not self._active:
            # A limit that has served some may count by the minute. Otherwise wait as one run would.
            patience = 7 if all(each.refused for each in self._history) else 64
            pause.futile |= now - pause.start > patience * call.unit
        for other in [each for each in self._waiting if not each.can_wait(now, pause.end)]:
            self._waiting.remove(other)
            self._start(other, now)
            other.wake()

    def _start_due(self, now: float) -> float:
        """Start all calls whose time has come, and return the delay of the next."""
        delay = math.inf
        while self._waiting and (delay := self._delay(now)) <= 0:
            self._start(call := self._next(), now)
            if self._pause:
                self._pause.probe = call.attempt
                self._pause.probes += 1
            elif self._pacing:
                self._pacing.count(now)
            for each in (call, *self._waiting[:1]):
                each.wake()
        return delay

    def _delay(self, now: float) -> float:
        """Seconds until the next call may go: 0 or less for now, infinity if one must end first."""
        if pause := self._pause:
            if pause.futile:
                return 0
            if (probe := pause.probe) is None:
                return pause.end - now
            if (left := min(probe.end, probe.start + pause.probe_seconds) - now) > 0:
                return left
            self._pacing = Pacing.measured(self._history, pause.start, probe.start, self._pacing)
            self._pacing.count(probe.start)
            self._pause = None
        return self._pacing.delay(now, len(self._active)) if self._pacing else 0

    def _next(self) -> Call:
        """Choose the next call: the one refused most often, with two exceptions.

        The probe is the one refused least. Those refused twice or more go just after a pause,
        or when nobody else is waiting.
        """
        if self._pause:
            return self._waiting.pop()
        if self._pacing and not self._pacing.is_fresh():
            others = (at for at, call in enumerate(self._waiting) if call.retries < 2)
            return self._waiting.pop(next(others, 0))
        return self._waiting.pop(0)

    def _start(self, call: Call, now: float) -> None:
        if not call.loop.is_closed():  # or it would never leave
            self._active.add(call)
        call.attempt.start = now
        self._history.append(call.attempt)


_limits = weakref.WeakValueDictionary[Hashable, RateLimit]()
_limits_lock = threading.Lock()


def shared_by(model: Model, name: str) -> RateLimit:
    """The limit of all models with this one's `rate_limit_key`. It lasts while a run holds it."""
    loop = asyncio.get_running_loop()
    # Times on a loop with a clock of its own, such as a virtual one, mean nothing on another.
    own_clock = isinstance(loop, asyncio.BaseEventLoop) and (
        type(loop).time is not asyncio.BaseEventLoop.time
    )
    key = (getattr(model, "rate_limit_key", None) or id(model), own_clock and id(loop))
    with _limits_lock:
        if (limit := _limits.get(key)) is None:
            limit = _limits[key] = RateLimit(name)
        return limit
