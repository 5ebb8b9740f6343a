import asyncio
import itertools
import subprocess
import sys
import threading

import pytest

from fsm_agent import Agent, Limits, Retry, ToolContext, Usage, events
from fsm_agent.errors import ConfigError
from fsm_agent.providers import ModelError, Progress, ReasoningDelta, TextDelta
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import Silent, echo, of_kind, other_tasks, results

BRIEF = Limits(seconds=0.3)


def busy(**arguments):
    counter = itertools.count()
    return ScriptedModel(
        [lambda _: call("echo", text=str(next(counter)))], repeat=True, **arguments
    )


async def test_the_last_iterations_tools_still_run():
    result = await Agent(model := busy(), tools=[echo], limits=Limits(iterations=3)).run("Go")
    assert (result.stop_reason, len(model.requests)) == ("max_iterations", 3)
    assert (results(result), result.text) == (["0", "1", "2"], "")


async def test_no_call_starts_once_the_tokens_are_spent():
    model = busy(usage=Usage(300, 100))
    result = await Agent(model, tools=[echo], limits=Limits(tokens=1000)).run("Go")
    assert (result.stop_reason, len(model.requests)) == ("token_budget_exceeded", 3)
    assert result.usage == Usage(900, 300)


@pytest.mark.parametrize("usage", [None, Usage(0, 0), Usage(-5, 0)])
async def test_the_budget_binds_where_no_usage_is_reported(usage):
    result = await Agent(busy(usage=usage), tools=[echo], limits=Limits(tokens=500)).run("Go")
    assert (result.stop_reason, result.usage.estimated) == ("token_budget_exceeded", True)


@pytest.mark.parametrize("chunk", [TextDelta("word "), ReasoningDelta("word "), Progress(5)])
async def test_an_endless_stream_is_cut_at_the_budget(chunk):
    class Endless:
        async def stream(self, request):
            while True:
                yield chunk

    run = Agent(Endless(), limits=Limits(tokens=100)).start("Go")
    seen, result = await run.events(), await run.result()
    assert (result.stop_reason, result.text, result.iterations) == ("token_budget_exceeded", "", 0)
    assert 100 < result.usage.output_tokens < 105
    assert len(of_kind(seen, events.ReplyDropped)) == 1


async def test_a_stream_that_never_waits_still_meets_the_deadline():
    class Endless:
        async def stream(self, request):
            while True:
                yield Progress()

    assert (await Agent(Endless(), limits=BRIEF).run("Go")).stop_reason == "max_duration_exceeded"


async def test_zero_is_unlimited():
    model = ScriptedModel(
        [*(call("echo", text=str(n)) for n in range(60)), "Done"], usage=Usage(10**5, 1)
    )
    limits = Limits(iterations=0, tokens=0, seconds=0)
    assert (await Agent(model, tools=[echo], limits=limits).run("Go")).text == "Done"


async def test_the_deadline_interrupts_a_silent_stream_and_counts_its_tokens():
    result = await Agent(model := Silent("Half an "), limits=BRIEF).run("Go")
    assert (result.stop_reason, result.text, model.closed) == ("max_duration_exceeded", "", 1)
    assert result.usage.output_tokens == 2
    assert not other_tasks()


async def test_the_deadline_interrupts_a_countdown(bench):
    agent = bench.agent(ModelError("Busy", "retry"), limits=BRIEF, retry=Retry(base_seconds=500))
    assert (await agent.run("Go")).path[-2:] == ["BackingOff", "Terminated"]


async def test_the_deadline_interrupts_a_tool_and_keeps_finished_results(bench):
    result = await bench.agent([call("hold"), call("note")], limits=BRIEF).run("Go")
    assert (result.stop_reason, bench.interrupted) == ("max_duration_exceeded", True)
    assert "interrupted" in results(result)[0]
    assert results(result)[1] == "noted"


async def test_a_sync_tool_is_told_and_abandoned():
    told = threading.Event()

    def stuck(context: ToolContext) -> None:
        if context.signal.wait_sync(60):
            told.set()

    result = await Agent(ScriptedModel([call("stuck")]), tools=[stuck], limits=BRIEF).run("Go")
    assert result.stop_reason == "max_duration_exceeded"
    assert await asyncio.to_thread(told.wait, 30)


def test_a_hung_sync_tool_does_not_hold_the_process():
    program = """
import time
from fsm_agent import Agent, Limits
from fsm_agent.testing import ScriptedModel, call
def hang() -> None: time.sleep(1000)
agent = Agent(ScriptedModel([call("hang")]), tools=[hang], limits=Limits(seconds=0.3))
print(agent.run_sync("Go").stop_reason)
"""
    command = [sys.executable, "-W", "error", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("max_duration_exceeded\n", "")


async def test_loading_the_model_does_not_count():
    class Slow(ScriptedModel):
        async def prepare(self):
            await asyncio.sleep(1.2)

    assert (await Agent(Slow(["Done"]), limits=Limits(seconds=1)).run("Go")).text == "Done"


@pytest.mark.parametrize(
    "values", [{"iterations": -1}, {"tokens": 1.5}, {"seconds": float("nan")}, {"iterations": True}]
)
def test_a_bad_limit_is_named(values):
    with pytest.raises(ConfigError, match=next(iter(values))):
        Limits(**values)
