"""Work on a thread that stops when it is abandoned, and that the process's exit waits for."""

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from fsm_agent.support.signal import CancelSignal

T = TypeVar("T")

POLL_SECONDS = 0.05
EXIT_SECONDS = 30.0

_running: set[threading.Event] = set()
_exiting = threading.Event()


class Abandoned(BaseException):
    """Unwinds work that nobody waits for. It is no `Exception`, which a library might swallow."""


def check(stop: CancelSignal) -> None:
    if stop.cancelled or _exiting.is_set():
        raise Abandoned


@contextlib.contextmanager
def holding(lock: threading.Lock, stop: CancelSignal) -> Iterator[None]:
    """Hold `lock`, unless the work is abandoned while it waits."""
    while not lock.acquire(timeout=POLL_SECONDS):
        check(stop)
    try:
        check(stop)
        yield
    finally:
        lock.release()


def natively(stop: CancelSignal, function: Callable[[], T]) -> T:
    """Do work inside torch. A daemon thread that is still there at exit aborts the process."""
    ended = threading.Event()
    _running.add(ended)
    forget = stop.listen(lambda: _delay_exit(ended))
    try:
        check(stop)
        return function()
    except BaseException as error:
        # Freeing a tensor is such work too, and the frames of a traceback hold some.
        error.__traceback__ = error.__context__ = None
        raise
    finally:
        forget()
        _running.remove(ended)
        ended.set()


def _delay_exit(ended: threading.Event) -> None:
    """Wait before the exit handlers run: an import that ends among them leaves torch half shut."""
    with contextlib.suppress(RuntimeError):  # they have begun, and the one below waits
        threading.Thread(target=ended.wait, args=(EXIT_SECONDS,), daemon=False).start()


@atexit.register
def _wait_for_native_work() -> None:
    _exiting.set()
    with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl+C insists
        for ended in list(_running):
            ended.wait(EXIT_SECONDS)
