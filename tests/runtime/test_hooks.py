import asyncio
import threading
from types import SimpleNamespace

import pytest

from fsm_agent import Limits, Message, ToolResult, events
from fsm_agent.hooks import Hooks
from fsm_agent.providers import ModelError
from fsm_agent.testing import call
from tests.runtime.props import other_tasks, results, said

DURING = [
    *("before_loop_begin", "before_model_call", "on_stream_chunk", "after_model_response"),
    *("before_tool_execution", "after_tool_execution", "after_loop_iteration"),
]
TURNS = [["Hm", call("note")], "Done"]


def hook(**methods):
    return SimpleNamespace(**methods)


def recorder(log, label="", sync=True):
    def method(name):
        async def later(context):
            log.append(label + name)

        return (lambda context: log.append(label + name)) if sync else later

    return hook(**{name: method(name) for name in [*DURING, "after_loop_complete", "on_error"]})


def fail(context):
    raise ValueError("broken")


async def test_sync_and_async_hooks_fire_in_the_order_given(bench):
    log = []
    await bench.agent(*TURNS, hooks=[recorder(log, "1"), recorder(log, "2", sync=False)]).run("Go")
    names = [*DURING, *DURING[1:4], "after_loop_iteration", "after_loop_complete"]
    assert log == [label + name for name in names for label in "12"]


@pytest.mark.parametrize("name", DURING)
async def test_any_hook_can_stop(bench, name):
    log, stopper = [], hook(**{name: lambda context: context.stop("enough")})
    result = await bench.agent(*TURNS, hooks=[stopper, recorder(log)]).run("Go")
    assert (result.stop_reason, result.stop_detail, result.error) == ("stopped", "enough", None)
    assert len(bench.model.requests) == (name not in DURING[:2])
    assert result.iterations == len(results(result)) == (name in DURING[3:])
    assert bench.ran == (["note"] if name in DURING[5:] else [])
    assert (results(result) == ["noted"]) == bool(bench.ran)
    assert (log.count("after_loop_complete"), log.count("on_error")) == (1, 0)
    assert not other_tasks()


@pytest.mark.parametrize("name", [name for name in DURING if name != "before_tool_execution"])
async def test_a_hooks_exception_ends_the_run_as_an_error(bench, name):
    log, errors = [], []
    hooks = [
        hook(**{name: fail}, on_error=lambda context: errors.append(context.error)),
        recorder(log),
    ]
    result = await bench.agent(*TURNS, hooks=hooks).run("Go")
    assert (result.stop_reason, result.error) == (
        "error",
        f"The hook {name} failed: ValueError: broken",
    )
    assert [type(error) for error in errors] == [ValueError]
    assert log[-2:] == ["on_error", "after_loop_complete"]


@pytest.mark.parametrize("name", DURING)
@pytest.mark.parametrize("sync", [False, True])
async def test_the_deadline_interrupts_a_hook(bench, name, sync):
    free = threading.Event()

    async def hang(context):
        await asyncio.Event().wait()

    hooks = [hook(**{name: (lambda context: free.wait(60)) if sync else hang})]
    result = await bench.agent(*TURNS, hooks=hooks, limits=Limits(seconds=0.2)).run("Go")
    free.set()
    assert result.stop_reason == "max_duration_exceeded"


async def test_a_providers_failure_reaches_on_error(bench):
    errors, failure = [], ModelError("No credit", status=402)
    result = await bench.agent(
        failure, hooks=[hook(on_error=lambda c: errors.append(c.error))]
    ).run("Go")
    assert (errors, result.error) == ([failure], "No credit")


async def test_closing_hooks_are_all_called_and_change_nothing(bench):
    async def hang(context):
        await asyncio.Event().wait()

    log = []
    hooks = [
        hook(after_loop_complete=fail, on_error=fail),
        hook(after_loop_complete=hang),
        recorder(log),
    ]
    result = await bench.agent("Done", hooks=hooks, hook_timeout=0.3).run("Go")
    assert result.stop_reason == "completed"
    assert log[-3:] == ["after_loop_complete", "on_error", "on_error"]


async def test_before_model_call_changes_only_that_call_and_a_hidden_tool_cannot_run(bench):
    def narrow(context):
        if context.run.iterations == 0:
            context.messages.append(Message("user", "extra"))
            context.tools = [each for each in context.tools if each.name != "note"]

    agent = bench.agent(call("note"), call("note"), "Done", hooks=[hook(before_model_call=narrow)])
    result = await agent.run("Go")
    first, second, _ = bench.model.requests
    assert (said(first), [each.name for each in first.tools]) == (
        ["Go", "extra"],
        ["hold", "deploy"],
    )
    assert "extra" not in said(second)
    assert "unknown tool" in results(result)[0]
    assert bench.ran == ["note"]


async def test_nonsense_from_before_model_call_is_that_hooks_failure(bench):
    hooks = [hook(before_model_call=lambda context: context.tools.append("note"))]
    result = await bench.agent("Done", hooks=hooks).run("Go")
    assert ("before_model_call" in result.error, bench.model.requests) == (True, [])


