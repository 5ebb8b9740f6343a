"""Work on a thread that stops when it is abandoned, and that the process's exit waits for."""

import atexit
import contextlib
import threading
import traceback
from collections.abc import Iterator

from fsm_agent.support.signal import CancelSignal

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


@contextlib.contextmanager
def native(stop: CancelSignal) -> Iterator[None]:
    """Mark work inside torch. A daemon thread that is still there at exit aborts the process."""
    ended = threading.Event()
    _running.add(ended)
    try:
        check(stop)
        yield
    except BaseException as error:
        # Freeing a tensor is native work too, and these frames hold some.
        for each in (error, error.__context__):
            traceback.clear_frames(each.__traceback__ if each else None)
        raise
    finally:
        _running.remove(ended)
        ended.set()


@atexit.register
def _wait_for_native_work() -> None:
    _exiting.set()
    with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl+C insists
        for ended in list(_running):
            ended.wait(EXIT_SECONDS)
