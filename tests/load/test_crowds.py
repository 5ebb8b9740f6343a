"""Small crowds over HTTP. tests/benchmarks/crowds.py has them at full size."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fsm_agent import Agent, Retry
from tests import needs
from tests.providers.server import Response, Server, answer, calls

needs.module("resource")

from tests.benchmarks.crowds import rate_limited  # noqa: E402

pytestmark = pytest.mark.usefixtures("transport")


def test_agents_on_many_threads_share_a_rate_limit():
    ready = threading.Barrier(40)

    def run(_):
        agent = Agent("openai/m", base_url=server.url, retry=Retry(base_seconds=0.05))
        ready.wait(60)
        return agent.run_sync("Go").text

    limited = rate_limited(4, 0.2, {"retry-after-ms": "200"})
    with Server(default=limited) as server, ThreadPoolExecutor(40) as threads:
        assert list(threads.map(run, range(40))) == ["Done"] * 40


SCARCE = """
import asyncio, contextlib, os, resource, sys
from fsm_agent import Agent, Retry
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

async def read() -> str:
    with open(os.devnull), open(os.devnull):
        return "read"

def agent(name="m", idle_seconds=0):
    retry = Retry(retries=0, idle_seconds=idle_seconds)
    return Agent(f"openai/{name}", base_url=sys.argv[1], tools=[read], retry=retry)

async def crowd(agent, count=80):
    for result in await asyncio.gather(*(agent.run("Go") for _ in range(count))):
        assert [each.content for each in result.messages[-2:]] == ["read", "Done"], result

def hold(most):
    files = []
    with contextlib.suppress(OSError):
        while len(files) < most:
            files.append(open(os.devnull))
    return files

async def the_program_holds_most():
    files = hold(35)
    await crowd(agent(), 40)

async def other_models_and_loops_are_idle():
    first, second, third = agent("a"), agent("b"), agent("c")
    await crowd(first, 60)
    await crowd(second, 60)
    await asyncio.to_thread(asyncio.run, crowd(third, 60))

async def the_program_holds_all_for_longer_than_the_idle_timeout():
    await crowd(agent(), 1)
    await asyncio.sleep(0.05)
    waiting, files = agent(idle_seconds=1), hold(64)
    asyncio.get_running_loop().call_later(1.5, lambda: [each.close() for each in files])
    await crowd(waiting, 3)

async def waiting_runs_are_cancelled():
    shared = agent()
    runs = [shared.start("Go") for _ in range(100)]
    await asyncio.sleep(0.05)
    for run in runs:
        run.cancel()
    assert {(await run.result()).stop_reason for run in runs} == {"cancelled"}
    await crowd(shared)

asyncio.run(globals()[sys.argv[2]]())
"""


@pytest.mark.parametrize(
    "case",
    [
        "the_program_holds_most",
        "other_models_and_loops_are_idle",
        "the_program_holds_all_for_longer_than_the_idle_timeout",
        "waiting_runs_are_cancelled",
    ],
)
def test_runs_wait_for_a_file_descriptor_and_leave_some_to_tools(case):
    def respond(request):
        reply = answer("Done") if b'"role":"tool"' in request.body else calls(("read", {}))
        return Response([0.1, reply.body])

    with Server(default=respond) as server:
        command = [sys.executable, "-c", SCARCE, server.url, case]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
