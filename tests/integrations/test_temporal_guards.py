"""A run that passes to a worker whose agent has stricter guards."""

import asyncio
from datetime import timedelta

import attrs
import pytest

from fsm_agent import Agent, AtMost, Limits, Patterns, Requires, tool
from fsm_agent.testing import ScriptedModel, call
from tests.integrations.temporal_server import (
    address,
    checked,
    client,
    new_queue,
    no_other_server,
    results_of,
    serving,
)

__all__ = ["address", "client", "no_other_server"]  # fixtures

GATE, DEPLOY, STAGE = call("gate"), call("deploy"), call("deploy", target="staging")


class Handover:
    """Pauses a run at `gate` on one worker, and approves it on another."""

    def __init__(self, client):
        self.client, self.queue, self.ran = client, new_queue(), []

    def agent(self, replies, flags=None, **guards):
        async def deploy(target: str = "production") -> str:
            self.ran.append(target)
            return "deployed"

        gate = tool(lambda: "open", name="gate", approval=True, sequential=True)
        tools = [gate, tool(deploy, **flags or {})]
        return Agent(ScriptedModel(replies), tools=tools, **guards)

    async def pause(self, *replies):
        options = {"max_cached_workflows": 0}
        async with serving(self.client, self.agent(replies), self.queue, **options) as start:
            self.run = await start()
            [self.waiting] = await self.run.pending()

    async def finish(self, folder, *replies, **guards):
        async with serving(self.client, self.agent(replies, **guards), self.queue):
            await self.run.approve(self.waiting)
            self.asked = await self.run.pending()
            await self.run.approve(*self.asked)
            async with asyncio.timeout(60):
                return await checked(self.client, self.run, folder)


@pytest.mark.parametrize(
    ("guards", "ran", "cause"),
    [
        ({"policies": [Patterns("deploy", "target", deny="prod.*")]}, ["staging"], "match none"),
        ({"policies": [AtMost("deploy", 1)]}, ["staging"], "at most once"),
        ({"policies": [Requires("deploy", "gate")]}, ["production", "staging"], "deployed"),
    ],
)
async def test_a_new_policy_judges_the_open_calls(client, tmp_path, guards, ran, cause):
    handover = Handover(client)
    await handover.pause([GATE, STAGE, DEPLOY])
    result = await handover.finish(tmp_path, "Done", **guards)
    assert (result.stop_reason, sorted(handover.ran)) == ("completed", ran)
    assert cause in results_of(result)[-1]


async def test_a_new_pattern_sees_a_default_that_an_older_history_lacks(
    client, tmp_path, monkeypatch
):
    from fsm_agent.integrations.temporal.reporter import ActivityReporter

    handover, post = Handover(client), ActivityReporter.post
    monkeypatch.setattr(
        ActivityReporter, "post", lambda self, entry: post(self, attrs.evolve(entry, changes=None))
    )
    await handover.pause([GATE, STAGE, DEPLOY])
    await handover.finish(tmp_path, "Done", policies=[Patterns("deploy", "target", deny="prod.*")])
    assert handover.ran == ["staging"]


async def test_a_new_policy_counts_earlier_calls_and_judges_later_ones(client, tmp_path):
    handover = Handover(client)
    await handover.pause(STAGE, GATE)
    result = await handover.finish(tmp_path, DEPLOY, "Done", policies=[AtMost("deploy", 1)])
    assert (result.stop_reason, handover.ran) == ("completed", ["staging"])


async def test_a_call_that_now_needs_approval_runs_only_once_it_has_it(client, tmp_path, caplog):
    handover = Handover(client)
    await handover.pause([GATE, DEPLOY])
    result = await handover.finish(tmp_path, STAGE, "Done", flags={"approval": True})
    assert [each.arguments for each in handover.asked] == [{"target": "staging"}]
    assert (result.stop_reason, handover.ran) == ("completed", ["staging"])
    assert results_of(result)[0] == "open"
    assert "needs approval" in results_of(result)[1]
    assert "A call of deploy is refused" in caplog.text


async def test_calls_that_may_not_overlap_do_not(client, tmp_path):
    handover = Handover(client)
    await handover.pause([GATE, STAGE, DEPLOY])
    result = await handover.finish(tmp_path, "Done", flags={"sequential": True})
    assert len(handover.ran) < 2
    assert "on its own" in "".join(results_of(result))


@pytest.mark.parametrize(
    ("guards", "cause"),
    [
        ({"limits": Limits(iterations=1)}, "lower max_iterations"),
        ({"policies": [AtMost("deplyo", 0)]}, "unknown tool 'deplyo'"),
    ],
)
async def test_a_guard_that_cannot_refuse_a_call_ends_the_run(client, tmp_path, guards, cause):
    handover = Handover(client)
    await handover.pause(GATE)
    result = await handover.finish(tmp_path, DEPLOY, "Done", **guards)
    assert (result.stop_reason, handover.ran) == ("error", [])
    assert cause in result.error


async def test_a_lost_call_does_not_run_again_where_it_is_not_idempotent(client, tmp_path):
    queue, starts = new_queue(), asyncio.Queue()

    async def deploy() -> None:
        starts.put_nowait(True)
        await asyncio.Event().wait()

    first = Agent(ScriptedModel([DEPLOY]), tools=[tool(deploy, idempotent=True)])
    options = {"max_cached_workflows": 0, "graceful_shutdown_timeout": timedelta(0)}
    async with serving(client, first, queue, heartbeat_timeout=2, **options) as start:
        run = await start()
        await starts.get()
    async with serving(client, Agent(ScriptedModel(["Done"]), tools=[deploy]), queue):
        result = await asyncio.wait_for(checked(client, run, tmp_path), 60)
    assert (result.stop_reason, starts.qsize()) == ("completed", 0)
    assert "outcome is unknown" in results_of(result)[0]
