"""Runs that between them store every event, effect, stop reason and kind of policy."""

import asyncio

from observations import PICTURE, SAVED, USAGE, Gate, Verdict, tools

from fsm_agent import (
    Agent,
    AtMost,
    Limits,
    LoopDetection,
    Message,
    NeverAfter,
    Patterns,
    Requires,
    Retry,
    ToolCall,
    events,
)
from fsm_agent.conversation.messages import Native
from fsm_agent.providers import ModelError, Reply
from fsm_agent.testing import ScriptedModel, call

RUNS = {}
BUSY = ModelError("Busy", "retry", status=429, retry_after=2)


def saved(function):
    RUNS[function.__name__] = function
    return function


def agent(*turns, delay=0, **options):
    return Agent(ScriptedModel(turns, usage=USAGE, delay=delay), tools=tools(), **options)


def reply(text, finish):
    return Reply(Message("assistant", text), finish)


async def interrupted(run, sign, act):
    async for event in run:
        if isinstance(event, sign):
            act(run)
    return await run.result()


@saved
async def faults(path):
    turns = [BUSY, call("read", path="a", lines=120), ["Half ", BUSY], call("read", path="b")]
    turns += [ModelError("Too long", "context_overflow"), "", reply("More", "continue"), "Done"]
    return await agent(*turns, system="You ship services.").run("Go", journal=path)


@saved
async def steering(path):
    run = agent(call("wait", seconds=2), "First", "Second").start("Go", journal=path)
    run.follow_up("Never mind")
    run.clear()
    run.set_retry(False)
    await asyncio.sleep(1)
    run.steer("Be brief")
    run.follow_up("Then tag it")
    return await run.result()


@saved
async def policies(path):
    rules = [
        Requires("deploy", "run_tests", reset_by=["edit"]),
        NeverAfter("edit", "deploy"),
        AtMost("deploy", 1),
        Patterns("read", "path", allow=[r".*\.py"], deny=["/etc/.*"]),
    ]
    turns = [
        [call("deploy", service="api"), call("read", path="/etc/a.py"), call("read", path="b.txt")],
        [call("edit"), call("run_tests")],
        call("deploy", service="api"),
        [call("deploy", service="db"), call("edit", path="b.py")],
    ]
    made = agent(*turns, "Done", policies=rules, approve=lambda _: True)
    return await made.run("Go", journal=path)


@saved
async def calls(path):
    batch = [call("read", path="a"), call("read", path="a"), call("read", path="a", lines=1)]
    batch += [call("edit"), call("read"), call("unknown"), ToolCall("", "read", '{"path": ')]
    batch += [call("run_tests", passing=False)]
    detection = LoopDetection(match="arguments", exempt_tools=["edit"])
    made = agent(batch, "Done", parallel_tool_calls=False, loop_detection=detection)
    return await made.run("Go", journal=path)


@saved
async def ladder(path):
    turns = [call("read", path="a", reason=f"try {number}") for number in range(9)]
    return await agent(*turns).run("Go", journal=path)


@saved
async def typed(path):
    return await agent("It is fine", '{"service": "api"}', output=Verdict).run("Go", journal=path)


@saved
async def images_and_reasoning(path):
    thought = [{"type": "thinking", "thinking": "Look.", "signature": "c2ln"}, {"type": "tool_use"}]
    native = Native("anthropic/claude", thought)
    first = Reply(Message("assistant", tool_calls=[call("screenshot")], native=native))
    history = [Message("user", "Hello"), Message("assistant", "Hi")]
    prompt = Message("user", "Qué es? 你好\u2028😀", images=[PICTURE])
    return await agent(first, "A door").run(prompt, history=history, journal=path)


@saved
async def sub_agents(path):
    made = agent([call("delegate", task="One"), call("delegate", task="Two")], "Done")
    return await made.run("Go", journal=path)


def reusing_an_id():
    return agent(*(ToolCall("call_0", "deploy", f'{{"service": "{n}"}}') for n in ("api", "tür😀")))


@saved
async def reused_id(path):
    made = reusing_an_id()
    await made.run("Go", journal=path)
    return await made.resume(path, approve=["call_0"])


@saved
async def partly_decided(path):
    made = agent([*(call("deploy", service=name) for name in "abc"), call("edit")])
    await made.run("Go", journal=path)
    return await made.resume(path, approve=["call_1"], deny={"call_2": "Not today"})


@saved
async def nobody_to_approve(path):
    run = agent(call("deploy", service="api")).start("Go", journal=path)
    run.follow_up("Then tag it")
    return await run.result()


@saved
async def hooks(path):
    names = ["old.py", "link.py", "secret", "cached", "trap", "keys"]
    turns = [[call("read", path=name) for name in names], call("deploy", service="web")]
    rules = [Patterns("read", "path", deny=["/etc/.*"])]
    made = agent(
        *turns, ["Stop here.", call("edit")], hooks=[Gate()], policies=rules, approve=lambda _: True
    )
    return await made.run("Go", journal=path)


@saved
async def hook_failed(path):
    return await agent("Break the hook.", hooks=[Gate()]).run("Go", journal=path)


@saved
async def max_iterations(path):
    return await agent(call("edit"), limits=Limits(iterations=1)).run("Go", journal=path)


@saved
async def overspent(path):
    return await agent("word " * 900, limits=Limits(tokens=700)).run("Go", journal=path)


@saved
async def deadline(path):
    return await agent(call("wait", seconds=9), limits=Limits(seconds=5)).run("Go", journal=path)


@saved
async def cancelled(path):
    run = agent([call("wait", seconds=9), call("run_tests")]).start("Go", journal=path)
    await asyncio.sleep(1)
    run.steer("Too late")
    await asyncio.sleep(1)
    run.cancel()
    return await run.result()


@saved
async def wound_down(path):
    run = agent(call("wait", seconds=2)).start("Go", journal=path)
    return await interrupted(run, events.ToolStarted, lambda run: run.cancel(after_turn=True))


@saved
async def retry_cancelled(path):
    run = agent(BUSY, retry=Retry(retries=1, idle_seconds=0)).start("Go", journal=path)
    return await interrupted(run, events.RetryScheduled, lambda run: run.cancel_retry())


@saved
async def truncated(path):
    return await agent(reply("Half an", "length")).run("Go", journal=path)


@saved
async def refused(path):
    return await agent(reply("No.", "refused")).run("Go", journal=path)


@saved
async def custom_spec(path):
    made = agent(call("edit"), "Done", spec=SAVED / "configs" / "own-spec.yaml")
    await made.run("Go", journal=path)
    return await made.resume(path, approve=["call_1"])


@saved
async def crashed(path):
    """It crashes before its first step, and again while two tools run."""
    batch = [call("edit"), call("read", path="a")]
    for kept in (1, 6):
        if path.exists():
            await agent(batch, "Done").resume(path)
        else:
            await agent("Lost").run("Go", journal=path)
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:kept]))
    return await agent("Done").resume(path)


@saved
async def torn(path):
    """Its last line, a tool's result, breaks off inside a character. So it has no live result."""
    await agent(call("screenshot"), "Done").run("Go", journal=path)
    data = path.read_bytes()
    path.write_bytes(data[: data.index("🚪".encode()) + 2])
