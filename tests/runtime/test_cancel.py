import asyncio
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from fsm_agent import Agent, CancelSignal, Retry, ToolContext, events
from fsm_agent.providers import ModelError
from fsm_agent.support.blocking import block_on
from fsm_agent.testing import ScriptedModel, call
from tests.providers.server import Response, Server, delta
from tests.runtime.props import Silent, of_kind, other_tasks, results, until


async def in_stream(bench, **arguments):
    return Agent(Silent("Half"), **arguments), events.TextDelta


async def in_countdown(bench, **arguments):
    agent = bench.agent(ModelError("Busy", "retry"), retry=Retry(base_seconds=500), **arguments)
    return agent, events.RetryScheduled


async def in_tool(bench, **arguments):
    return bench.agent(call("hold"), **arguments), events.ToolStarted


@pytest.mark.parametrize("place", [in_stream, in_countdown, in_tool])
@pytest.mark.parametrize("way", ["method", "thread", "signal", "task"])
async def test_every_way_to_cancel_stops_every_wait(bench, place, way):
    endings, shared = [], CancelSignal()
    hooks = [SimpleNamespace(after_loop_complete=lambda context: endings.append(context.result))]
    agent, sign = await place(bench, hooks=hooks)
    run = agent.start("Go", signal=shared)
    waiter = asyncio.create_task(run.result())
    await until(run, sign)
    assert not run.cancelled
    if way == "thread":
        await asyncio.to_thread(run.cancel)
    else:
        {"method": run.cancel, "signal": shared.cancel, "task": waiter.cancel}[way]()
    await asyncio.wait([waiter])
    assert waiter.cancelled() == (way == "task")
    assert (run.cancelled, run.done, [each.stop_reason for each in endings]) == (
        True,
        True,
        ["cancelled"],
    )
    assert not other_tasks()


async def test_one_signal_cancels_many_runs_and_those_that_start_later():
    shared, model = CancelSignal(), Silent("Half")
    runs = [Agent(model).start("Go", signal=shared) for _ in range(3)]
    for run in runs:
        await until(run, events.TextDelta)
    shared.cancel()
    runs.append(Agent(model).start("Go", signal=shared))
    assert [(await run.result()).stop_reason for run in runs] == ["cancelled"] * 4
    assert (model.calls, model.closed) == (3, 3)


async def test_a_finished_run_lets_go_of_its_signal_and_ignores_a_cancel(bench):
    shared = CancelSignal()
    run = bench.agent("Done").start("Go", signal=shared)
    await run.result()
    assert not shared._listeners
    run.cancel()
    assert (run.cancelled, (await run.result()).stop_reason) == (False, "completed")


async def test_cancel_keeps_finished_results_and_answers_the_rest(bench):
    agent = bench.agent([call("note"), call("hold"), call("note")], parallel_tool_calls=False)
    run = agent.start("Go")
    await bench.holding.wait()
    run.cancel()
    assert run.cancelled
    finished, interrupted, unstarted = results(await run.result())
    assert (finished, bench.ran, bench.interrupted) == ("noted", ["note", "hold"], True)
    assert "outcome is unknown" in interrupted
    assert "was not run" in unstarted


async def test_after_turn_lets_the_batch_finish(bench):
    run = bench.agent([call("hold"), call("note")], parallel_tool_calls=False).start("Go")
    await bench.holding.wait()
    run.cancel(after_turn=True)
    bench.release.set()
    result = await run.result()
    assert (result.stop_reason, results(result)) == ("cancelled", ["held", "noted"])


async def test_cancel_closes_the_connection():
    with Server(Response(delta(content="Half"), then="stall")) as server:
        run = Agent("openai/m", base_url=server.url).start("Go")
        await until(run, events.TextDelta)
        run.cancel()
        await run.result()
        assert not other_tasks()
        async with asyncio.timeout(30):
            while server.open_connections:
                await asyncio.sleep(0.01)


async def test_cancel_while_the_model_loads():
    class Slow(ScriptedModel):
        async def prepare(self):
            run.cancel()
            await asyncio.Event().wait()

    run = Agent(Slow([])).start("Go")
    assert (await run.result()).path == ["Ready", "Terminated"]
    assert not other_tasks()


async def test_a_hook_that_swallows_the_cancellation_starts_nothing(bench):
    async def stubborn(context):
        run.cancel()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return

    run = bench.agent(call("note"), hooks=[SimpleNamespace(before_tool_execution=stubborn)]).start(
        "Go"
    )
    assert ((await run.result()).stop_reason, bench.ran) == ("cancelled", [])


async def test_a_tool_gets_the_state_and_reports_progress(bench):
    def work(context: ToolContext) -> str:
        context.progress("half")
        return context.state["user"]

    run = bench.agent(call("work"), "Done", tools=[work]).start("Go", state={"user": "ann"})
    assert [each.text for each in of_kind(await run.events(), events.ToolProgress)] == ["half"]
    assert results(await run.result()) == ["ann"]


@pytest.mark.parametrize(
    "entry", ["agent.run_sync('Go')", "asyncio.run(agent.run('Go'))", "asyncio.run(notebook())"]
)
def test_ctrl_c_ends_the_run_and_is_raised(entry):
    program = f"""
import asyncio, signal, time
from fsm_agent import Agent
from fsm_agent.testing import ScriptedModel, call
signal.signal(signal.SIGINT, signal.default_int_handler)
def hang() -> None:
    print("hanging", flush=True)
    time.sleep(1000)
class Report:
    def after_loop_complete(self, context): print(context.result.stop_reason)
async def notebook():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    agent.run_sync("Go")
agent = Agent(ScriptedModel([call("hang")]), tools=[hang], hooks=[Report()])
try:
    {entry}
except KeyboardInterrupt:
    print("interrupted")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        assert process.stdout.readline() == "hanging\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("cancelled\ninterrupted\n", "")


@pytest.mark.parametrize("depth", [1, 2])
async def test_no_agent_below_starts_anything_once_the_run_has_ended(depth):
    states = []

    def note():
        states.append(run.snapshot().state)

    async def deploy() -> str:
        note()
        return "Deployed"

    def calling(name, **arguments):
        def turn(request):
            note()
            return "Done" if len(request.messages) > 1 else call(name, **arguments)

        return ScriptedModel([turn], repeat=True)

    agent = Agent(calling("deploy"), tools=[deploy])
    for _ in range(depth):
        agent = Agent(calling("delegate", task="Go"), tools=[agent.as_tool()])
    for rounds in range(200):
        run = agent.start("Go")
        for _ in range(rounds):
            await asyncio.sleep(0)
        run.cancel()
        if (await run.result()).stop_reason == "completed":
            break
    assert (await run.result()).text == "Done" and "Terminated" not in states


async def test_ctrl_c_while_a_notebooks_thread_starts_still_ends_the_run(monkeypatch):
    entered, ended, start = threading.Event(), [], threading.Thread.start

    async def job():
        entered.set()
        try:
            await asyncio.sleep(5)
        except asyncio.CancelledError:
            ended.append("cancelled")

    def interrupted(thread):
        start(thread)
        entered.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        block_on(job)
    assert ended == ["cancelled"]
