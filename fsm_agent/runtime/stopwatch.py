"""The time that counts against the duration budget."""

import asyncio
from collections.abc import Callable


class Stopwatch:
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
