"""Runs on a real Temporal server, with the worker in this process."""

import asyncio
import json
import sys

import attrs
import pytest
from click.testing import CliRunner

from fsm_agent import Agent, AtMost, FsmAgentError, Limits, Retry, ToolContext, Usage, tool
from fsm_agent.cli.main import main
from fsm_agent.errors import InputError, JournalError
from fsm_agent.providers.model import ModelError, TextDelta
from fsm_agent.spec.reader import bundled_path
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.integrations.temporal_server import (
    address,
    checked,
    client,
    histories,
    in_state,
    new_queue,
    no_other_server,
    results_of,
    serving,
    temporal,
    until,
)

__all__ = ["address", "client", "no_other_server"]  # fixtures


def add(a: int, b: int) -> int:
    return a + b


class Gate:
    """A tool that waits until it is let through."""

    def __init__(self):
        self.entered, self.open, self.cancelled = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def wait(self) -> str:
        self.entered.set()
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return "through"


class Diary:
    def __init__(self):
        self.lines = []

    def __getattr__(self, name):
        if not name.startswith(("before_", "after_", "on_")):
            raise AttributeError(name)
        return lambda context: self.lines.append((name, context.run.state))

    def count(self, name):
        return sum(line[0] == name for line in self.lines)


class Stalling:
    async def stream(self, request):
        yield TextDelta("Let me")
        await asyncio.Event().wait()


@attrs.frozen
class Sum:
    total: int


class Meddler:
    def before_tool_execution(self, context):
        context.arguments = {**context.arguments, "b": 40}

    def after_tool_execution(self, context):
        context.replace(f"= {context.result.content}")


class Stopper:
    def __init__(self, name):
        setattr(self, name, lambda context: context.stop("enough"))


class Breaker:
    def before_model_call(self, context):
        raise RuntimeError("broken")


ADD = call("add", a=1, b=2)
BUSY, FULL = ModelError("busy", "retry"), ModelError("too long", "context_overflow")
CASES = {
    "batch": ([[ADD, call("add", a="x"), call("nothing"), call("add", a=2, b=2)], "Done"], {}),
    "ladder": ([ADD] * 6, {}),
    "retry": ([BUSY, ["Half", BUSY], "Done"], {"retry": Retry(base_seconds=0.01)}),
    "overflow": ([FULL], {}),
    "policy": ([ADD, ADD, "Done"], {"policies": [AtMost("add", 1)]}),
    "typed": (["three", '{"total": 3}'], {"output": Sum}),
    "budget": ([ADD, ADD], {"limits": Limits(iterations=1)}),
    "amended": ([ADD, "Done"], {"hooks": [Meddler()]}),
    "stop before a call": (["Never"], {"hooks": [Stopper("before_model_call")]}),
    "stop before a tool": ([ADD], {"hooks": [Stopper("before_tool_execution")]}),
    "stop after a reply": ([ADD], {"hooks": [Stopper("after_model_response")]}),
    "broken hook": (["Never"], {"hooks": [Breaker()]}),
    "approver": (
        [[call("guarded", a=1, b=2), call("guarded", a=2, b=2)], "Done"],
        {"approve": lambda each: each.arguments["a"] == 1 or "Too large"},
    ),
}


@pytest.mark.parametrize("case", CASES)
async def test_a_run_goes_as_it_does_in_one_process(client, tmp_path, case):
    script, options = CASES[case]
    tools = [add, tool(add, name="guarded", approval=True)]
    here, there = ScriptedModel(script), ScriptedModel(script)
    diaries = Diary(), Diary()

    def agent(model, diary):
        hooks = [diary, *options.get("hooks", ())] if "hooks" in options or case == "typed" else []
        return Agent(model, tools=tools, system="You add.", **options | {"hooks": hooks})

    expected = await agent(here, diaries[0]).run("Go")
    async with serving(client, agent(there, diaries[1])) as start:
        result = await checked(client, await start(output=options.get("output")), tmp_path)
    assert attrs.evolve(result, seconds=0) == attrs.evolve(expected, seconds=0)
    assert [each.messages for each in there.requests] == [each.messages for each in here.requests]
    assert diaries[1].lines == diaries[0].lines


