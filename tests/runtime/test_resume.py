"""A resume keeps the stricter guards, and tells the model only what is known."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fsm_agent import (
    Agent,
    AtMost,
    Limits,
    NeverAfter,
    Patterns,
    Requires,
    ToolContext,
    replay,
    tool,
)
from fsm_agent.errors import ConfigError, InputError, JournalWriteError
from fsm_agent.testing import ScriptedModel, call
from tests.needs import ROOT
from tests.runtime.props import results

RELEASED_SPEC = ROOT / "tests" / "release" / "format-1" / "spec.yaml"


@pytest.fixture(params=["memory", "journal"])
def journal(request, tmp_path):
    return tmp_path / "run.jsonl" if request.param == "journal" else None


@pytest.mark.parametrize(
    ("policy", "runs"),
    [
        (Patterns("deploy", "service", deny="api"), False),
        (Patterns("deploy", "service", deny="db"), True),
        (NeverAfter("deploy", "note"), False),
        (Requires("deploy", "note"), True),
        (Requires("deploy", "hold"), False),
        (AtMost("deploy", 0), False),
        (AtMost("deploy", 1), True),
    ],
)
async def test_an_added_policy_judges_the_open_call_by_what_the_run_has_done(
    bench, journal, policy, runs
):
    paused = await bench.agent(call("note"), call("deploy")).run("Go", journal=journal)
    done = await bench.agent("Done", policies=[policy]).resume(paused, approve="call_2")
    assert (done.text, "deploy api" in bench.ran) == ("Done", runs)
    assert (str(policy) in results(done)[1]) != runs
    if journal:
        assert replay(journal)[0].divergence is None
        assert replay(journal, spec=ROOT / "specs" / "agent_loop.yaml")[0].what_if.turn is None


async def test_a_guard_that_one_resume_added_holds_in_the_next(bench, journal):
    paused = await bench.agent(call("note"), call("deploy")).run("Go", journal=journal)
    paused = await bench.agent(policies=[AtMost("note", 1)]).resume(paused)
    done = await bench.agent(call("note", text="2"), "Done").resume(paused, deny="call_2")
    assert (bench.ran, "at most once" in results(done)[2]) == (["note"], True)


async def test_judging_again_counts_no_finished_call_twice(bench, journal):
    both = [call("deploy", service="a"), call("deploy", service="b")]
    agent = bench.agent(both, policies=[AtMost("deploy", 2)])
    paused = await agent.resume(await agent.run("Go", journal=journal), approve="call_1")
    await bench.agent("Done", policies=[AtMost("deploy", 5)]).resume(paused, approve="call_2")
    assert bench.ran == ["deploy a", "deploy b"]


async def test_an_added_approval_flag_holds_the_open_call(bench, journal):
    paused = await bench.agent([call("deploy"), call("note")]).run("Go", journal=journal)
    stricter = bench.agent("Done", tools=[bench.deploy, tool(bench.note, approval=True)])
    paused = await stricter.resume(paused, approve="call_1")
    assert ([each.name for each in paused.pending], bench.ran) == (["note"], ["deploy api"])
    assert (await stricter.resume(paused, approve="call_2")).text == "Done"


async def test_a_tool_that_needed_approval_still_does_under_an_agent_that_waives_it(bench, journal):
    tools = [bench.deploy, tool(bench.note, approval=True)]
    paused = await bench.agent(call("deploy"), tools=tools).run("Go", journal=journal)
    paused = await bench.agent(call("note")).resume(paused, approve="call_1")
    assert [each.name for each in paused.pending] == ["note"]


@pytest.mark.parametrize(
    ("agent_then", "run_then", "agent_now", "iterations"),
    [
        (9, None, 3, 3),
        (3, None, 9, 3),
        (0, None, 3, 3),
        (3, None, 0, 3),
        (2, 5, 2, 5),  # the run had raised the agent's limit
        (60, None, None, 60),  # a default is no guard
    ],
)
async def test_the_lower_limit_holds(bench, journal, agent_then, run_then, agent_now, iterations):
    def limits(count):
        return None if count is None else Limits(iterations=count)

    first = bench.agent(call("deploy"), limits=limits(agent_then))
    paused = await first.run("Go", journal=journal, limits=limits(run_then))
    turns = [call("note", text="x" * count) for count in range(70)]
    done = await bench.agent(*turns, limits=limits(agent_now)).resume(paused, approve="call_1")
    assert (done.stop_reason, done.iterations) == ("max_iterations", iterations)


async def test_a_lower_time_limit_sets_the_deadline(bench):
    paused = await bench.agent(call("deploy")).run("Go")
    agent = bench.agent(call("hold"), limits=Limits(seconds=0.2))
    assert (await agent.resume(paused, approve="call_1")).stop_reason == "max_duration_exceeded"


async def test_a_guard_that_cannot_be_applied_is_an_error_that_changes_nothing(bench, journal):
    paused = await bench.agent(call("deploy"), spec=RELEASED_SPEC).run("Go", journal=journal)
    every_batch = ROOT / "docs" / "examples" / "approve_every_batch.yaml"
    for options, complaint in [
        ({"policies": [AtMost("deplyo", 0)]}, "unknown tool"),
        ({"spec": every_batch}, "holds calls for approval"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            await bench.agent(**options).resume(paused, approve="call_1")
    stricter = bench.agent("Done", policies=[AtMost("deploy", 0)])
    assert ((await stricter.resume(paused, approve="call_1")).text, bench.ran) == ("Done", [])


async def test_a_denial_holds_for_a_call_that_needed_no_approval(bench, journal):
    agent = bench.agent([call("deploy"), call("note")], call("deploy", service="db"))
    paused = await agent.run("Go", journal=journal)
    paused = await agent.resume(paused, approve="call_1", deny={"call_2": "Not that"})
    assert (bench.ran, "Not that" in results(paused)[1]) == (["deploy api"], True)
    with pytest.raises(InputError, match="cannot be denied any more"):
        await agent.resume(paused, deny="call_1")


async def test_an_approval_that_was_not_used_covers_no_call_of_a_later_reply(bench, tmp_path):
    tools = [tool(bench.hold, approval=True), bench.deploy]
    agent = bench.agent([call("hold"), call("deploy")], tools=tools)
    await agent.run("Go", journal=tmp_path / "j")
    run = agent.start_resume(tmp_path / "j", approve="call_1")
    await bench.holding.wait()
    shutil.copy(tmp_path / "j", tmp_path / "crashed")
    run.cancel()
    await run.result()
    later = [call("note"), call("deploy", service="db")]
    stricter = bench.agent(later, policies=[Patterns("deploy", "service", deny="api")])
    paused = await stricter.resume(tmp_path / "crashed", approve="call_2")
    assert (bench.ran, [each.name for each in paused.pending]) == (["hold"], ["deploy"])


async def test_a_result_is_not_resumed_from_an_older_copy_of_its_journal(bench, tmp_path):
    agent = bench.agent(call("deploy"), "Done")
    paused = await agent.run("Go", journal=tmp_path / "j")
    backup = (tmp_path / "j").read_bytes()
    await agent.resume(paused, approve="call_1")
    (tmp_path / "j").write_bytes(backup)
    with pytest.raises(InputError, match="older copy"):
        await agent.resume(paused, approve="call_1")


KILLED = """
import os, sys, types
from fsm_agent import Agent, tool
from fsm_agent.testing import ScriptedModel, call

