"""Delivers a run's events to readers, callbacks and tracers. None of them can delay the run."""

import asyncio
import logging
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, Self, TypeVar

from fsm_agent.conversation.messages import ToolCall
from fsm_agent.events import Event
from fsm_agent.providers.model import ModelError, Reply, Request, TextDelta
from fsm_agent.runtime.entries import Opening
from fsm_agent.tools import ToolResult

T = TypeVar("T")

BACKLOG = 4_096  # events kept for a first reader that attaches late

_log = logging.getLogger(__name__)


class Reader(Generic[T]):
    """An async iterator over what is published once it is attached. Dropping it detaches it."""

    def __init__(self, listeners: "Listeners") -> None:
        self._listeners = listeners
        self.items: deque[T] = deque()
        self.waiter: asyncio.Future[None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self.items:
            if self._listeners.closed:
                raise self._listeners.failure or StopAsyncIteration
            self.waiter = asyncio.get_running_loop().create_future()
            await self.waiter
        return self.items.popleft()

    def wake(self) -> None:
        waiter, self.waiter = self.waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)


class Listeners:
    """The readers and callbacks of one run. `backlog` keeps events for a reader that comes late."""

    def __init__(self, *, backlog: bool) -> None:
        self.callbacks: list[Callable[[Event], object]] = []
        self.closed = False
        self.failure: BaseException | None = None
        self._readers: list[tuple[weakref.ref[Reader[Any]], bool]] = []  # and whether of text alone
        self._backlog: deque[Event] | None = deque(maxlen=BACKLOG) if backlog else None

    def attach(self, *, from_start: bool = True) -> Reader[Event]:
        reader: Reader[Event] = self._new_reader(text_only=False)
        reader.items += self._take_backlog() if from_start else ()
        return reader

    def attach_to_text(self) -> Reader[str]:
        """A reader of text alone. It is filtered here, because waking a reader is costly."""
        reader: Reader[str] = self._new_reader(text_only=True)
        reader.items += (each.text for each in self._take_backlog() if isinstance(each, TextDelta))
        return reader

    def want_all_events(self) -> bool:
        of_events = any(not text_only for _, text_only in self._readers)
        return of_events or bool(self.callbacks) or self._backlog is not None

    def publish(self, event: Event) -> None:
        if self.closed:
            return
        if self._backlog is not None:
            self._backlog.append(event)
        for reference, text_only in self._readers:
            if (reader := reference()) is None:
                continue
            if not text_only:
                reader.items.append(event)
            elif isinstance(event, TextDelta):
                reader.items.append(event.text)
            else:
                continue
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
        for reference, _ in self._readers:
            if (reader := reference()) is not None:
                reader.wake()

    def _new_reader(self, *, text_only: bool) -> Reader[Any]:
        reader = Reader[Any](self)
        alive = [each for each in self._readers if each[0]() is not None]
        self._readers = [*alive, (weakref.ref(reader), text_only)]
        return reader

    def _take_backlog(self) -> Collection[Event]:
        backlog, self._backlog = self._backlog or (), None
        if len(backlog) == BACKLOG:
            _log.warning("A reader attached late, and gets only the last %d events.", BACKLOG)
        return backlog


def report_failure(error: BaseException) -> None:
    # Only the type: the message could quote anything that the event held.
    _log.warning("An on_event callback raised %s; the run goes on.", type(error).__name__)


_NO_SCOPE = nullcontext(lambda _: None)


class Tracer:
    """The base of tracers, which traces nothing. Each context gives a function for the outcome."""

    active = False

    def keeping_out(self, secrets: Iterable[str]) -> "Tracer":
        """The tracer for a run that has these keys."""
        return self

    def run(self, opening: Opening) -> AbstractContextManager[Callable[[Event], None]]:
        return _NO_SCOPE

    def model_call(
        self, model: str, request: Request
    ) -> AbstractContextManager[Callable[[Reply | ModelError], None]]:
        return _NO_SCOPE

    def tool_call(self, call: ToolCall) -> AbstractContextManager[Callable[[ToolResult], None]]:
        return _NO_SCOPE