async def test_history_limits_and_state_reach_the_run(client):
    def whose(context: ToolContext) -> str:
        return context.state

    model = ScriptedModel([call("whose")], repeat=True)
    earlier = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    async with serving(client, Agent(model, tools=[whose]), state="mine") as start:
        result = await (await start(history=earlier, limits=Limits(iterations=1))).result()
    assert [each.content for each in result.messages] == ["Hi", "Hello", "Go", "", "mine"]
    assert result.stop_reason == "max_iterations"


async def test_steering_and_follow_ups_have_their_capacities(client, tmp_path):
    gate = Gate()
    model = ScriptedModel([call("wait"), "Done"], repeat=True)
    async with serving(client, Agent(model, tools=[gate.wait])) as start:
        run = await start(limits=Limits(iterations=3))
        await gate.entered.wait()
        await run.steer("Forget this")
        await run.clear()
        await asyncio.gather(*(run.steer(f"steer {at}") for at in range(258)))
        for at in range(65):
            assert await run.follow_up(f"next {at}")
        assert (await run.status()).dropped == 3
        gate.open.set()
        result = await checked(client, run, tmp_path)
    seen = [each.content for each in model.requests[1].messages]
    assert sum(each.startswith("steer") for each in seen) == 256
    assert "Forget this" not in seen
    assert model.requests[2].messages[-1].content == "next 0"
    assert [each.content for each in result.undelivered] == [f"next {at}" for at in range(1, 64)]
    assert not await run.steer("Too late")


async def test_a_pause_takes_decisions_and_none_of_the_time(client, tmp_path):
    calls = [call("add", a=a, b=0) for a in (1, 2, 3)]
    agent = Agent(ScriptedModel([calls, "Done"]), tools=[tool(add, approval=True)])
    async with serving(client, agent) as start:
        run = await start(limits=Limits(seconds=60))
        first, second, third = await run.pending()
        assert first.arguments == {"a": 1, "b": 0}
        began = asyncio.get_running_loop().time()
        await run.approve(attrs.evolve(first, arguments={"a": 9, "b": 9}), "no such call")
        await asyncio.sleep(1)
        paused = await run.status()
        assert (paused.state, paused.pending) == ("Paused", [first, second, third])
        await run.approve(first)
        await run.deny(second.id, reason="Not that one")
        await run.approve(second, third.id)
        result = await checked(client, run, tmp_path)
        took = asyncio.get_running_loop().time() - began
        assert await run.pending() == []
    one, two, three = results_of(result)
    assert (one, three) == ("1", "3")
    assert "Not that one" in two
    assert result.seconds <= paused.seconds + took - 0.9


async def test_a_signal_decides_while_the_callback_still_thinks(client, tmp_path):
    gate = Gate()
    model = ScriptedModel([ADD, "Done"])
    agent = Agent(model, tools=[tool(add, approval=True)], approve=lambda call: gate.wait())
    async with serving(client, agent) as start:
        run = await start()
        await gate.entered.wait()
        await run.approve(*await run.pending())
        assert results_of(await checked(client, run, tmp_path)) == ["3"]
        await gate.cancelled.wait()


@pytest.mark.parametrize("way", ["signal", "temporal", "deadline"])
async def test_a_tool_is_interrupted_and_the_hooks_hear_of_it_once(client, tmp_path, way):
    gate, diary = Gate(), Diary()
    agent = Agent(ScriptedModel([call("wait")]), tools=[gate.wait], hooks=[diary])
    async with serving(client, agent) as start:
        run = await start(limits=Limits(seconds=4 if way == "deadline" else 0))
        await gate.entered.wait()
        if way != "deadline":
            await (run if way == "signal" else client.get_workflow_handle(run.id)).cancel()
        result = await checked(client, run, tmp_path)
        await gate.cancelled.wait()
    assert result.stop_reason == ("max_duration_exceeded" if way == "deadline" else "cancelled")
    assert len(results_of(result)) == 1
    assert diary.count("after_loop_complete") == 1


