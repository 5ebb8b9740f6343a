"""Many runs against a server on loopback. tests/benchmarks measures how fast they go."""

import asyncio
import gc
import os
import threading
import tracemalloc

import pytest

from fsm_agent import Agent, CancelSignal, Limits
from tests import needs
from tests.providers.server import Server, answer, calls

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

ASK, TELL = calls(("work", {})), answer("Done")


def respond(request):
    return TELL if b'"role":"tool"' in request.body else ASK


@pytest.fixture
def descriptors():
    resource = needs.module("resource")
    before = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 10_000:
        needs.lacking("needs 10,000 file descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_000), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


async def test_two_thousand_runs_at_once(descriptors, transport):
    running = peak = done = 0
    done_at_ticks, all_under_way = set(), asyncio.Event()

    async def work() -> str:
        nonlocal running, peak, done
        running += 1
        peak = max(peak, running)
        await all_under_way.wait()
        await asyncio.sleep(0.05)
        running, done = running - 1, done + 1
        return "worked"

    async def bystander():
        while True:
            done_at_ticks.add(done)
            if len(server.requests) >= 2_000:
                all_under_way.set()
            await asyncio.sleep(0.01)

    with Server(default=respond) as server:
        agent = Agent("openai/m", base_url=server.url, tools=[work], max_concurrent_tools=50)
        ticking = asyncio.create_task(bystander())
        results = await asyncio.gather(*(agent.run("Go") for _ in range(2_000)))
        ticking.cancel()
    assert [each.text for each in results] == ["Done"] * 2_000
    assert (done, peak) == (2_000, 50)
    assert len(done_at_ticks) >= 20  # other tasks kept getting turns


async def test_runs_in_a_row_leave_nothing_behind(tmp_path, transport, pytestconfig):
    full_size = pytestconfig.getoption("--full-size")
    warm_up, unweighed, weighed = (500, 9_000, 500) if full_size else (200, 300, 200)

    def work() -> str:
        return "worked"

    def holdings():
        server.requests.clear()
        gc.collect()
        return len(asyncio.all_tasks()), len(os.listdir("/dev/fd")), threading.active_count()

    async def runs(count):
        for number in range(count):
            journal = tmp_path / "j" if number % 10 == 0 else None
            run = agent.start("Go", signal=signal, journal=journal)
            assert [text async for text in run.stream_text()] == ["Done"]
            if (await run.result()).journal:
                journal.unlink()

    with Server(default=respond) as server:
        agent = Agent("openai/m", base_url=server.url, tools=[work], limits=Limits(seconds=3_600))
        signal = CancelSignal()
        await runs(warm_up)
        before, objects = holdings(), len(gc.get_objects())
        await runs(unweighed)
        tracemalloc.start()  # it slows everything down, so only the last stretch is weighed
        await runs(weighed)
        after, grown = holdings(), tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert all(now <= then for now, then in zip(after, before, strict=True)), (before, after)
    assert len(gc.get_objects()) - objects < min(1_000, (unweighed + weighed) / 2)
    assert grown < 50_000 + 300 * weighed
