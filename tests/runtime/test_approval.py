import asyncio
from types import SimpleNamespace

import pytest

from fsm_agent import Agent, Limits, ParsedCall, ToolCall, events
from fsm_agent.errors import ConfigError, InputError, JournalError
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import other_tasks, results, said, until

BOTH = [call("deploy", service="a"), call("deploy", service="b")]


@pytest.fixture(params=["memory", "journal"])
def journal(request, tmp_path):
    return tmp_path / "run.jsonl" if request.param == "journal" else None


async def test_a_pause_runs_nothing_and_a_resume_carries_the_counts(bench, journal):
    endings = []
    hooks = [SimpleNamespace(after_loop_complete=endings.append)]
    agent = bench.agent([call("note"), call("deploy", service="a")], "Done", hooks=hooks)
    paused = await agent.run("Go", journal=journal)
    assert (paused.stop_reason, paused.path[-1], bench.ran, endings) == ("paused", "Paused", [], [])
    assert paused.to_dict()["pending"] == [
        {"id": "call_2", "name": "deploy", "arguments": {"service": "a"}}
    ]
    assert not other_tasks()

    result = await agent.resume(paused, approve=["call_2"])
    assert (result.text, result.iterations, sorted(bench.ran)) == ("Done", 2, ["deploy a", "note"])
    assert result.usage.total_tokens > paused.usage.total_tokens
    assert result.path[: len(paused.path)] == paused.path

    assert (await agent.resume(paused, approve=["call_2"])).to_dict() == result.to_dict()
    assert (len(bench.ran), len(endings)) == (2, 1)


async def test_undecided_calls_go_on_waiting_and_a_denial_has_a_reason(bench, journal):
    agent = bench.agent(BOTH, "Done")
    paused = await agent.resume(await agent.run("Go", journal=journal))
    assert len(paused.pending) == 2
    paused = await agent.resume(paused, approve="call_2")
    assert (paused.pending, bench.ran) == (
        [ParsedCall("call_1", "deploy", {"service": "a"})],
        ["deploy b"],
    )
    denied, ran = results(await agent.resume(paused, deny={"call_1": "Friday"}))
    assert ("Friday" in denied, ran) == (True, "deployed b")


async def test_a_decision_does_not_cover_a_later_call_with_the_same_id(bench, journal):
    agent = bench.agent(ToolCall("x", "deploy", "{}"), ToolCall("x", "deploy", '{"service": "db"}'))
    first = await agent.run("Go", journal=journal)
    second = await agent.resume(first, approve=["x"])
    assert (second.pending[0].arguments, bench.ran) == ({"service": "db"}, ["deploy api"])
    with pytest.raises(InputError, match="moved on"):
        await agent.resume(first, approve=["x"])


@pytest.mark.parametrize(
    ("decision", "complaint"),
    [
        ({"approve": ["nope"]}, "await approval: call_1"),
        ({"approve": ["call_1"], "deny": ["call_1"]}, "both"),
    ],
)
async def test_a_wrong_decision_changes_nothing(bench, journal, decision, complaint):
    agent = bench.agent(call("deploy"), "Done")
    paused = await agent.run("Go", journal=journal)
    with pytest.raises(InputError, match=complaint):
        await agent.resume(paused, **decision)
    with pytest.raises(ConfigError, match="no such tool"):
        await Agent(ScriptedModel([])).resume(paused, approve=["call_1"])
    assert (await agent.resume(paused, approve=["call_1"])).text == "Done"


async def test_one_run_cannot_be_resumed_twice_at_once(bench, journal):
    agent = bench.agent(call("deploy"), "Done")
    paused = await agent.run("Go", journal=journal)
    first = agent.start_resume(paused, approve=["call_1"])
    with pytest.raises(JournalError, match=r"in use|already being resumed"):
        await agent.resume(paused, approve=["call_1"])
    await first.result()
    assert bench.ran == ["deploy api"]


async def test_a_resume_resets_no_budget_or_policy(bench, journal):
    rules = {"limits": Limits(iterations=2), "policies": [{"tool": "deploy", "at_most": 1}]}
    paused = await bench.agent(call("deploy"), **rules).run("Go", journal=journal)
    result = await bench.agent(call("deploy"), repeat=True).resume(paused, approve=["call_1"])
    assert (result.stop_reason, bench.ran) == ("max_iterations", ["deploy api"])


async def test_queued_input_survives_a_pause(bench, journal):
    agent = bench.agent(call("deploy"), "One", "Two")
    run = agent.start("Go", journal=journal)
    run.follow_up("more")
    paused = await run.result()
    assert [each.content for each in paused.undelivered] == ["more"]
    result = await agent.resume(paused, deny=["call_1"])
    assert (result.text, result.undelivered, said(bench.model.requests[-1])[-1]) == (
        "Two",
        [],
        "more",
    )


@pytest.mark.parametrize(
    ("decision", "reason", "told"),
    [
        (True, "completed", "deployed"),
        (False, "completed", "denied"),
        ("Friday", "completed", "Friday"),
        (1, "error", "was not run"),
        (None, "paused", ""),
    ],
)
async def test_a_callback_decides_on_the_spot(bench, decision, reason, told):
    result = await bench.agent(call("deploy"), "Done").run("Go", approve=lambda call: decision)
    assert (result.stop_reason, bool(bench.ran)) == (reason, decision is True)
    assert told in "".join(results(result))


async def test_a_call_that_the_callback_leaves_is_asked_about_once(bench):
    asked = []

    async def approve(call):
        asked.append(call.id)
        return True if call.id == "call_1" else None

    result = await bench.agent(BOTH, approve=approve).run("Go")
    assert (asked, [each.id for each in result.pending]) == (["call_1", "call_2"], ["call_2"])


async def test_the_time_in_a_pause_does_not_count(bench):
    async def slowly(call):
        await asyncio.sleep(1.2)
        return True

    result = await bench.agent(
        call("deploy"), "Done", approve=slowly, limits=Limits(seconds=1)
    ).run("Go")
    assert result.stop_reason == "completed"


async def test_a_pause_can_be_cancelled(bench):
    async def never(call):
        await asyncio.Event().wait()

    run = bench.agent(call("deploy"), approve=never).start("Go")
    await until(run, events.ApprovalRequested)
    run.cancel()
    assert ((await run.result()).pending, bench.ran, other_tasks()) == ([], [], set())


async def test_nobody_is_asked_about_a_call_that_cannot_run(bench):
    agent = bench.agent(
        [call("deploy", service=1), call("deploy")],
        "Done",
        policies=[{"tool": "deploy", "at_most": 0}],
    )
    result = await agent.run("Go")
    assert "Paused" not in result.path
    with pytest.raises(InputError, match="history="):
        await agent.resume(result)