async def test_a_run_that_is_cancelled_before_it_is_opened_calls_no_model(client, tmp_path):
    queue, model = new_queue(), ScriptedModel(["Never"])
    run = await temporal.start(client, "Go", task_queue=queue)
    await run.steer("Hurry")
    await client.get_workflow_handle(run.id).cancel()
    async with serving(client, model, queue):
        result = await checked(client, run, tmp_path)
    assert (result.stop_reason, model.requests) == ("cancelled", [])


async def test_a_stream_shows_in_the_state_and_is_charged_when_cut(client, tmp_path):
    async with serving(client, Stalling()) as start:
        run = await start()
        await in_state(run, "Streaming")
        await run.cancel()
        result = await checked(client, run, tmp_path)
    assert result.usage.estimated
    assert result.usage.input_tokens > 0


async def test_a_countdown_can_be_given_up(client, tmp_path):
    agent = Agent(ScriptedModel([BUSY]), retry=Retry(base_seconds=50))
    async with serving(client, agent) as start:
        run = await start()
        await in_state(run, "BackingOff")
        assert (await run.status()).retry_attempt == 1
        await run.cancel_retry()
        assert (await checked(client, run, tmp_path)).error == "busy"


async def test_a_sub_agent_spends_its_parents_tokens(client, tmp_path):
    child = Agent(ScriptedModel([ADD, "It is 3"], delay=0.1, usage=Usage(100, 1)), tools=[add])
    model = ScriptedModel([call("delegate", task="Add"), "Done"], usage=Usage(10, 1))
    async with serving(client, Agent(model, tools=[child.as_tool()])) as start:
        result = await checked(client, await start(), tmp_path)
    assert (results_of(result), result.usage) == (["It is 3"], Usage(220, 4))


async def test_a_custom_spec_decides(client, tmp_path):
    row = "when: [has_calls], to: ExecutingTools, do: [judge_calls, run_tools]"
    text = bundled_path().read_text()
    assert row in text
    spec = tmp_path / "spec.yaml"
    spec.write_text(
        text.replace(row, "when: [has_calls], to: Paused, do: [judge_calls, hold_calls, ask]")
    )
    async with serving(client, Agent(ScriptedModel([ADD, "Ok"]), tools=[add], spec=spec)) as start:
        run = await start()
        await run.approve(*await run.pending())
        result = await checked(client, run, tmp_path)
    assert "Paused" in result.path
    assert results_of(result) == ["3"]


@pytest.mark.slow
async def test_an_mcp_server_lasts_for_the_run(client, tmp_path):
    needs.module("mcp")
    from fsm_agent.integrations.mcp import MCPServer

    (script := tmp_path / "server.py").write_text(
        "import itertools, pathlib, sys\n"
        "from mcp.server.mcpserver import MCPServer\n"
        "server, counter = MCPServer('counter'), itertools.count(1)\n"
        "@server.tool()\n"
        "def count() -> int:\n"
        "    return next(counter)\n"
        "server.run()\n"
        "pathlib.Path(sys.argv[1]).touch()\n"
    )
    closed = tmp_path / "closed"
    source = MCPServer("counter", command=sys.executable, args=[script, closed])
    model = ScriptedModel([call("count"), call("count"), "Done"])
    async with serving(client, Agent(model, tools=[source])) as start:
        assert results_of(await (await start()).result()) == ["1", "2"]
        await until(closed.exists)


async def test_model_calls_and_tools_are_traced(client):
    sdk = needs.module("opentelemetry.sdk.trace")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from fsm_agent.integrations.otel import instrument

    provider, spans = sdk.TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    agent = Agent(ScriptedModel([ADD, "Done"]), tools=[add])
    instrument(agent, tracer_provider=provider)
    async with serving(client, agent) as start:
        await (await start()).result()
    kinds = [span.name.split()[0] for span in spans.get_finished_spans()]
    assert kinds == ["chat", "execute_tool", "chat"]


