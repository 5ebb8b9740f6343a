"""Runs that share a rate limit, on the virtual clock. tests/load has the same over HTTP."""

import asyncio
import math
import random
from collections import Counter

import pytest

from fsm_agent import Agent, Limits, Message, Retry, events
from fsm_agent.conversation.messages import ToolCall, Usage
from fsm_agent.providers import ModelError, Reply, resolve
from fsm_agent.testing import run_virtual


def now():
    return asyncio.get_running_loop().time()


class Limited:
    """A model that refuses with a 429 unless `admits(self)`. A run takes `turns` of its replies."""

    def __init__(self, admits, retry_after=None, seconds=0.01, turns=1, kind="retry"):
        self.admits, self.retry_after, self.kind = admits, retry_after, kind
        self.seconds, self.turns = seconds, turns
        self.times, self.busy, self.random = [], 0, random.Random(1)

    async def stream(self, request):
        self.times.append(now())
        await asyncio.sleep(self.random.uniform(0.005, 0.02))
        if not self.admits(self):
            raise ModelError("Slow down", self.kind, status=429, retry_after=self.retry_after)
        self.busy += 1
        await asyncio.sleep(self.seconds * self.random.uniform(0.5, 1.5))
        self.busy -= 1
        turn = sum(message.role == "tool" for message in request.messages) + 1
        calls = (ToolCall(f"c{turn}", "look", f'{{"page": {turn}}}'),) * (turn < self.turns)
        yield Reply(Message("assistant", "Done", tool_calls=calls), usage=Usage(10, 5))


async def look(page: int) -> str:
    return f"Page {page}"


