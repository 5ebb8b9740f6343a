"""Lends clients to requests, and keeps idle ones for the next.

A stream has a client to itself, since one pool shared by hundreds of streams costs several times
the CPU. A connection belongs to the event loop that opened it, so each loop has its own shelf.
"""

import asyncio
import contextlib
import math
import os
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable

import httpx

from fsm_agent.providers.http.clients import KEEP_ALIVE_SECONDS, Client
from fsm_agent.providers.http.descriptors import Descriptors, ran_out
from fsm_agent.providers.http.queueing import Ticket, idle_timer_stopped

MAX_IDLE = 256  # for one model on one event loop
NO_DESCRIPTOR_SECONDS = 30.0  # how long to wait for one that only the rest of the program can free

_Stack = deque[tuple[float, Client]]  # each with the time of its return, the latest last


class _Shelf:
    """The idle clients of one event loop, by pool."""

    def __init__(self) -> None:
        self.stacks: dict[object, _Stack] = {}
        self.closed = False
        self.keeper = self._keep()
        self._clearing: set[asyncio.Task[None]] = set()

    async def _keep(self) -> AsyncIterator[None]:
        """Close the clients when the loop shuts down, which it shows only by closing generators."""
        try:
            yield
        finally:
            self.closed = True
            await asyncio.gather(*self._clearing, return_exceptions=True)
            for owner in list(self.stacks):
                await self.clear(owner)
            _shelves.pop(asyncio.get_running_loop(), None)

    async def clear(self, owner: object) -> None:
        """Close a pool's clients. If this is cancelled, the rest close with the loop."""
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


def _running_shelves() -> dict[asyncio.AbstractEventLoop, _Shelf]:
    """The shelves of running loops. A stopped loop cannot close its connections."""
    return {loop: shelf for loop, shelf in _shelves.copy().items() if loop.is_running()}


def _count_idle() -> int:
    shelves = _running_shelves().values()
    return sum(len(stack) for shelf in shelves for stack in shelf.stacks.copy().values())


def _start_counting() -> None:
    global _descriptors
    _descriptors = Descriptors(_count_idle)


_descriptors: Descriptors
_unconnected: set[Client] = set()  # borrowed clients for which the system has no descriptor
_start_counting()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_counting)


class Pool:
    """One model's clients. They are closed with it, when it is dropped, or with their loop."""

    def __init__(self, make: Callable[[], Client]) -> None:
        self._make = make
        self._owner = object()
        self._tickets: dict[Client, Ticket] = {}
        weakref.finalize(self, _abandon, self._owner).atexit = False

    async def borrow(self) -> Client:
        """A client, once there is room for its connection. `give_back` must follow."""
        ticket = Ticket()
        try:
            await _descriptors.enter(ticket)
            shelf = _shelves.get(ticket.loop)
            if shelf and (stack := shelf.stacks.get(self._owner)):
                client = stack.pop()[1]
            else:
                if _descriptors.is_exceeded():
                    await _close_idle()
                client = self._make()
        except BaseException:
            _descriptors.leave(ticket)
            raise
        self._tickets[client] = ticket
        return client

    async def give_back(self, client: Client, reusable: bool) -> None:
        ticket = self._tickets.pop(client)  # first, since it may be lent again before this returns
        try:
            await self._put_away(client, reusable)
        finally:
            _descriptors.leave(ticket)

    async def _put_away(self, client: Client, reusable: bool) -> None:
        shelf = await _current_shelf()
        if shelf.closed or not reusable or _descriptors.is_exceeded():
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


async def send(client: Client, request: httpx.Request) -> httpx.Response:
    """Send a request. If the system has no descriptor to connect with, wait for one first."""
    give_up = math.inf
    while True:
        try:
            return await client.send(request)
        except client.errors as error:
            now = time.monotonic()
            if not ran_out(error) or now > give_up:
                raise
        _unconnected.add(client)
        if give_up == math.inf or _descriptors.in_use() > len(_unconnected):
            give_up = now + NO_DESCRIPTOR_SECONDS
        try:
            with idle_timer_stopped():
                await _close_idle()
                await asyncio.sleep(0.1)
        finally:
            _unconnected.discard(client)


async def _close_idle() -> None:
    """Close this loop's oldest idle connection. If it has none, have other loops close theirs."""
    shelves = _running_shelves()
    own = shelves.pop(asyncio.get_running_loop(), None)
    if own and (stacks := [stack for stack in own.stacks.values() if stack]):
        await min(stacks, key=lambda stack: stack[0][0]).popleft()[1].aclose()
        return
    for owner in {owner for shelf in shelves.values() for owner in shelf.stacks.copy()}:
        _abandon(owner)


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
