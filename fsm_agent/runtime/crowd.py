"""Limits how many tools run at once, and how many runs and model calls start at once."""

import asyncio
import weakref

AT_A_TIME = 8  # how many may take their turn in one round of the event loop
WAITING_SHARE = 0.1


class Cap:
    """Gives each event loop its own semaphore of this size."""

    def __init__(self, size: int) -> None:
        self._size = size
        # A semaphore refers to its loop, so it is kept only while a run has it.
        self._in_use = weakref.WeakValueDictionary[int, asyncio.Semaphore]()

    def places(self) -> asyncio.Semaphore:
        loop = id(asyncio.get_running_loop())
        if (semaphore := self._in_use.get(loop)) is None:
            semaphore = self._in_use[loop] = asyncio.Semaphore(self._size)
        return semaphore


STARTS, MODEL_CALLS = Cap(AT_A_TIME), Cap(AT_A_TIME)  # apart, so that newcomers delay no run


class Pace:
    """Lets a few tasks go on in each round of the event loop, so timers and sockets are served.

    The event loop runs all that is ready before it looks at those. A place is given back in the
    next round, so this limits how many begin together, and never how many are under way.
    """

    def __init__(self, cap: Cap = MODEL_CALLS) -> None:
        self._places = cap.places()
        self._waited = 0.0

    async def take_turn(self, budget: float = 0) -> None:
        """Wait for a place, unless waiting has used up its share of the duration `budget`."""
        loop = asyncio.get_running_loop()
        if budget and self._places.locked():
            start = loop.time()
            try:
                async with asyncio.timeout(budget * WAITING_SHARE - self._waited):
                    await self._places.acquire()
            except TimeoutError:
                return
            finally:
                self._waited += loop.time() - start
        else:
            await self._places.acquire()
        loop.call_soon(self._places.release)
