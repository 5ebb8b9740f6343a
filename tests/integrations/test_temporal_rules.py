"""Rules, memories and phases hold on Temporal as they do in one process."""

import asyncio
import contextlib
from datetime import timedelta

import pytest

from fsm_agent import Agent, tool
from fsm_agent.errors import ConfigError
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.integrations.temporal_server import (
    address,
    checked,
    client,
    histories,
    new_queue,
    no_other_server,
    serving,
    temporal,
)
from tests.rules.shop import Shop, broken, told

__all__ = ["address", "client", "no_other_server"]  # fixtures

needs.module("cel_expr_python")

BRIEFLY = {"max_cached_workflows": 0, "graceful_shutdown_timeout": timedelta(0)}
ONCE = {"name": "once", "tool": "deploy", "at_most": 1}
GATE, DEPLOY = call("gate"), call("deploy")


def gate():
    return tool(lambda: "open", name="gate", approval=True, sequential=True)


def helper(shop, *turns):
    return Agent(ScriptedModel([*turns, "Helped."]), tools=shop.tools).as_tool("helper")


async def finished(client, run, folder):
    return await asyncio.wait_for(checked(client, run, folder), 60)


@contextlib.asynccontextmanager
async def after_a_pause(client, first, second, **options):
    """A run that one worker has paused, approved on another."""
    queue = new_queue()
    async with serving(client, first, queue, state={"open": True}, **BRIEFLY) as start:
        run = await start()
        waiting = await run.pending()
    async with serving(client, second, queue, **options):
        await run.approve(*waiting)
        yield run


async def test_a_conversation_goes_as_in_one_process(client, tmp_path, monkeypatch):
    monkeypatch.setattr("fsm_agent.integrations.temporal.host.FULL_EVENTS", 40)

    def agent(shop):
        shop.shipper = ScriptedModel([[call("refund", amount=60), call("refund"), DEPLOY]])
        phases = {  # not in the order of the alphabet
            "plan": {"tools": ["order"], "next": [{"choice": "Ready.", "to": "build"}]},
            "build": {
                "instructions": "Build it.",
                "may_finish": False,
                "limits": {"iterations": 2},
                "when_spent": "check",
            },
            "check": {"next": [{"after": "tests", "to": "a_ship"}]},
            "a_ship": {"model": shop.shipper, "next": [{"after": "deploy", "to": "$finish"}]},
        }
        return shop.agent(
            [call("order", id=1), DEPLOY, call("go_to_build")],
            "Too early.",
            call("tests", says="3 failed"),
            "Checking.",
            call("tests"),
            phases=phases,
            remember={"orders": {"from": "order", "key": "args.id"}},
            failed_when={"tests": lambda text: "failed" in text},
            rules=[{"name": "paid", "tool": "refund", "check": "args.amount <= orders[1].paid"}],
        )

    def seen(result):
        return result.messages, result.path, result.phase, result.violations, result.text

    here, there = Shop(), Shop()
    live = agent(here)
    one = await live.run("Go")
    two = await live.run("On", history=one.messages)
    async with serving(client, agent(there)) as start:
        first = await (await start()).result()
        run = await start("On", history=first.to_dict()["messages"])
        second = await run.result()
    assert (seen(first), seen(second)) == (seen(one), seen(two))
    assert (first.phase, broken(first)) == ("check", [("phase", "refuse")])
    assert (second.text, broken(second)) == ("deploy staging: done", [("paid", "refuse")])
    assert there.ran == ["order 1", "tests", "tests", "refund 1 10", "deploy staging"]
    assert there.model.requests == here.model.requests
    monkeypatch.setattr("fsm_agent.rules.conditions.program", None)  # so nothing can be compiled
    parts = await histories(client, run)
    assert len(parts) > 1
    for part in parts:
        await temporal.replayer().replay_workflow(part)


@pytest.mark.parametrize("delegated", [False, True])
async def test_a_lost_call_counts_as_run_and_failed(client, tmp_path, monkeypatch, delegated):
    monkeypatch.setattr("fsm_agent.integrations.temporal.reporter.PROGRESS_SECONDS", 600)
    shop, queue, hang = Shop(), new_queue(), call("deploy", how="hang")
    arguments = {
        "tools": [tool(shop.deploy, idempotent=True), helper(shop, hang)],
        "rules": [ONCE],
        "phases": {"ship": {"next": [{"after_failure": "deploy", "to": "mend"}]}, "mend": {}},
    }
    first = shop.agent(call("helper", task="Ship") if delegated else hang, **arguments)
    async with serving(client, first, queue, **BRIEFLY) as start:
        run = await start()
        await shop.holding.wait()
    async with serving(client, shop.agent(DEPLOY, **arguments), queue):
        result = await finished(client, run, tmp_path)
    assert (result.stop_reason, result.phase, shop.ran) == ("completed", "mend", ["deploy staging"])
    assert set(broken(result)) == {("once", "refuse")}
    assert "outcome is unknown" in told(result)[0]


