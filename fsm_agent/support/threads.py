"""Blocking calls on daemon threads.

The standard executors join their threads at exit, so one call that hangs would hang the process.
"""

import asyncio
import contextlib
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 5.0
RETRY_SECONDS = 0.02

_NAME = "fsm-agent"

_Job = Callable[[], Callable[[], None]]  # does the work, and returns a function that reports it
_idle: list[queue.SimpleQueue[_Job]] = []
_scarce = threading.Event()  # the system has refused a thread, so none is kept idle from then on

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Await a blocking call. Cancelling the wait abandons the thread."""
    loop = asyncio.get_running_loop()
    context = contextvars.copy_context()
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def settle(value: Any, error: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((value, error))

    def job() -> Callable[[], None]:
        value = error = None
        try:
            value = context.run(function, *args, **kwargs)
        except BaseException as raised:
            error = raised

        def report() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
                loop.call_soon_threadsafe(settle, value, error)

        return report

    while (inbox := _free_thread()) is None:
        await asyncio.sleep(RETRY_SECONDS)
    inbox.put(job)
    value: T
    value, error = await outcome
    if error is not None:
        raise error
    return value


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await a user's function: an async one on the loop, any other on a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


def _free_thread() -> queue.SimpleQueue[_Job] | None:
    """The inbox of an idle or a new thread. None if the system allows no more for the moment."""
    with contextlib.suppress(IndexError):
        return _idle.pop()
    inbox = queue.SimpleQueue[_Job]()
    try:
        threading.Thread(target=_work, args=(inbox,), name=_NAME, daemon=True).start()
    except RuntimeError:
        _scarce.set()
        if any(thread.name == _NAME for thread in threading.enumerate() if thread.is_alive()):
            return None
        raise
    return inbox


def _work(inbox: queue.SimpleQueue[_Job]) -> None:
    while True:
        try:
            job = inbox.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            with contextlib.suppress(ValueError):  # just handed out: a job is on its way
                _idle.remove(inbox)
                return
            continue
        report = job()
        if _scarce.is_set():
            return report()
        _idle.append(inbox)  # before the report, so that the caller's next call finds this thread
        report()
        del job, report
