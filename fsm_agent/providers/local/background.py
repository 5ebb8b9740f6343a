"""Stops work on a thread when it is cancelled, and makes the process's exit wait for it."""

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
    """Raised in cancelled work. It is no `Exception`, which a library might swallow."""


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


def run_in_torch(stop: CancelSignal, function: Callable[[], T]) -> T:
    """Call `function`, and delay any exit until it ends: an exit inside torch aborts."""
    ended = threading.Event()
    _running.add(ended)
    forget = stop.listen(lambda: _delay_exit(ended))
    try:
        check(stop)
        return function()
    except BaseException as error:
        # Freeing a tensor runs in torch too, and the frames of a traceback hold some.
        error.__traceback__ = error.__context__ = None
        raise
    finally:
        forget()
        _running.remove(ended)
        ended.set()


def _delay_exit(ended: threading.Event) -> None:
    """Wait before the exit handlers run: torch shuts down badly if its import ends meanwhile."""
    with contextlib.suppress(RuntimeError):  # they have begun, and the one below waits
        threading.Thread(target=ended.wait, args=(EXIT_SECONDS,), daemon=False).start()


@atexit.register
def _wait_for_torch() -> None:
    _exiting.set()
    with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl+C exits at once
        for ended in list(_running):
            ended.wait(EXIT_SECONDS)