async def test_a_parents_rules_bind_and_count_a_sub_agents_calls(client, tmp_path):
    shop = Shop()
    child = helper(shop, [call("tests"), DEPLOY, call("deploy", target="b")], call("read"))
    agent = shop.agent(
        [call("helper", task="Ship"), call("deploy", target="c")],
        tools=[shop.deploy, child],
        rules=[ONCE | {"requires": "tests"}],
        phases={"ship": {"next": [{"after": "read", "to": "over"}]}, "over": {}},
    )
    async with serving(client, agent) as start:
        result = await finished(client, await start(), tmp_path)
    assert (shop.ran, result.phase) == (["tests", "deploy staging", "read a"], "over")
    assert broken(result) == [("once", "refuse")] * 2


async def test_an_approved_call_is_judged_again_by_a_worker_without_the_rules(client, tmp_path):
    shop, asks = Shop(), {"name": "asks", "tool": "deploy", "otherwise": "ask"}
    first = shop.agent(DEPLOY, rules=[asks, {"name": "open", "check": "state.open"}])
    async with after_a_pause(client, first, shop.agent(), state={"open": False}) as run:
        result = await finished(client, run, tmp_path)
    assert (shop.ran, broken(result)) == ([], [("asks", "ask"), ("open", "refuse")])


async def test_a_verdict_that_no_longer_holds_starts_no_call(client, tmp_path):
    shop, verdicts = Shop(), [False, True]
    agent = shop.agent(DEPLOY, rules=[{"name": "open", "check": lambda: verdicts.pop()}])
    async with serving(client, agent) as start:
        result = await finished(client, await start(), tmp_path)
    assert (shop.ran, broken(result)) == ([], [("open", "refuse")])


async def test_a_worker_adds_its_rules_to_the_run(client, tmp_path):
    shop = Shop()
    tools, batch = [*shop.tools, gate()], [GATE, *(call("deploy", target=x) for x in "bc")]
    first = shop.agent(DEPLOY, batch, tools=tools)
    second = shop.agent(call("deploy", target="d"), tools=tools, rules=[ONCE | {"at_most": 2}])
    async with after_a_pause(client, first, second) as run:
        result = await finished(client, run, tmp_path)
    assert (shop.ran, told(result)[1]) == (["deploy staging", "deploy b"], "open")
    assert broken(result) == [("once", "refuse")] * 2


@pytest.mark.parametrize(
    ("own", "other", "cause"),
    [
        ({}, {"phases": {"only": {}}}, "phases are not those"),
        ({"rules": [{"name": "x", "check": lambda: True}]}, {}, "is Python code"),
    ],
)
async def test_a_worker_that_cannot_apply_the_rules_ends_the_run(client, own, other, cause):
    shop = Shop()
    first, second = (
        shop.agent([GATE, DEPLOY], tools=[shop.deploy, gate()], **x) for x in (own, other)
    )
    async with after_a_pause(client, first, second) as run:
        result = await run.result()
    assert (result.stop_reason, shop.ran) == ("error", [])
    assert cause in result.error


async def test_a_value_too_large_to_store_fails_closed(client, tmp_path):
    shop = Shop()
    child = helper(shop, [call("edit", path=x) for x in "abc"])
    agent = shop.agent(
        [call("helper", task="Edit"), call("read"), call("refund"), DEPLOY],
        tools=[*shop.tools, child],
        remember={
            **{
                x: {"from": "edit", "key": "args.path", "value": lambda: "x" * 400_000}
                for x in "mn"
            },
            "large": {"from": "read", "value": lambda: "x" * 1_600_000},
            "small": {"from": "read"},
        },
        rules=[
            {"name": "kept", "tool": "refund", "check": "size(m) == 3 && small != null"},
            {"name": "full", "tool": "deploy", "check": "large != 'y'"},
        ],
    )
    async with serving(client, agent) as start:
        result = await (await start()).result()
    assert (shop.ran[-1], broken(result)) == ("refund 1 10", [("full", "refuse")])
    assert "outgrown" in result.violations[0].cause


async def test_a_rule_that_holds_a_key_keeps_the_worker_from_starting(client, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-of-the-workers-alone")
    agent = Shop().agent(rules=[{"name": "x", "tool": "edit", "check": f"args.path != '{key}'"}])
    with pytest.raises(ConfigError, match="holds a provider's key"):
        async with serving(client, agent):
            pass
