"""An event loop whose clock jumps to its next timer, so that waiting takes no time."""

import asyncio
import contextlib
import math
import selectors
import sys
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fsm_agent.errors import FsmAgentError
from fsm_agent.support.threads import in_thread

T = TypeVar("T")

CLOSING_SECONDS = 10.0  # of virtual time, for tasks that are left at the end


class DeadlockError(FsmAgentError):
    """Nothing can move on the virtual clock, or it has taken too much real time."""


def run_virtual(job: Coroutine[Any, Any, T], *, patience: float = 60) -> T:
    """Like `asyncio.run`, on a clock that starts at 0 and stands still while a thread is awaited.

    It raises `DeadlockError` when no timer or thread is left to wait for, and after `patience`
    seconds of real time.
    """
    with contextlib.suppress(RuntimeError):  # which says that no loop is running
        asyncio.get_running_loop()
        job.close()
        raise FsmAgentError("The virtual clock has its own event loop: call it from sync code.")
    loop = _Loop(_Clock(patience))
    try:
        return loop.run_until_complete(job)
    finally:
        loop.shut_down()


class _Clock(selectors.DefaultSelector):
    """The loop asks its selector to sleep until the next timer. This one moves the time instead."""

    def __init__(self, patience: float) -> None:
        super().__init__()
        self.now = 0.0
        self.threads: set[asyncio.Future[Any]] = set()
        self._patience = patience
        self.renew()

    def renew(self) -> None:
        self._give_up_at = time.monotonic() + self._patience

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        left = self._give_up_at - time.monotonic()
        if left <= 0:
            cause = "A thread is still working" if self.threads else "It is still going"
            raise DeadlockError(f"{cause} after {self._patience:g} s of real time.")
        if timeout != 0 and self.threads:
            return super().select(left)
        if (ready := super().select(0)) or timeout == 0:
            return ready
        if timeout is None:
            raise DeadlockError(f"Every task is waiting at {self.now:g} s, and no timer is set.")
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: _Clock) -> None:
        self._clock = clock
        super().__init__(clock)

    @property
    def _clock_resolution(self) -> float:
        """A timer fires when it is due before the time plus this, so the sum must be later."""
        return max(1e-9, math.ulp(self._clock.now))

    @_clock_resolution.setter
    def _clock_resolution(self, _: float) -> None:
        """Ignore the system's resolution: it can be 16 ms, and timers fire early by it."""

    def time(self) -> float:
        return self._clock.now

    def create_future(self) -> asyncio.Future[Any]:
        # `in_thread` is recognised by its frame, so that it needs no branch for tests.
        future = super().create_future()
        return self._held(future) if sys._getframe(1).f_code is in_thread.__code__ else future

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        return self._held(super().run_in_executor(executor, func, *args))

    def shut_down(self) -> None:
        self._clock.renew()
        try:
            for task in (tasks := asyncio.all_tasks(self)):
                task.cancel()
            if tasks:
                self.run_until_complete(asyncio.wait(tasks, timeout=CLOSING_SECONDS))
            self.run_until_complete(self.shutdown_asyncgens())
        finally:
            self.close()

    def _held(self, future: asyncio.Future[T]) -> asyncio.Future[T]:
        self._clock.threads.add(future)
        future.add_done_callback(self._clock.threads.discard)
        return future
