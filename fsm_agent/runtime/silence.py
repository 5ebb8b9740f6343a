"""The limit on how long a stream may say nothing."""

import asyncio
from types import TracebackType
from typing import Self

from fsm_agent.providers.model import ModelError


class Silence:
    """Interrupts its block once `since` is `seconds` old, unless that is 0.

    The reader moves `since` at each chunk, which costs far less than moving a timer.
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
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._timer is not None:
            self._timer.cancel()
        try:
            await self._limit.__aexit__(kind, error, traceback)
        except TimeoutError:
            raise ModelError(f"The model sent nothing for {self._seconds:g} s.", "retry") from None

    def _set_timer(self) -> None:
        self._timer = self._loop.call_at(self.since + self._seconds, self._check, self.since)

    def _check(self, since: float) -> None:
        if self.since == since:
            self._limit.reschedule(self._loop.time())
        else:
            self._set_timer()
