"""An approval inside a sub-agent pauses the whole run."""

import pytest

from fsm_agent import Agent, replay
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import results


def once(*calls):
    """A model with no state of its own, which makes these calls and then reports their results."""

    def turn(request):
        told = [each.content for each in request.messages if each.role == "tool"]
        return "; ".join(told) if told else list(calls)

    return ScriptedModel([turn], repeat=True)


def team(bench, depth=1, **more):
    agent = Agent(once(call("note"), call("deploy")), tools=bench.tools)
    for _ in range(depth):
        agent = Agent(once(call("delegate", task="Ship")), tools=[agent.as_tool()], **more)
    return agent


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_new_agent_resumes_it_from_the_journal(bench, tmp_path, depth):
    paused = await team(bench, depth).run("Go", journal=tmp_path / "run.jsonl")
    (waiting,) = paused.pending
    assert (paused.stop_reason, waiting.name, "deploy api" in bench.ran) == (
        "paused",
        "deploy",
        False,
    )
    result = await team(bench, depth).resume(paused.journal, approve=[waiting.id])
    assert (result.text, sorted(bench.ran)) == ("noted; deployed api", ["deploy api", "note"])
    assert replay(result.journal)[0].result.messages == result.messages


async def test_a_denial_reaches_the_sub_agent(bench):
    paused = await (agent := team(bench)).run("Go")
    result = await agent.resume(paused, deny={paused.pending[0].id: "Not today"})
    assert (result.stop_reason, bench.ran) == ("completed", ["note"])
    assert "Not today" in results(result)[0]


async def test_the_parents_approver_is_asked_once(bench):
    asked = []
    result = await team(bench, approve=lambda call: not asked.append(call.name)).run("Go")
    assert (result.text, asked) == ("noted; deployed api", ["deploy"])


async def test_two_sub_agents_are_decided_one_by_one(bench, tmp_path):
    def agent():
        child = Agent(once(call("deploy")), tools=bench.tools).as_tool()
        return Agent(once(call("delegate", task="a"), call("delegate", task="b")), tools=[child])

    paused = await agent().run("Go", journal=tmp_path / "run.jsonl")
    first, second = paused.pending
    paused = await agent().resume(paused.journal, approve=[first.id])
    assert ([each.id for each in paused.pending], bench.ran) == ([second.id], ["deploy api"])
    result = await agent().resume(paused.journal, deny=[second.id])
    assert (result.stop_reason, bench.ran) == ("completed", ["deploy api"])


async def test_a_parents_rule_that_asks_about_a_sub_agents_call_pauses_too(bench, tmp_path):
    def agent():
        child = Agent(once(call("note")), tools=bench.tools).as_tool()
        rules = [{"name": "ask", "tool": "note", "check": "false", "otherwise": "ask"}]
        return Agent(once(call("delegate", task="a")), tools=[child], rules=rules)

    paused = await agent().run("Go", journal=tmp_path / "run.jsonl")
    assert ([each.name for each in paused.pending], bench.ran) == (["note"], [])
    result = await agent().resume(paused.journal, approve=[paused.pending[0].id])
    assert (result.text, bench.ran) == ("noted", ["note"])
