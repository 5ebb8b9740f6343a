import asyncio

import pytest

from fsm_agent import Agent, Limits, Message, Retry, Usage, events
from fsm_agent.core.effects import BackOff
from fsm_agent.providers import ModelError, Progress, Reply
from fsm_agent.runtime.handlers import countdown
from fsm_agent.testing import ScriptedModel, call
from tests.providers.server import HANG_UP, SILENCE, Response, Server, answer, delta, failure
from tests.runtime.props import AT_ONCE, Silent, echo, of_kind, results, said, until

BUSY = ModelError("Busy", "retry")
OVERFLOW = ModelError("Too long", "context_overflow")


async def test_three_retries_and_then_the_error(bench):
    run = bench.agent(BUSY, repeat=True).start("Go")
    assert [each.attempt for each in of_kind(await run.events(), events.RetryScheduled)] == [
        1,
        2,
        3,
    ]
    result = await run.result()
    assert (result.error, result.iterations, len(bench.model.requests)) == ("Busy", 0, 4)


async def test_each_turn_has_its_own_retries(bench):
    result = await bench.agent(*[BUSY] * 3, call("note"), *[BUSY] * 3, "Done").run("Go")
    assert (result.text, result.iterations) == ("Done", 2)


def test_the_countdown_doubles_from_a_second_with_jitter():
    waits = [
        [countdown(BackOff(0, n, None), Retry(), luck) for luck in (0, 1)] for n in (1, 2, 3, 99)
    ]
    assert waits == [[1, 1.25], [2, 2.5], [4, 5], [60, 75]]


@pytest.mark.parametrize(
    ("fault", "dropped"),
    [
        (failure(500), 0),
        (HANG_UP, 0),
        (SILENCE, 0),
        (Response(delta(content="Half"), then="drop"), 1),
        (Response(delta(content="Half"), then="stall"), 1),
        (Response(delta(content="Half")), 1),
    ],
)
async def test_a_fault_on_the_wire_is_retried_and_its_half_reply_dropped(fault, dropped):
    with Server(fault, answer("Whole")) as server:
        retry = Retry(base_seconds=0, idle_seconds=1 if fault.then == "stall" else 0)
        run = Agent("openai/m", base_url=server.url, retry=retry).start("Go")
        assert len(of_kind(await run.events(), events.ReplyDropped)) == dropped
    result = await run.result()
    assert [each.content for each in result.messages] == ["Go", "Whole"]
    assert (result.usage.total_tokens > 15) == bool(dropped)


async def test_signs_of_life_keep_a_stream_from_being_idle():
    class Thinker:
        async def stream(self, request):
            for _ in range(30):
                await asyncio.sleep(0.05)
                yield Progress()
            yield Reply(Message("assistant", "Done"))

    assert (await Agent(Thinker(), retry=Retry(retries=0, idle_seconds=1)).run("Go")).text == "Done"
    idle = await Agent(Silent(), retry=Retry(retries=0, idle_seconds=0.05)).run("Go")
    assert idle.error == "The model sent nothing for 0.05 s."


async def test_retry_after_is_honoured_and_the_countdown_can_be_cancelled():
    with Server(failure(429, "Slow down", headers={"retry-after": "70"})) as server:
        run = Agent("openai/m", base_url=server.url).start("Go")
        scheduled = await until(run, events.RetryScheduled)
        assert 70 <= scheduled.seconds <= 70.25
        assert (run.retry_attempt, run.snapshot().state) == (1, "BackingOff")
        run.cancel_retry()
        assert "Slow down" in (await run.result()).error


async def test_retry_can_be_switched_while_running(bench):
    def switch(enabled):
        return lambda request: run.set_retry(enabled) or BUSY

    run = bench.agent(switch(True), switch(False), "Never").start("Go")
    run.set_retry(False)
    run.cancel_retry()  # no countdown is running
    assert ((await run.result()).error, len(bench.model.requests)) == ("Busy", 2)


async def test_failed_attempts_spend_the_budget():
    model = ScriptedModel([["Half", ModelError("Busy", "retry", usage=Usage(60, 1))]], repeat=True)
    result = await Agent(model, retry=AT_ONCE, limits=Limits(tokens=100)).run("Go")
    assert (result.stop_reason, len(model.requests)) == ("token_budget_exceeded", 2)


def long_run(*then, length=3_000):
    model = ScriptedModel([*(call("big", letter=each) for each in "abcd"), *then])

    def big(letter: str) -> str:
        return letter * length

    return model, Agent(model, tools=[big, echo], system="System")


async def test_an_overflow_drops_old_results_first_and_the_record_keeps_them():
    model, agent = long_run(OVERFLOW, "Done")
    result = await agent.run("Task")
    before, after = model.requests[-2:]
    assert [each.role for each in after.messages] == [each.role for each in before.messages]
    assert (said(after)[:2], said(after)[-1]) == (["System", "Task"], "d" * 3_000)
    assert "removed" in said(after)[3]
    assert (result.text, results(result)) == ("Done", [each * 3_000 for each in "abcd"])


async def test_a_second_overflow_in_a_row_is_an_error():
    model, agent = long_run(OVERFLOW, OVERFLOW)
    assert ((await agent.run("Task")).error, len(model.requests)) == ("Too long", 6)


async def test_whole_turns_go_where_results_are_small():
    model, agent = long_run(OVERFLOW, "Done", length=1)
    history = ["First", Message("assistant", "x" * 500), "y" * 500, Message("assistant", "z")]
    await agent.run("Task", history=history)
    messages = model.requests[-1].messages
    assert [each.content for each in messages if each.role in ("system", "user")] == [
        "System",
        "First",
        "Task",
    ]
    asked = [each.id for message in messages for each in message.tool_calls]
    assert asked == [each.tool_call_id for each in messages if each.role == "tool"]
    assert "call_4" in asked


async def test_one_huge_result_keeps_its_head_and_tail():
    model = ScriptedModel([call("echo", text=""), OVERFLOW, "Done"])

    def echo(text: str) -> str:
        return "head" + "." * 20_000 + "tail"

    await Agent(model, tools=[echo]).run("Task")
    kept = said(model.requests[-1])[-1]
    assert (kept[:4], kept[-4:], len(kept) <= 2_000) == ("head", "tail", True)


async def test_a_task_that_is_too_long_by_itself_is_not_sent_twice(bench):
    assert ((await bench.agent(OVERFLOW).run("Task")).error, len(bench.model.requests)) == (
        "Too long",
        1,
    )
