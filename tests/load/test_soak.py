"""Faults on a real connection, mixed with cancels, steering and slow readers, from a seed."""

import asyncio
import json
import random
from collections import Counter

import pytest
from attrs import evolve

from fsm_agent import Agent, Limits, Retry, ToolContext, events, replay
from tests.providers.server import (
    HANG_UP,
    Response,
    Server,
    answer,
    calls,
    delta,
    event,
    failure,
    fragment,
)
from tests.runtime.props import of_kind, other_tasks

LIMITS = Limits(iterations=8, tokens=1_500, seconds=20)
HALF = delta(content="HALF")
CUT = '{"key": "never", "mo'


def good(key):
    return ("work", {"key": key})


FAULTS = {
    "answer": lambda key: answer("Whole ", "answer"),
    "call": lambda key: calls(good(key)),
    "parallel": lambda key: calls(good(key), good(f"{key}-slow"), good(f"{key}-raise")),
    "silent": lambda key: Response(HALF, then="stall"),
    "hang up": lambda key: HANG_UP,
    "drop": lambda key: Response(HALF + fragment("work", CUT, id="x"), then="drop"),
    "reset": lambda key: Response(HALF, then="reset"),
    "error in 200": lambda key: Response(
        HALF + event({"error": {"message": "Overloaded", "code": 503}})
    ),
    "no finish": lambda key: Response(HALF),
    "cut arguments": lambda key: calls(("work", CUT), finish="length"),
    "malformed": lambda key: calls(("work", "{key: never}"), ("work", {"key": ["never"]})),
    "unknown tool": lambda key: calls(("wrok", {"key": "never"})),
    "repeated ids": lambda key: calls((*good(key), "same"), (*good(f"{key}-2"), "same")),
    "no usage": lambda key: calls(good(key), usage=None),
    "costly": lambda key: calls(good(key), usage=(900, 10)),
    "rate limit": lambda key: failure(429, headers={"retry-after": "0"}),
}


class Trial:
    """One run, and all that was seen of it from outside."""

    def __init__(self, name):
        self.name, self.dice = name, random.Random(name)
        self.faults = random.Random(f"{name} faults")
        self.stuck = self.dice.random() < 0.15
        self.requests, self.dealt, self.ran, self.seen, self.accepted = [], [], [], [], []

    def respond(self, request):
        self.requests.append(request.json["messages"])
        self.dealt.append(fault := "stuck" if self.stuck else self.faults.choice(list(FAULTS)))
        return calls(good("same")) if self.stuck else FAULTS[fault](str(len(self.requests)))

    async def play(self, agent, journal):
        run = agent.start(self.name, journal=journal, state=self)
        cancel_at = self.dice.randrange(150)
        slow, meddling = self.dice.random() < 0.3, self.dice.choice([0, 0.05])
        async for each in run:
            self.seen.append(each)
            if len(self.seen) == cancel_at:
                run.cancel(after_turn=self.dice.random() < 0.3)
            if self.dice.random() < meddling:
                text = f"input {len(self.seen)}"
                if self.dice.choice([run.steer, run.follow_up])(text):
                    self.accepted.append(text)
            if slow:
                await asyncio.sleep(0.005)
        self.result, self.ran_at_end = await run.result(), list(self.ran)
        self.snapshot = run.snapshot


async def work(key: str, context: ToolContext) -> str:
    context.state.ran.append((context.call.id, key))
    await asyncio.sleep(0.05 if key.endswith("slow") else 0)
    if key.endswith("raise"):
        raise RuntimeError("broken")
    return f"did {key}"


def assert_paired(messages):
    due = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == due.pop(0)
        else:
            assert not due
            due = [each["id"] for each in message.get("tool_calls") or ()]
            assert len(set(due)) == len(due)
    assert not due


def assert_promises(trial):
    result, seen = trial.result, trial.seen
    # 1. It ends, once.
    assert (result.path.count("Terminated"), len(of_kind(seen, events.RunFinished))) == (1, 1)
    # 2. No model call once a budget is spent.
    tokens = replies = started = 0
    for each in seen:
        tokens += each.usage.total_tokens if isinstance(each, events.TokensSpent) else 0
        replies += isinstance(each, events.ReplyReceived)
        if isinstance(each, events.StateChanged) and each.target == "AwaitingModel":
            started += 1
            assert (tokens < LIMITS.tokens, replies < LIMITS.iterations) == (True, True)
    assert len(trial.requests) <= started + trial.dealt.count("hang up")  # which is reopened
    # 3. One result a call, in order, and one run at most.
    for messages in [*trial.requests, result.to_dict()["messages"]]:
        assert_paired(messages)
    assert max(Counter(trial.ran).values(), default=1) == 1
    finished = Counter(each.result.content for each in of_kind(seen, events.ToolFinished))
    assert finished == Counter(each.content for each in result.messages if each.role == "tool")
    # 4. No bad call runs, and half a reply goes nowhere.
    assert "never" not in str(trial.ran)
    assert "HALF" not in json.dumps([trial.requests, result.to_dict()])
    # 5. No rung is skipped.
    highest = 0
    for each in seen:
        highest = 0 if isinstance(each, events.InputDelivered) else highest
        if isinstance(each, events.LoopDetected):
            rung = {"nudge": 1 + each.strong, "reprompt": 3, "stop": 4}[each.rung]
            assert rung <= highest + 1
            highest = max(highest, rung)
    # 6. Nothing happens after the end.
    assert (trial.ran, list(trial.snapshot().messages)) == (trial.ran_at_end, result.messages)

    heard = [each.content for each in result.messages + result.undelivered]
    assert sorted(each for each in heard if each.startswith("input")) == sorted(trial.accepted)
    replayed = replay(result.journal).result
    assert set(replayed.undelivered) <= set(result.undelivered)  # the rest crossed with the ending
    assert evolve(replayed, undelivered=[], journal=None) == evolve(
        result, undelivered=[], journal=None
    )


@pytest.mark.parametrize("runs", [60, pytest.param(400, marks=pytest.mark.slow)])
async def test_the_promises_hold_and_every_journal_replays(transport, tmp_path, runs, pytestconfig):
    names = [f"{runs}-{number}" for number in range(runs)]
    if runs > 60 and not pytestconfig.getoption("--full-size"):  # each transport takes half
        names = names[::2] if transport == "httpx" else names[1::2]
    trials = {name: Trial(name) for name in names}
    room = asyncio.Semaphore(40)

    async def play(trial):
        async with room:
            await trial.play(agent, tmp_path / trial.name)

    with Server(
        default=lambda request: trials[request.json["messages"][0]["content"]].respond(request)
    ) as server:
        retry = Retry(base_seconds=0.001, idle_seconds=0.6)
        agent = Agent("openai/m", base_url=server.url, tools=[work], limits=LIMITS, retry=retry)
        await asyncio.gather(*map(play, trials.values()))
        await asyncio.sleep(0.2)  # time for anything that wrongly goes on
    assert not other_tasks()
    for trial in trials.values():
        assert_promises(trial)
    assert {fault for trial in trials.values() for fault in trial.dealt} == {*FAULTS, "stuck"}
    reasons = {trial.result.stop_reason for trial in trials.values()}
    assert reasons >= {
        "completed",
        "cancelled",
        "max_iterations",
        "tool_loop_terminated",
        "token_budget_exceeded",
    }
