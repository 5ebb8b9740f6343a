"""Blocking calls where the system allows only so many threads."""

import asyncio
import threading

import pytest

from fsm_agent.support import threads


@pytest.fixture
def allow(monkeypatch):
    monkeypatch.setattr(threads, "_idle", [])
    monkeypatch.setattr(threads, "_scarce", threading.Event())
    monkeypatch.setattr(threads, "_NAME", "rationed")
    start, started = threading.Thread.start, []

    def allow(most):
        def rationed(thread):
            if sum(each.is_alive() for each in started) >= most:
                raise RuntimeError("can't start new thread")
            started.append(thread)
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", rationed)

    yield allow
    for thread in started:  # none stays idle, since its stack may be what is short
        thread.join(threads.IDLE_SECONDS / 2)
        assert not thread.is_alive()


async def test_calls_wait_for_a_thread(allow):
    def nap(number):
        assert threads._scarce.wait(10)
        return number

    allow(2)
    assert await asyncio.gather(*(threads.in_thread(nap, n) for n in range(8))) == [*range(8)]


async def test_with_no_thread_to_wait_for_it_is_an_error(allow):
    allow(0)
    with pytest.raises(RuntimeError, match="new thread"):
        await threads.in_thread(print)