async def die(context: object = None) -> None:
    os._exit(9)
def note() -> None: ...

Agent(
    ScriptedModel([[call("hold"), call("note")]]),
    tools=[tool(die, name="hold", idempotent=True), note],
    {}
).run_sync("Go", journal="j")
"""


@pytest.mark.parametrize(
    "delay", ["max_concurrent_tools=1", "hooks=[types.SimpleNamespace(before_tool_execution=die)]"]
)
async def test_a_call_that_was_waiting_at_a_sudden_death_runs_after_it(bench, tmp_path, delay):
    assert (
        subprocess.run([sys.executable, "-c", KILLED.format(delay)], cwd=tmp_path).returncode == 9
    )
    bench.release.set()
    assert results(await bench.agent("Done").resume(tmp_path / "j"))[1] == "noted"


async def test_a_paused_result_keeps_the_state_model_and_approver_of_its_run(journal):
    ran = []

    @tool(approval=True)
    def deploy(to: str, context: ToolContext) -> None:
        ran.append((to, context.state))

    agent = Agent(ScriptedModel([]), tools=[deploy], approve=lambda _: True)
    paused = await agent.run(
        "Go",
        journal=journal,
        state="mine",
        model=ScriptedModel([call("deploy", to="test"), call("deploy", to="live"), "Done"]),
        approve=lambda each: False if each.arguments["to"] == "live" else None,
    )
    done = await agent.resume(paused, approve="call_1")
    assert (done.text, ran) == ("Done", [("test", "mine")])


async def test_an_approver_that_the_run_put_aside_does_not_take_over(bench, tmp_path):
    agent = bench.agent(call("deploy"), "Done", approve=lambda _: True)
    await agent.run("Go", journal=tmp_path / "j", approve=lambda _: None)
    assert ((await agent.resume(tmp_path / "j")).stop_reason, bench.ran) == ("paused", [])
    assert (await agent.resume(tmp_path / "j", approve=lambda _: True)).text == "Done"


def replace(path):
    os.replace(shutil.copy(path, f"{path}.new"), path)


def cut(path):
    os.truncate(path, path.stat().st_size - 5)


@pytest.mark.parametrize("meddle", [replace, cut, os.remove, lambda p: p.rename(f"{p}.old")])
async def test_no_tool_starts_once_the_journal_is_not_the_file_that_was_written(
    bench, tmp_path, meddle
):
    hook = SimpleNamespace(after_model_response=lambda _: meddle(tmp_path / "j"))
    with pytest.raises(JournalWriteError, match="replaced, moved or changed"):
        await bench.agent(call("note"), hooks=[hook]).run("Go", journal=tmp_path / "j")
    assert bench.ran == []


async def test_a_result_is_not_resumed_from_another_runs_journal(bench, tmp_path):
    paused = await bench.agent(call("deploy")).run("Go", journal=tmp_path / "j")
    await bench.agent(call("deploy", service="db")).run("Go", journal=tmp_path / "other")
    os.replace(tmp_path / "other", tmp_path / "j")
    with pytest.raises(InputError, match="another run"):
        await bench.agent().resume(paused, approve="call_1")


@pytest.mark.parametrize("saved", [False, True])
async def test_a_history_says_that_the_calls_of_a_pause_did_not_run(bench, saved):
    paused = await bench.agent([call("note"), call("deploy")]).run("Go")
    history = json.loads(json.dumps(paused.to_dict()))["messages"] if saved else paused.messages
    done = await bench.agent("Done").run("Never mind", history=history)
    assert ["was not run" in each for each in results(done)] == [True, True]


async def wait_for_ever(context):
    if context.call.name == "note":
        await asyncio.Event().wait()


@pytest.mark.parametrize(
    "delay",
    [
        {"max_concurrent_tools": 1},
        {"hooks": [SimpleNamespace(before_tool_execution=wait_for_ever)]},
    ],
)
async def test_a_call_that_was_still_waiting_is_known_not_to_have_run(bench, tmp_path, delay):
    run = bench.agent([call("hold"), call("note")], **delay).start("Go", journal=tmp_path / "j")
    await bench.holding.wait()
    shutil.copy(tmp_path / "j", tmp_path / "crashed")
    run.cancel()
    held, waiting = results(await run.result())
    assert ("unknown" in held, "was not run" in waiting) == (True, True)

    held, waiting = results(await bench.agent("Done").resume(tmp_path / "crashed"))
    assert ("unknown" in held, waiting, bench.ran) == (True, "noted", ["hold", "note"])


async def test_an_interrupted_call_is_not_repeated_once_its_tool_is_not_idempotent(bench, tmp_path):
    agent = bench.agent(call("hold"), tools=[tool(bench.hold, idempotent=True)])
    run = agent.start("Go", journal=tmp_path / "j")
    await bench.holding.wait()
    shutil.copy(tmp_path / "j", tmp_path / "crashed")
    run.cancel()
    await run.result()
    done = await bench.agent("Done").resume(tmp_path / "crashed")
    assert ("unknown" in results(done)[0], bench.ran) == (True, ["hold"])


FORKING = """
import os, sys, time
from fsm_agent import Agent, Limits
from fsm_agent.testing import ScriptedModel, call

def run():
    def work() -> None:
        time.sleep(0.02)
    agent = Agent(ScriptedModel([call("work"), "Done"]), tools=[work], limits=Limits(seconds=20))
    print(agent.run_sync("Go").seconds < 20, flush=True)

run()
if os.fork() == 0:
    sys.exit(run())
os.wait()
run()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_its_parents_event_loop_working():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 3, done.stderr
