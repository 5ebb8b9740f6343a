import asyncio
import threading
import time

import pytest

from fsm_agent import FsmAgentError
from fsm_agent.support.threads import in_thread
from fsm_agent.testing import DeadlockError, run_virtual


def now():
    return asyncio.get_running_loop().time()


def test_timers_fire_in_order_at_their_own_times():
    async def wake(seconds, woken):
        await asyncio.sleep(seconds)
        woken.append(now())

    async def main():
        woken = []
        await asyncio.gather(*(wake(each, woken) for each in (500_000, 0.25, 0, 7)))
        return woken

    assert run_virtual(main()) == [0, 0.25, 7, 500_000]


def test_timers_still_fire_once_a_float_cannot_tell_nanoseconds_apart():
    async def main():
        await asyncio.sleep(10**9)
        await asyncio.sleep(0.5)
        return now()

    assert run_virtual(main(), patience=10) == 10**9 + 0.5


@pytest.mark.parametrize("offload", [in_thread, asyncio.to_thread])
def test_the_clock_stands_still_while_a_thread_is_awaited(offload):
    async def main():
        async with asyncio.timeout(0.001):
            await offload(time.sleep, 0.05)
        return now()

    assert run_virtual(main()) == 0


def test_an_abandoned_thread_does_not_hold_the_clock():
    release = threading.Event()

    async def main():
        task = asyncio.create_task(in_thread(release.wait, 30))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.sleep(5)
        return now()

    assert run_virtual(main(), patience=20) == 5
    release.set()


def test_a_deadlock_fails_and_its_tasks_are_cancelled():
    closed = []

    async def main():
        await asyncio.sleep(3)
        try:
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    with pytest.raises(DeadlockError, match="waiting at 3 s"):
        run_virtual(main())
    assert closed


def test_a_thread_that_hangs_fails():
    release = threading.Event()
    with pytest.raises(DeadlockError, match="thread is still working"):
        run_virtual(in_thread(release.wait, 30), patience=1)
    release.set()


@pytest.mark.parametrize("seconds", [0, 1])
def test_a_loop_without_end_fails(seconds):
    async def main():
        while True:
            await asyncio.sleep(seconds)

    with pytest.raises(DeadlockError, match="still going"):
        run_virtual(main(), patience=0.1)


async def test_it_refuses_to_start_inside_another_loop():
    with pytest.raises(FsmAgentError, match="from sync code"):
        run_virtual(asyncio.sleep(0))
