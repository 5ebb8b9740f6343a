"""Idle clients, kept for the next request.

A stream has a client to itself, since one pool shared by hundreds of streams costs several times
the CPU. A connection belongs to the event loop that opened it, so each loop has its own shelf.
"""

import asyncio
import contextlib
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable

from fsm_agent.providers.http.clients import KEEP_ALIVE_SECONDS, Client

MAX_IDLE = 256  # for one model on one event loop

_Stack = deque[tuple[float, Client]]  # each with the time of its return, the latest last


class _Shelf:
    """The idle clients of one event loop, by pool."""

    def __init__(self) -> None:
        self.stacks: dict[object, _Stack] = {}
        self.closed = False
        self.keeper = self._keep()
        self._clearing: set[asyncio.Task[None]] = set()

    async def _keep(self) -> AsyncIterator[None]:
        """A loop that shuts down closes its open generators. It gives no other notice."""
        try:
            yield
        finally:
            self.closed = True
            await asyncio.gather(*self._clearing, return_exceptions=True)
            for owner in list(self.stacks):
                await self.clear(owner)
            _shelves.pop(asyncio.get_running_loop(), None)

    async def clear(self, owner: object) -> None:
        """Whatever a cancellation leaves here is still closed when the loop shuts down."""
        while stack := self.stacks.get(owner):
            await stack.pop()[1].aclose()
        self.stacks.pop(owner, None)

    def clear_soon(self, owner: object) -> None:
        if not self.closed:
            task = asyncio.create_task(self.clear(owner))
            self._clearing.add(task)
            task.add_done_callback(self._clearing.discard)


# Held here and not by the pools, so that the collector never finds an open connection.
_shelves: dict[asyncio.AbstractEventLoop, _Shelf] = {}


class Pool:
    """One model's clients. They are closed with it, when it is dropped, or with their loop."""

    def __init__(self, make: Callable[[], Client]) -> None:
        self._make = make
        self._owner = object()
        weakref.finalize(self, _abandon, self._owner).atexit = False

    def borrow(self) -> Client:
        shelf = _shelves.get(asyncio.get_running_loop())
        stack = shelf.stacks.get(self._owner) if shelf else None
        return stack.pop()[1] if stack else self._make()

    async def give_back(self, client: Client) -> None:
        shelf = await _current_shelf()
        if shelf.closed:
            await client.aclose()
            return
        stack, now = shelf.stacks.setdefault(self._owner, deque()), time.monotonic()
        stack.append((now, client))
        while stack and (len(stack) > MAX_IDLE or now - stack[0][0] > KEEP_ALIVE_SECONDS):
            await stack.popleft()[1].aclose()

    async def aclose(self) -> None:
        if shelf := _shelves.get(asyncio.get_running_loop()):
            await shelf.clear(self._owner)
        _abandon(self._owner)


async def _current_shelf() -> _Shelf:
    loop = asyncio.get_running_loop()
    if loop not in _shelves:
        for other in _shelves.copy():
            if other.is_closed():  # by hand, without shutting its generators down
                _shelves.pop(other, None)
        _shelves[loop] = _Shelf()
        await anext(_shelves[loop].keeper)
    return _shelves[loop]


def _abandon(owner: object) -> None:
    """Have every loop close a pool's clients. The collector may call this on any thread."""
    for loop, shelf in _shelves.copy().items():
        if owner in shelf.stacks:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(shelf.clear_soon, owner)