async def wait_for_ever(context):
    await asyncio.Event().wait()


def sets(**arguments):
    return lambda context: setattr(context, "arguments", arguments)


@pytest.mark.parametrize(
    ("method", "ran", "told"),
    [
        (sets(text="new"), ["note new"], "noted new"),
        (lambda context: context.call.arguments.update(text="new"), ["note new"], "noted new"),
        (sets(text=5), [], "invalid arguments"),
        (sets(text="forbidden"), [], "Policy"),
        (lambda context: context.deny("not today"), [], "not today"),
        (lambda context: (context.deny("no"), context.respond("yes")), [], "denied"),
        (lambda context: context.respond({"cached": 1}), [], '{"cached":1}'),
        (fail, [], "denied"),
        (wait_for_ever, [], "no answer in 0.5 s"),
    ],
)
async def test_before_tool_execution(bench, method, ran, told):
    agent = bench.agent(
        call("note", text="old"),
        "Done",
        hooks=[hook(before_tool_execution=method)],
        hook_timeout=0.5,
        policies=[{"tool": "note", "argument": "text", "deny": ["forbidden"]}],
    )
    result = await agent.run("Go")
    assert (result.stop_reason, bench.ran) == ("completed", ran)
    assert told in results(result)[0]


async def test_a_denied_prerequisite_does_not_count(bench):
    hooks = [hook(before_tool_execution=lambda c: c.deny() if c.call.name == "note" else None)]
    policies = [{"tool": "hold", "requires": "note"}]
    await bench.agent(call("note"), call("hold"), "Done", hooks=hooks, policies=policies).run("Go")
    assert bench.ran == []


async def test_an_approval_does_not_cover_changed_arguments(bench):
    asked = []

    def approve(call):
        asked.append(call.arguments)
        return True

    hooks = [hook(before_tool_execution=sets(service="prod"))]
    await bench.agent(call("deploy", service="test"), "Done", hooks=hooks, approve=approve).run(
        "Go"
    )
    assert (asked, bench.ran) == ([{"service": "test"}, {"service": "prod"}], ["deploy prod"])


def censor(context):
    assert (context.call.name, context.call.arguments) == ("secret", {})
    context.replace(context.result.content.replace("hunter2", "***"))


@pytest.mark.parametrize(
    ("method", "told"),
    [
        (censor, "it is ***"),
        (lambda c: setattr(c, "result", ToolResult("no")), "no"),
        (fail, "withheld"),
    ],
)
async def test_nobody_sees_a_result_before_after_tool_execution(bench, tmp_path, method, told):
    def secret() -> str:
        return "it is hunter2"

    agent = bench.agent(
        call("secret"), "Done", tools=[secret], hooks=[hook(after_tool_execution=method)]
    )
    run = agent.start("Go", journal=tmp_path / "j")
    seen, result = await run.events(), await run.result()
    assert told in results(result)[0]
    assert "hunter2" not in f"{seen} {bench.model.requests} {(tmp_path / 'j').read_text()}"


async def test_a_kept_context_can_stop_later_and_carries_the_embedders_state(bench):
    kept = []
    run = bench.agent(call("hold"), hooks=[hook(before_loop_begin=kept.append)]).start(
        "Go", state="mine"
    )
    await bench.holding.wait()
    assert (kept[0].state, kept[0].run.state) == ("mine", "ExecutingTools")
    await asyncio.to_thread(kept[0].stop, "later")
    assert (await run.result()).stop_detail == "later"


async def test_a_chunk_that_a_hook_stops_at_reaches_no_listener(bench):
    class Guard(Hooks):
        async def on_stream_chunk(self, context):
            if "bad" in context.chunk.text:
                context.stop()

    seen = await bench.agent("good bad worse", hooks=[Guard()]).start("Go").events()
    assert [each.text for each in seen if isinstance(each, events.TextDelta)] == ["good "]


def test_a_misspelt_hook_is_a_warning(bench):
    class Typo(Hooks):
        def before_tool_exection(self, context): ...

    with pytest.warns(UserWarning, match="Did you mean 'before_tool_execution'"):
        bench.agent(hooks=[Typo()])


async def test_no_call_starts_while_a_stop_waits_for_its_round_to_end(bench):
    asked = asyncio.Event()

    async def stop(context):
        if context.arguments["text"] == "a":
            context.stop()
            asked.set()
            await asyncio.sleep(0.1)
        await asked.wait()

    turn = [call("note", text="a"), call("note", text="b")]
    result = await bench.agent(turn, hooks=[hook(before_tool_execution=stop)]).run("Go")
    assert (result.stop_reason, bench.ran) == ("stopped", [])


async def test_a_group_of_exceptions_is_a_failure_like_any_other(bench):
    async def burst(context):
        raise BaseExceptionGroup("several", [asyncio.CancelledError()])

    result = await bench.agent("Done", hooks=[hook(before_model_call=burst)]).run("Go")
    assert "several" in result.error
