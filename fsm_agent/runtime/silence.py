"""The idle timeout: how long a stream may go without a chunk."""

import asyncio
from types import TracebackType
from typing import Self

from fsm_agent.providers.http.queueing import idle_timer
from fsm_agent.providers.model import ModelError


class Silence:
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
