"""What has no peer figure: the journal's cost, the time to cancel, and the event loop under load.

    python -m tests.benchmarks.own

FSM_AGENT_TRANSPORT=httpx measures the plain transport where the extra `fast` is installed.
"""

import asyncio
import itertools
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from fsm_agent import Agent, Limits, Retry, builtin_tools, events, tool
from fsm_agent.providers import ModelError
from fsm_agent.testing import ScriptedModel, call
from tests.benchmarks.peers import HOME
from tests.benchmarks.server import mock_url
from tests.providers.server import Response, Server, delta


async def lookup(key: str) -> str:
    """Look up a key."""
    return "x" * 1024


def agent_of(url, turns, *, idempotent=False):
    return Agent(
        f"openai/loop:{turns}",
        base_url=url,
        api_key="sk-" + "k" * 40,
        tools=[tool(lookup, idempotent=idempotent)],
        limits=Limits(iterations=0),
    )


async def journal_cost(url):
    """Runs with and without take turns, so that a slow spell of the machine falls on both."""

    async def cost(agent, journal):
        start = time.process_time()
        run = agent.start("go", journal=journal)
        async for _ in run.stream_text():
            pass
        assert (await run.result()).stop_reason == "completed"
        return time.process_time() - start

    for idempotent, name in [(False, "a tool that needs a sync"), (True, "an idempotent tool")]:
        agent = agent_of(url, 50, idempotent=idempotent)
        with tempfile.TemporaryDirectory() as folder:
            journals = (Path(folder, str(number)) for number in range(60))
            ratios = [await cost(agent, each) / await cost(agent, None) for each in journals]
        print(f"a journal adds {statistics.median(ratios) - 1:.0%} to t50 with {name}")


async def cancel_times():
    def hang() -> None:
        time.sleep(1)

    def scripted(turn, **arguments):
        return Agent(ScriptedModel([turn], repeat=True), approve=lambda _: True, **arguments)

    with Server(default=Response(delta(content="Half"), then="stall")) as server:
        waits = {
            "a silent stream": (Agent("openai/m", base_url=server.url), events.TextDelta),
            "a countdown": (
                scripted(ModelError("Busy", "retry"), retry=Retry()),
                events.RetryScheduled,
            ),
            "a sync tool": (scripted(call("hang"), tools=[hang]), events.ToolStarted),
            "bash": (
                scripted(call("bash", command="sleep 9"), tools=builtin_tools()),
                events.ToolStarted,
            ),
        }
        for name, (agent, sign) in waits.items():
            worst = max([await cancel_time(agent, sign) for _ in range(20)])
            print(f"cancel in {name}: at worst {worst * 1e3:.1f} ms of 20")


async def cancel_time(agent, sign):
    run = agent.start("go")
    async for event in run:
        if isinstance(event, sign):
            break
    await asyncio.sleep(0.05)
    start = time.perf_counter()
    run.cancel()
    assert (await run.result()).stop_reason == "cancelled"
    return time.perf_counter() - start


async def crowd(url):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_000), hard))
    agent, delays, start = agent_of(url, 3), [], time.perf_counter()
    everyone = asyncio.gather(*(agent.run("go") for _ in range(2_000)))
    while not everyone.done():
        asleep = time.perf_counter()
        await asyncio.sleep(0.01)
        delays.append(time.perf_counter() - asleep - 0.01)
    assert {result.stop_reason for result in everyone.result()} == {"completed"}
    print(f"2,000 runs of 3 turns at once: {time.perf_counter() - start:.1f} s;", end=" ")
    usual, worst = statistics.median(delays) * 1e3, max(delays) * 1e3
    print(f"a timer was usually {usual:.0f} ms late, at worst {worst:.0f} ms")


def import_times():
    """In the installs that tests.benchmarks.peers has made. They take turns, as above."""
    programs = {
        "from fsm_agent import Agent": "plain",
        "from fsm_agent import Agent; Agent('openai/m')": "plain",
        "from pydantic_ai import Agent": "pydantic-ai",
    }
    times = {program: [] for program in programs}
    for _, (program, install) in itertools.product(range(10), programs.items()):
        if (python := HOME / install / "bin" / "python").exists():
            timed = f"from time import perf_counter as now; t = now(); {program}; print(now() - t)"
            times[program].append(float(subprocess.check_output([python, "-I", "-c", timed])))
    for program, seconds in times.items():
        print(f"{program}:", f"{min(seconds) * 1e3:.0f} ms" if seconds else "not installed")


async def main():
    with mock_url() as url:
        await journal_cost(url)
        await cancel_times()
        await crowd(url)
    import_times()


if __name__ == "__main__":
    asyncio.run(main())
