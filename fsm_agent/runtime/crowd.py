"""What keeps many runs at once from taking all of a process: a cap, and a pace."""

import asyncio
import weakref

AT_A_TIME = 8  # how many may take their turn in one round of the event loop


class Cap:
    """A number of places, which each event loop has for itself."""

    def __init__(self, size: int) -> None:
        self._size = size
        # A semaphore refers to its loop, so it is kept only while a run has it.
        self._in_use = weakref.WeakValueDictionary[int, asyncio.Semaphore]()

    def places(self) -> asyncio.Semaphore:
        loop = id(asyncio.get_running_loop())
        if (semaphore := self._in_use.get(loop)) is None:
            semaphore = self._in_use[loop] = asyncio.Semaphore(self._size)
        return semaphore


_ROUND = Cap(AT_A_TIME)


class Pace:
    """Lets a crowd through a few at a time, with timers and sockets served in between.

    The event loop runs all that is ready before it looks at either. A place is given back in the
    next round, so this limits how many begin together, and never how many are under way.
    """

    def __init__(self) -> None:
        self._places = _ROUND.places()

    async def take_turn(self) -> None:
        await self._places.acquire()
        asyncio.get_running_loop().call_soon(self._places.release)