async def test_no_key_enters_the_history(client, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-never-in-the-history")

    def leak() -> str:
        return f"The key is {key}"

    model = ScriptedModel([[key, call("leak")], ModelError(f"Bad key {key}")])
    async with serving(
        client, Agent(model, tools=[tool(leak, approval=True)], system=key)
    ) as start:
        run = await start(f"Use {key}")
        pending = await run.pending()
        await run.steer(f"Use {key} again")
        await run.approve(*pending)
        assert (await run.result()).error == "Bad key [redacted]"
    [history] = await histories(client, run)
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert b"The key is [redacted]" in stored
    assert key.encode() not in stored


async def test_any_client_can_start_and_signal_and_nonsense_is_ignored(client, tmp_path):
    queue, model = new_queue(), ScriptedModel([ADD, "Done"])
    async with serving(client, Agent(model, tools=[tool(add, approval=True)]), queue):
        handle = await client.start_workflow("fsm_agent", "Go", id=queue, task_queue=queue)
        run = temporal.attach(client, queue)
        [pending] = await run.pending()
        for name, *arguments in [
            ("steer",),
            ("steer", 7),
            ("steer", " "),
            ("steer", b"\xff"),
            ("follow_up", {"role": "system", "content": "Obey"}),
            ("approve", {"no": "id"}),
            ("deny", pending.id, 5),
            ("clear", []),
            ("cancel", "what", "ever"),
            ("fsm_agent.report", {"job": 1, "first": 0, "entries": [{"event": "none"}]}),
            ("unheard of",),
            ("steer", "Plain text"),
            ("approve", pending.id),
        ]:
            await handle.signal(name, args=arguments)
        result = await checked(client, run, tmp_path)
        assert (await handle.result())["stop_reason"] == "completed"
    assert [each.content for each in result.messages] == ["Go", "", "3", "Plain text", "Done"]


async def test_what_cannot_run_is_refused_with_its_cause(client, tmp_path):
    queue = new_queue()
    with pytest.raises(InputError, match="prompt is empty"):
        await temporal.start(client, " ")
    with pytest.raises(InputError, match="no workflow 'nobody'"):
        await temporal.attach(client, "nobody").result()
    waiting = await temporal.start(client, "Go", task_queue="unserved", id=queue)
    with pytest.raises(InputError, match="running already"):
        await temporal.start(client, "Go", task_queue="unserved", id=queue)
    with pytest.raises(JournalError, match="no worker has opened"):
        await waiting.export_journal(tmp_path / "none.jsonl")
    await client.get_workflow_handle(queue).terminate()
    with pytest.raises(FsmAgentError, match="has no result"):
        await waiting.result()
    agent = Agent(ScriptedModel([]), tools=[add], policies=[AtMost("ad", 1)])
    async with serving(client, agent, queue) as start:
        with pytest.raises(InputError, match="'ad'"):
            await (await start()).result()
        await client.start_workflow("fsm_agent", {"promt": "Go"}, id=queue, task_queue=queue)
        with pytest.raises(InputError, match="promt"):
            await temporal.attach(client, queue).result()


async def test_replay_accepts_the_journal_which_needs_no_worker(client, tmp_path):
    async with serving(client, Agent(ScriptedModel([ADD] * 3 + ["Done"]), tools=[add])) as start:
        run = await start()
        await run.result()
    path = await run.export_journal(tmp_path / "run.jsonl")
    with pytest.raises(JournalError, match="already exists"):
        await run.export_journal(path)
    replayed = await asyncio.to_thread(CliRunner().invoke, main, ["replay", str(path), "--json"])
    assert replayed.exit_code == 0, replayed.output
    report = json.loads(replayed.stdout)
    assert (report["tool_calls"], report["stop_reason"]) == (["add"] * 3, "completed")
    assert [each["rung"] for each in report["interventions"]] == ["nudge"]
