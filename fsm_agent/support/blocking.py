"""Runs a coroutine from blocking code. Event loops are reused, to keep their idle connections."""

import asyncio
import atexit
import contextvars
import os
import selectors
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from fsm_agent.support.signal import CancelSignal

T = TypeVar("T")

MAX_IDLE_LOOPS = 4
CLOSING_SECONDS = 0.1

_idle: list[asyncio.Runner] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def block_on(job: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run a coroutine to its end. Ctrl+C cancels it, waits for it, and is raised."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _on_another_thread(job)
    return _on_this_thread(job)


def _on_this_thread(job: Callable[[], Coroutine[Any, Any, T]]) -> T:
    try:
        runner = _idle.pop()
    except IndexError:
        runner = asyncio.Runner(loop_factory=_new_loop)
    try:
        return runner.run(job(), context=contextvars.copy_context())
    finally:
        if asyncio.all_tasks(runner.get_loop()) or len(_idle) >= MAX_IDLE_LOOPS:
            _close(runner)
        else:
            _idle.append(runner)


def _new_loop() -> asyncio.AbstractEventLoop:
    """An event loop without epoll, which a forked child would share and then empty on closing."""
    loop = asyncio.new_event_loop()
    if sys.platform == "linux" and type(loop) is asyncio.SelectorEventLoop:
        loop.close()
        return asyncio.SelectorEventLoop(selectors.PollSelector())
    return loop


def _on_another_thread(job: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """For a thread whose own loop is running, as in a notebook."""
    interrupt, outcome = CancelSignal(), Future[T]()

    async def interruptible() -> T:
        task = asyncio.ensure_future(job())
        forget = interrupt.listen(lambda: task.get_loop().call_soon_threadsafe(task.cancel))
        try:
            return await task
        finally:
            forget()

    def work() -> None:
        try:
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(_on_this_thread(interruptible))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        return outcome.result()
    except KeyboardInterrupt:
        interrupt.cancel()
        if not outcome.cancel():
            outcome.exception()
        raise


def _close(runner: asyncio.Runner) -> None:
    """Unlike `Runner.close`, this does not wait for a task or a thread that will not end."""
    loop = runner.get_loop()
    for task in (tasks := asyncio.all_tasks(loop)):
        task.cancel()
    if tasks:
        loop.run_until_complete(asyncio.wait(tasks, timeout=CLOSING_SECONDS))
    closing = loop.create_task(loop.shutdown_asyncgens())
    loop.run_until_complete(asyncio.wait((closing,), timeout=CLOSING_SECONDS * 10))
    loop.close()


@atexit.register
def _close_idle() -> None:
    while _idle:
        _close(_idle.pop())
