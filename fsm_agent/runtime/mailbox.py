"""The queue of a live run. It orders the entries from handlers, timers and other threads."""

import asyncio
import contextlib
import logging
import threading
from collections import deque

from fsm_agent.conversation.messages import Message
from fsm_agent.core import events
from fsm_agent.core.effects import Queue
from fsm_agent.runtime.entries import Entry

CAPACITY: dict[Queue, int] = {"steering": 256, "follow_up": 64}

# An exception ends the loop with it, None suspends the loop, and a future marks a place in line.
Item = Entry | BaseException | asyncio.Future[None] | None

_log = logging.getLogger(__name__)


class Mailbox:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._items: deque[Item] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._lock = threading.RLock()  # re-entrant, because a signal handler may cancel
        self._open = True
        self._undelivered: dict[Queue, list[Message]] = {queue: [] for queue in CAPACITY}

    def post(self, item: Item) -> None:
        self._items.append(item)
        self._wake()

    def post_from_thread(self, entry: Entry) -> bool:
        with self._lock:
            if not self._open:
                return False
            self._items.append(entry)
        with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
            self._loop.call_soon_threadsafe(self._wake)
        return True

    def offer(self, queue: Queue, message: Message) -> bool:
        event = events.Steer() if queue == "steering" else events.FollowUp()
        with self._lock:
            waiting = self._undelivered[queue]
            if len(waiting) >= CAPACITY[queue]:
                _log.warning(
                    "The %s queue is full (%d): a message was dropped.", queue, len(waiting)
                )
                return False
            if accepted := self.post_from_thread(Entry(event, message)):
                waiting.append(message)
            return accepted

    def clear(self, *, steering: bool, follow_ups: bool) -> None:
        with self._lock:
            self.post_from_thread(Entry(events.Clear(steering=steering, follow_ups=follow_ups)))
            if steering:
                self._undelivered["steering"].clear()
            if follow_ups:
                self._undelivered["follow_up"].clear()

    def hold(self, queue: Queue, messages: deque[Message]) -> None:
        """Count the steering or follow-ups that a resumed run already has queued."""
        with self._lock:
            self._undelivered[queue][:0] = messages

    def delivered(self, queue: Queue, message: Message) -> None:
        with self._lock:
            waiting = self._undelivered[queue]
            if waiting and waiting[0] is message:  # else the queue was cleared meanwhile
                del waiting[0]

    async def take(self) -> Entry | None:
        while True:
            while not self._items:
                self._waiter = self._loop.create_future()
                await self._waiter
            item = self._items.popleft()
            if isinstance(item, BaseException):
                raise item
            if item is None and self._stays_open():
                continue
            if not isinstance(item, asyncio.Future):
                return item
            if not item.done():
                item.set_result(None)

    async def settle(self) -> None:
        """Wait until the queue is empty, so that a task made now starts before the next step."""
        while self._items:
            self.post(place := self._loop.create_future())
            await place

    def close(self) -> list[Message]:
        """Take nothing more. Gives the input that was accepted and never delivered."""
        with self._lock:
            self._open = False
            self._items.clear()
            return [message for queue in self._undelivered.values() for message in queue]

    def _stays_open(self) -> bool:
        """Close for a suspension, unless more was posted after it: then suspend after that."""
        with self._lock:
            self._open = bool(self._items)
            if self._open:
                self._items.append(None)
            return self._open

    def _wake(self) -> None:
        if self._items and self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
