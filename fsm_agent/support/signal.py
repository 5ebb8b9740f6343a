"""A cancellation flag that any thread can set, and that threads and tasks can wait for."""

import asyncio
import contextlib
import threading
from collections.abc import Callable


class CancelSignal:
    """Cancels every run that was given it. Once raised it stays raised."""

    def __init__(self) -> None:
        self._raised = False
        self._listeners: dict[object, Callable[[], object]] = {}

    @property
    def cancelled(self) -> bool:
        return self._raised

    def cancel(self) -> None:
        """Raise the signal. It takes no lock, so it is safe in a signal handler too."""
        self._raised = True
        for key in list(self._listeners):
            self._notify(key)

    def listen(self, listener: Callable[[], object]) -> Callable[[], object]:
        """Call `listener` once, on the thread that cancels. Returns a function that undoes it."""
        key = object()
        self._listeners[key] = listener
        if self._raised:
            self._notify(key)
        return lambda: self._listeners.pop(key, None)

    def wait_sync(self, timeout: float | None = None) -> bool:
        """Block until the signal is raised or `timeout` seconds pass. True if it was raised."""
        raised = threading.Event()
        forget = self.listen(raised.set)
        try:
            return raised.wait(timeout)
        finally:
            forget()

    async def wait(self) -> None:
        """Wait until the signal is raised."""
        loop, raised = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
                loop.call_soon_threadsafe(raised.set)

        forget = self.listen(wake)
        try:
            await raised.wait()
        finally:
            forget()

    def _notify(self, key: object) -> None:
        if listener := self._listeners.pop(key, None):
            listener()
