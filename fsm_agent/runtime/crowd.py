"""What keeps many runs at once from taking all of a process: a cap, and a pace."""

import asyncio
import weakref
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

AT_A_TIME = 8  # how many may pass `take_turn` in one round of the event loop


class Cap:
    """A limit on how many hold a place at once, on each event loop. 0 is no limit."""

    def __init__(self, size: int) -> None:
        self._size = size
        # A semaphore refers to its loop, so it is kept only while it is held or waited for.
        self._in_use = weakref.WeakValueDictionary[int, asyncio.Semaphore]()

    def place(self) -> AbstractAsyncContextManager[Any]:
        return self.semaphore() if self._size else nullcontext()

    def semaphore(self) -> asyncio.Semaphore:
        loop = id(asyncio.get_running_loop())
        if (semaphore := self._in_use.get(loop)) is None:
            semaphore = self._in_use[loop] = asyncio.Semaphore(self._size)
        return semaphore


_ROUND = Cap(AT_A_TIME)


async def take_turn() -> None:
    """Let a crowd through a few at a time, with timers and sockets served in between.

    The event loop runs all that is ready before it looks at either. A place is given back in the
    next round, so this limits how many begin together, and never how many are under way.
    """
    semaphore = _ROUND.semaphore()
    await semaphore.acquire()
    asyncio.get_running_loop().call_soon(semaphore.release)
