"""MCP tools through the public interface: they are treated like any other, and shut down."""

import asyncio
import json
import sys

import pytest

from fsm_agent import Agent, AtMost, Limits
from fsm_agent.errors import ConfigError
from fsm_agent.integrations.mcp import MCPServer
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.integrations.mcp_launch import SCRIPT, SILENT, over_stdio
from tests.tools.calls import is_running, pids_in

needs.module("mcp")


@pytest.fixture
async def shop(tmp_path):
    """Makes the server, and checks at the end that nothing is left of it."""
    note = tmp_path / "pid"
    yield lambda **options: over_stdio(env={"PID_FILE": str(note)}, **options)
    assert not is_running(int(note.read_text()))
    assert asyncio.all_tasks() == {asyncio.current_task()}


def results(result):
    return [message.content for message in result.messages if message.role == "tool"]


async def test_a_name_clash_a_policy_an_image_and_the_journal(shop, tmp_path):
    def add(a: int, b: int) -> str:
        return "local"

    first = [call("add", a=1, b=2), call("shop_add", a=20, b=3), call("picture")]
    model = ScriptedModel([first, call("shop_add", a=1, b=1), call("orders_find"), "Done."])
    agent = Agent(model, tools=[shop(), add], policies=[{"tool": "shop_add", "at_most": 1}])
    result = await agent.run("Go", journal=tmp_path / "run.jsonl")
    local, remote, _, refused, order = results(result)
    assert (result.stop_reason, local, remote, order) == ("completed", "local", "23", "order 7")
    assert refused != "2" and "shop_add" in refused
    assert sum(len(message.images) for message in result.messages) == 1
    assert "order 7" in (tmp_path / "run.jsonl").read_text()


async def test_a_repeated_call_climbs_the_ladder(shop):
    model = ScriptedModel([call("orders_find")], repeat=True)
    result = await Agent(model, tools=[shop()]).run("Go")
    assert (result.stop_reason, results(result)) == ("tool_loop_terminated", ["order 7"] * 6)


async def test_a_pause_shuts_the_server_down_and_a_resume_starts_it(shop, tmp_path):
    model = ScriptedModel([call("orders_find"), call("add", a=1, b=2), "Done."])
    agent = Agent(model, tools=[shop(approval=True, allow=["orders.find"])])
    paused = await agent.run("Go", journal=tmp_path / "run.jsonl")
    assert [each.name for each in paused.pending] == ["add"]
    assert not is_running(*await pids_in(tmp_path / "pid"))
    result = await agent.resume(tmp_path / "run.jsonl", approve=[paused.pending[0].id])
    assert (result.stop_reason, results(result)) == ("completed", ["order 7", "3"])


async def test_cancel_ends_a_server_that_hangs(shop, tmp_path):
    model = ScriptedModel([call("freeze", note=str(tmp_path / "frozen"))])
    run = Agent(model, tools=[shop()]).start("Go")
    await pids_in(tmp_path / "frozen")
    run.cancel()
    result = await run.result()
    assert result.stop_reason == "cancelled" and len(results(result)) == 1


async def test_the_run_goes_on_when_the_server_dies_and_a_failed_model_ends_it(shop):
    model = ScriptedModel([call("die"), call("add", a=1, b=2), RuntimeError("no model")])
    result = await Agent(model, tools=[shop()]).run("Go")
    assert result.stop_reason == "error" and "no model" in result.error
    assert [text.startswith("Error: MCP server 'shop'") for text in results(result)] == [True] * 2


async def test_the_duration_budget_ends_a_server_that_never_answers(tmp_path):
    silent = MCPServer("silent", command=sys.executable, args=["-c", SILENT], cwd=tmp_path)
    result = await Agent(ScriptedModel([]), tools=[silent], limits=Limits(seconds=1)).run("Go")
    assert result.stop_reason == "max_duration_exceeded"
    note = tmp_path / "pid"  # on a busy machine the budget may be spent before it is written
    assert not (note.exists() and any(map(is_running, note.read_text().split())))


async def test_a_second_server_that_fails_shuts_down_the_first(shop):
    broken = MCPServer("broken", command="no-such-program")
    agent = Agent(ScriptedModel([]), tools=[shop(), broken], policies=[AtMost("add", 1)])
    with pytest.raises(ConfigError, match="'broken' could not be connected"):
        await agent.run("Go")


def test_the_usual_block_loads_from_a_file(tmp_path):
    entry = {"type": "stdio", "command": sys.executable, "args": [str(SCRIPT), "shop"]}
    (tmp_path / "agent.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    model = ScriptedModel([call("add", a=1, b=2), "Done."])
    result = Agent.from_config(tmp_path / "agent.json", model=model).run_sync("Go")
    assert (result.stop_reason, results(result)) == ("completed", ["3"])
