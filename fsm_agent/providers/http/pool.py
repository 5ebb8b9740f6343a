"""Lends clients to requests, as many as the file descriptors allow, and keeps idle ones for reuse.

A stream has a client to itself, since one pool shared by hundreds of streams costs several times
the CPU. A connection belongs to the event loop that opened it, so idle clients are kept by loop.
"""

import asyncio
import contextlib
import functools
import logging
import math
import os
import time
import weakref
from collections.abc import AsyncIterator, Callable

import httpx

from fsm_agent.providers.http.clients import KEEP_ALIVE_SECONDS, Client
from fsm_agent.providers.http.descriptors import Allowance, ran_out
from fsm_agent.providers.http.idle_timer import idle_timer_stopped

MAX_IDLE = 256  # on one event loop
MAX_REOPENINGS = 3  # only a user's client can hold more than one stale connection
NO_DESCRIPTOR_SECONDS = 30.0  # how long to wait for one that only the rest of the program can free
POLL_SECONDS = 0.02

_DROPS = (httpx.NetworkError, httpx.RemoteProtocolError)  # what a closed connection raises


class _LoopClients:
    """The idle clients of one event loop, and the queue of its requests that wait for one."""

    def __init__(self) -> None:
        self.idle: dict[Client, tuple[object, float]] = {}  # its owner and expiry, oldest first
        self.queue = asyncio.Lock()  # its holder polls for room, which any thread may make
        self.finalizer = self._close_at_shutdown()
        self._discarded: list[Client] = []
        self._closer: asyncio.Task[None] | None = None

    async def _close_at_shutdown(self) -> AsyncIterator[None]:
        """This is a generator because closing those is the only sign of a loop's shutdown."""
        try:
            yield
        finally:
            _loops.pop(asyncio.get_running_loop(), None)
            self._discarded += self.idle
            self.idle.clear()
            await self.close_discarded()

    def discard(self, client: Client) -> None:
        """Close an idle client soon, or with the loop if that ends first."""
        del self.idle[client]
        self._discarded.append(client)
        if self._closer is None or self._closer.done():
            self._closer = asyncio.create_task(self.close_discarded())

    def discard_all(self, owner: object | None) -> None:
        for client in [each for each, (its, _) in self.idle.items() if owner in (its, None)]:
            self.discard(client)

    async def close_discarded(self) -> None:
        while self._discarded:
            await self._discarded.pop().aclose()
        if self._closer and self._closer is not asyncio.current_task():
            await asyncio.wait([self._closer])


def _count_clients() -> int:
    """All that are lent or idle. Those of a stopped loop are left out: it cannot close them."""
    return len(_lent) + sum(len(own.idle) for at, own in _loops.copy().items() if at.is_running())


# Held here and not by the pools, so that the collector never finds an open connection.
_loops: dict[asyncio.AbstractEventLoop, _LoopClients] = {}
_lent: set[Client] = set()
_unconnected: set[Client] = set()  # lent clients for which the system has no descriptor
_allowance = Allowance(_count_clients)
if hasattr(os, "register_at_fork"):  # a child has none of the threads that would give them back
    os.register_at_fork(after_in_child=_lent.clear)


class Pool:
    """One model's clients. They are closed with it, when it is dropped, or with their loop."""

    def __init__(self, make: Callable[[], Client]) -> None:
        self._make = make
        self._owner = object()
        weakref.finalize(self, _discard_on_all_loops, self._owner).atexit = False

    async def borrow(self) -> Client:
        """A client, once there is room for its connection. `give_back` must follow."""
        own = await _loop_clients()
        if own.queue.locked() or len(_lent) >= _allowance.size():
            _warn_of_waiting()
            with idle_timer_stopped():
                async with own.queue:
                    while len(_lent) >= _allowance.size():
                        await asyncio.sleep(POLL_SECONDS)
        for client, (owner, _) in reversed(own.idle.items()):
            if owner is self._owner:
                _lent.add(client)
                del own.idle[client]
                return client
        _lent.add(client := self._make())
        try:
            if _count_clients() > _allowance.size():
                await _free_a_descriptor(own)
        except BaseException:
            _lent.discard(client)
            raise
        return client

    async def give_back(self, client: Client, reusable: bool) -> None:
        _lent.discard(client)
        own = _loops.get(asyncio.get_running_loop())  # None once the loop is shutting down
        if own is None or not reusable or _count_clients() >= _allowance.size():
            await client.aclose()
            return
        now = time.monotonic()
        own.idle[client] = self._owner, now + KEEP_ALIVE_SECONDS
        while own.idle[oldest := next(iter(own.idle))][1] < now or len(own.idle) > MAX_IDLE:
            own.discard(oldest)

    async def aclose(self) -> None:
        if own := _loops.get(asyncio.get_running_loop()):
            own.discard_all(self._owner)
            await own.close_discarded()
        _discard_on_all_loops(self._owner)


async def send(client: Client, request: httpx.Request) -> httpx.Response:
    """Send a request. Reopen a reused connection that was closed, and wait for a descriptor."""
    reopenings, give_up = 0, math.inf
    while True:
        try:
            return await client.send(request)
        except client.errors as error:
            if isinstance(error, _DROPS) and client.reused and reopenings < MAX_REOPENINGS:
                reopenings += 1
                continue
            if not ran_out(error) or time.monotonic() > give_up:
                raise
        _unconnected.add(client)
        try:
            if give_up == math.inf or len(_lent) > len(_unconnected):
                give_up = time.monotonic() + NO_DESCRIPTOR_SECONDS
            with idle_timer_stopped():
                await _free_a_descriptor(await _loop_clients())
                await asyncio.sleep(0.1)
        finally:
            _unconnected.discard(client)


@functools.cache  # so that it is logged once
def _warn_of_waiting() -> None:
    logging.getLogger(__name__).warning(
        "File descriptors allow only %d connections, so model calls wait for one. "
        "Raise `ulimit -n` to have more at once.",
        _allowance.size(),
    )


async def _free_a_descriptor(own: _LoopClients) -> None:
    """Close this loop's oldest idle connection. If it has none, have other loops close theirs."""
    if own.idle:
        own.discard(next(iter(own.idle)))
        await own.close_discarded()  # before the next is opened
    else:
        _discard_on_all_loops(None)


async def _loop_clients() -> _LoopClients:
    loop = asyncio.get_running_loop()
    if loop not in _loops:
        for other in _loops.copy():
            if other.is_closed():  # by hand, without shutting its generators down
                _loops.pop(other, None)
        _loops[loop] = _LoopClients()
        await anext(_loops[loop].finalizer)
    return _loops[loop]


def _discard_on_all_loops(owner: object | None) -> None:
    """Close one pool's idle clients, or all. The collector may call this on any thread."""
    for loop, clients in _loops.copy().items():
        if clients.idle and (owner or loop.is_running()):
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(clients.discard_all, owner)