def window(size, seconds):
    counts = Counter()

    def admits(_):
        counts[now() // seconds] += 1
        return counts[now() // seconds] <= size

    return admits


def bucket(size, rate):
    tokens, then = size, 0

    def admits(_):
        nonlocal tokens, then
        tokens, then = min(size, tokens + (now() - then) * rate), now()
        if granted := tokens >= 1:
            tokens -= 1
        return granted

    return admits


def at_once(most):
    return lambda model: model.busy < most


def all_but_the_first(model):
    return len(model.times) > 1


def crowd(model, count, **settings):
    async def everyone():
        agent = Agent(model, tools=[look], **settings)
        return await asyncio.gather(*(agent.run("Go") for _ in range(count))), now()

    return run_virtual(everyone())


@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize(
    ("limiter", "seconds", "turns", "least"),
    [
        (lambda: window(10, 1), 0.01, 1, 15),
        (lambda: window(10, 1), 4, 1, 19),
        (lambda: window(10, 1), 0.3, 3, 15),
        (lambda: window(50, 60), 2, 1, 120),
        (lambda: bucket(10, 10), 0.01, 1, 14),
        (lambda: bucket(2, 5), 1, 3, 30),
        (lambda: at_once(5), 0.5, 1, 15),
        (lambda: at_once(15), 10, 3, 100),
    ],
)
def test_a_crowd_is_served_about_as_fast_as_the_limit_allows(
    limiter, seconds, turns, least, retry_after
):
    results, took = crowd(Limited(limiter(), retry_after, seconds, turns), 150 // turns)
    assert {(each.stop_reason, each.usage.total_tokens) for each in results} == {
        ("completed", 15 * turns)
    }
    assert took < 1.8 * least


def test_a_run_waits_out_the_refusal_of_another_with_no_retry_and_no_idle_timeout():
    async def two():
        first = Agent(model).start("Go")
        await asyncio.sleep(1)
        second = await Agent(model, retry=Retry(retries=0, idle_seconds=2)).run("Go")
        return (await first.result()).text, second.text, second.usage.total_tokens

    model = Limited(all_but_the_first, 20)
    assert run_virtual(two()) == ("Done", "Done", 15)
    assert len(model.times) == 3 and 20 < model.times[1] < 21


def test_a_waiting_run_can_be_cancelled_and_holds_up_nobody():
    async def three():
        agent = Agent(model)
        first = agent.start("Go")
        await asyncio.sleep(1)
        second, third = agent.start("Go"), agent.start("Go")
        await asyncio.sleep(1)
        second.cancel()
        cancelled = await second.result()
        assert (cancelled.stop_reason, cancelled.usage.total_tokens, now()) == ("cancelled", 0, 2)
        assert [(await run.result()).text for run in (first, third)] == ["Done"] * 2

    model = Limited(all_but_the_first, 20)
    run_virtual(three())
    assert len(model.times) == 3


@pytest.mark.parametrize("retry_after", [None, 0, 2])
@pytest.mark.parametrize("retries", [0, 3])
def test_a_run_alone_is_refused_as_often_and_as_soon_as_its_retries_say(retries, retry_after):
    model = Limited(lambda _: False, retry_after)
    (result,), took = crowd(model, 1, retry=Retry(retries=retries))
    assert (result.error, len(model.times)) == ("Slow down", retries + 1)
    assert took < 0.1 + 1.25 * (2**retries - 1 if retry_after is None else retries * retry_after)


@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize(("served", "most"), [(0, 20), (10, 85)])
def test_a_crowd_that_is_refused_for_ever_ends(served, most, retry_after):
    model = Limited(window(served, math.inf), retry_after)
    results, took = crowd(model, 60, limits=Limits(seconds=0))
    assert Counter(each.error for each in results) == +Counter(
        {None: served, "Slow down": 60 - served}
    )
    assert len(model.times) == served + 4 * (60 - served) and took < most


def test_a_crowd_is_soon_at_full_speed_after_an_outage():
    results, took = crowd(Limited(lambda _: now() > 2.5, 1), 200)
    assert {each.text for each in results} == {"Done"} and took < 4.5


def test_refusals_at_random_do_not_slow_a_crowd_more_and_more():
    model = Limited(lambda model: model.random.random() > 0.05, seconds=1, turns=5)
    results, took = crowd(model, 60)
    assert {each.text for each in results} == {"Done"} and took < 15


def test_runs_that_come_after_the_crowd_are_not_paced():
    async def twice():
        agent = Agent(model)
        await asyncio.gather(*(agent.run("Go") for _ in range(20)))
        model.admits, start = lambda _: True, now()
        await asyncio.gather(*(agent.run("Go") for _ in range(50)))
        return now() - start

    model = Limited(window(5, 1), 1)
    assert run_virtual(twice()) < 0.1


def test_a_fatal_refusal_holds_up_nobody():
    results, took = crowd(Limited(lambda _: False, 30, kind="fatal"), 30)
    assert {each.error for each in results} == {"Slow down"} and took < 0.1


@pytest.mark.parametrize(("budget", "outcome"), [(0, "retry"), (300, "error")])
@pytest.mark.parametrize("first_budget", [0, 300])
@pytest.mark.parametrize("first_wait", [3600, 5])
def test_a_pause_beyond_the_budget_lets_each_run_hear_the_reason(
    budget, outcome, first_budget, first_wait
):
    async def heard(run):
        async for event in run:
            if isinstance(event, events.RetryScheduled):
                return "retry", event.error, now() < 6
        result = await run.result()
        return result.stop_reason, result.error, now() < 6

    async def four():
        Agent(model, limits=Limits(seconds=first_budget)).start("Go")
        await asyncio.sleep(1)
        model.retry_after = 3600
        agent = Agent(model, limits=Limits(seconds=budget))
        return await asyncio.gather(*(heard(agent.start("Go")) for _ in range(3)))

    model = Limited(lambda _: False, first_wait)
    assert run_virtual(four()) == [(outcome, "Slow down", True)] * 3


def test_a_limit_is_shared_by_address_key_and_model():
    def key(name="openai/m", base_url="http://127.0.0.1:1/v1", api_key="sk-one"):
        return resolve(name, base_url=base_url, api_key=api_key).rate_limit_key

    others = [key("openai/n"), key(base_url="http://127.0.0.1:2/v1"), key(api_key="sk-two")]
    assert key() == key() and key() not in others and "sk-one" not in repr(key())


def test_another_model_is_not_held_up():
    async def two():
        Agent(Limited(lambda _: False, 20)).start("Go")
        await asyncio.sleep(1)
        return (await Agent(Limited(lambda _: True)).run("Go")).seconds

    assert run_virtual(two()) < 0.1
