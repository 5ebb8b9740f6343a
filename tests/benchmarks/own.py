"""What has no peer figure: the journal's cost, the time to cancel, and the event loop under load.

    python -m tests.benchmarks.own

FSM_AGENT_TRANSPORT=httpx measures the plain transport where the extra `fast` is installed.
"""

import asyncio
import contextlib
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fsm_agent import Agent, Limits, Retry, builtin_tools, events
from fsm_agent.providers import ModelError
from fsm_agent.testing import ScriptedModel, call
from tests.benchmarks.peers import HARNESS, HOME, ROUNDS
from tests.providers.server import Response, Server, delta


async def lookup(key: str) -> str:
    """Look up a key."""
    return "x" * 1024


def agent_of(url, turns):
    return Agent(f"openai/loop:{turns}", base_url=url, tools=[lookup], limits=Limits(iterations=0))


async def journal_cost(url):
    agent, best = agent_of(url, 50), {}
    with tempfile.TemporaryDirectory() as folder:
        for round_ in range(ROUNDS):
            samples = {False: [], True: []}
            for number in range(20):
                kept = number % 2 == 1
                start = time.process_time()
                await agent.run("go", journal=Path(folder, f"{round_}.{number}") if kept else None)
                samples[kept].append((time.process_time() - start) * 1e3 / 50)
            for kept, values in samples.items():
                best[kept] = min(statistics.median(values), best.get(kept, max(values)))
    print(f"t50: {best[False]:.2f} ms a turn, {best[True]:.2f} with a journal", end=" ")
    print(f"(+{best[True] / best[False] - 1:.0%})")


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
    for name, package in [("plain", "fsm_agent"), ("pydantic", "pydantic_ai")]:
        if (python := HOME / name / "bin" / "python").exists():
            timed = f"import time; t = time.perf_counter(); from {package} import Agent"
            command = [python, "-I", "-c", f"{timed}; print(time.perf_counter() - t)"]
            best = min(float(subprocess.check_output(command)) for _ in range(10))
            print(f"from {package} import Agent: {best * 1e3:.0f} ms")


@contextlib.contextmanager
def mock_url():
    with subprocess.Popen([sys.executable, HARNESS / "mock.py"], stdout=subprocess.PIPE) as mock:
        try:
            yield f"http://127.0.0.1:{int(mock.stdout.readline())}/v1"
        finally:
            mock.terminate()


async def main():
    with mock_url() as url:
        await journal_cost(url)
        await cancel_times()
        await crowd(url)
    import_times()


if __name__ == "__main__":
    asyncio.run(main())
