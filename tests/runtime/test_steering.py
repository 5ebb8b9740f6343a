import asyncio

import pytest

from fsm_agent import Limits, Message
from fsm_agent.errors import InputError
from fsm_agent.providers import ModelError
from fsm_agent.testing import call
from tests.runtime.props import said


async def test_steering_arrives_after_the_results_and_before_the_next_call(bench):
    run = bench.agent(call("hold"), "Done").start("Go")
    assert run.steer("first")
    await bench.holding.wait()
    assert await asyncio.to_thread(lambda: run.steer("a") and run.steer("b"))
    bench.release.set()
    assert (await run.result()).undelivered == []
    assert said(bench.model.requests[0]) == ["Go", "first"]
    assert said(bench.model.requests[1])[-3:] == ["held", "a", "b"]


async def test_steering_during_the_last_reply_gets_another_turn(bench):
    def first(request):
        run.follow_up("later")
        run.steer("now")
        return "One"

    run = bench.agent(first, "Two", "Three").start("Go")
    result = await run.result()
    assert [each.content for each in result.messages] == [
        "Go",
        "One",
        "now",
        "Two",
        "later",
        "Three",
    ]


async def test_follow_ups_wait_for_the_answer_and_go_one_at_a_time(bench):
    run = bench.agent(call("note"), "One", "Two", "Three").start("Go")
    run.follow_up("a")
    run.follow_up(Message("user", "b"))
    result = await run.result()
    assert [each.content for each in result.messages][2:] == [
        "noted",
        "One",
        "a",
        "Two",
        "b",
        "Three",
    ]


@pytest.mark.parametrize(("method", "capacity"), [("steer", 256), ("follow_up", 64)])
async def test_a_full_queue_drops_the_new_message(bench, caplog, method, capacity):
    run = bench.agent(call("hold"), limits=Limits(iterations=1)).start("Go")
    await bench.holding.wait()
    accepted = [getattr(run, method)(str(n)) for n in range(capacity + 1)]
    assert accepted == [True] * capacity + [False]
    assert "queue is full" in caplog.text
    bench.release.set()
    assert [each.content for each in (await run.result()).undelivered] == [
        *map(str, range(capacity))
    ]
    assert not getattr(run, method)("too late")


async def test_delivery_and_clearing_make_room(bench):
    run = bench.agent(call("hold"), "Done").start("Go")
    assert all(run.steer("early") for _ in range(256))
    await bench.holding.wait()
    assert all(run.steer("cleared") for _ in range(256))
    run.clear()
    assert run.steer("kept")
    bench.release.set()
    await run.result()
    assert said(bench.model.requests[1])[-2:] == ["held", "kept"]


@pytest.mark.parametrize(
    ("which", "left"), [({}, []), ({"steering": False}, ["s"]), ({"follow_ups": False}, ["f"])]
)
async def test_either_queue_or_both_can_be_cleared(bench, which, left):
    run = bench.agent("Done", repeat=True).start("Go")
    run.steer("s")
    run.follow_up("f")
    run.clear(**which)
    assert [each.content for each in (await run.result()).messages if each.role == "user"][
        1:
    ] == left


async def test_input_behind_a_cancel_comes_back(bench):
    run = bench.agent().start("Go")
    run.cancel()
    assert run.steer("s")
    assert [each.content for each in (await run.result()).undelivered] == ["s"]


async def test_sources_are_drained_in_time_for_each_turn(bench):
    steering, follow_ups = [["s1"], "s2"], [None, None, [Message("user", "f")]]

    async def next_follow_ups():
        return follow_ups.pop(0) if follow_ups else []

    await bench.agent(call("note"), "One", "Two").run(
        "Go",
        steering_source=lambda: steering.pop(0) if steering else None,
        follow_up_source=next_follow_ups,
    )
    assert [said(request)[-1] for request in bench.model.requests] == ["s1", "s2", "f"]


@pytest.mark.parametrize("source", [lambda: 1 / 0, lambda: 5, lambda: [""]])
async def test_a_broken_source_ends_the_run(bench, source):
    result = await bench.agent("Done").run("Go", steering_source=source)
    assert result.error.startswith("The steering source failed")


async def test_only_a_persons_message_can_be_queued(bench):
    run = bench.agent("Done").start("Go")
    with pytest.raises(InputError, match="user messages"):
        run.steer(Message("tool", "x"))
    await run.result()


async def test_a_follow_up_that_the_budget_keeps_from_the_model_comes_back(bench):
    run = bench.agent("One", limits=Limits(iterations=1)).start("Go")
    run.follow_up("more")
    result = await run.result()
    assert (result.stop_reason, result.messages[-1].content) == ("max_iterations", "One")
    assert [each.content for each in result.undelivered] == ["more"]


async def test_sources_are_drained_before_a_retry(bench):
    waiting = [None, "meanwhile"]
    agent = bench.agent(ModelError("Busy", "retry"), "Done")
    await agent.run("Go", steering_source=lambda: waiting.pop(0) if waiting else None)
    assert said(bench.model.requests[1]) == ["Go", "meanwhile"]
