"""Hands a run's events to whoever listens. A listener never holds the run up."""

import asyncio
import logging
import weakref
from collections import deque
from collections.abc import Callable
from typing import Self

from fsm_agent.events import Event
from fsm_agent.providers.model import TextDelta

BACKLOG = 4_096  # events kept for a first reader that attaches late

_log = logging.getLogger(__name__)


class Reader:
    """Every event from the moment that it attached. Dropping it detaches it."""

    def __init__(self, listeners: "Listeners", events: deque[Event]) -> None:
        self._listeners = listeners
        self.events = events
        self.waiter: asyncio.Future[None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self.events:
            await self.wait()
        return self.events.popleft()

    async def wait(self) -> None:
        while not self.events:
            if self._listeners.closed:
                raise self._listeners.failure or StopAsyncIteration
            self.waiter = asyncio.get_running_loop().create_future()
            await self.waiter

    def wake(self) -> None:
        waiter, self.waiter = self.waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)


class TextReader:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        events = self._reader.events
        while True:
            if not events:
                await self._reader.wait()
            if isinstance(event := events.popleft(), TextDelta):
                return event.text


class Listeners:
    def __init__(self, *, backlog: bool) -> None:
        self.callbacks: list[Callable[[Event], object]] = []
        self.closed = False
        self.failure: BaseException | None = None
        self._readers: tuple[weakref.ref[Reader], ...] = ()
        self._backlog: deque[Event] | None = deque(maxlen=BACKLOG) if backlog else None

    def attach(self, *, from_start: bool = True) -> Reader:
        reader = Reader(self, deque())
        if from_start and self._backlog is not None:
            if len(self._backlog) == BACKLOG:
                _log.warning("A reader attached late, and gets only the last %d events.", BACKLOG)
            reader.events += self._backlog
            self._backlog = None
        self._readers = (*(each for each in self._readers if each()), weakref.ref(reader))
        return reader

    def publish(self, event: Event) -> None:
        if self.closed:
            return
        if self._backlog is not None:
            self._backlog.append(event)
        for reference in self._readers:
            if (reader := reference()) is not None:
                reader.events.append(event)
                if reader.waiter is not None:
                    reader.wake()
        for callback in self.callbacks:
            try:
                callback(event)
            except Exception as error:
                report_failure(error)

    def close(self, failure: BaseException | None = None) -> None:
        self.closed, self.failure = True, failure
        self.callbacks.clear()
        for reference in self._readers:
            if (reader := reference()) is not None:
                reader.wake()


def report_failure(error: BaseException) -> None:
    # Only the type: the message could quote anything that the event held.
    _log.warning("An on_event callback raised %s; the run goes on.", type(error).__name__)
