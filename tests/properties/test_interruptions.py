"""One eventful run, interrupted at every moment that it has."""

import asyncio
from itertools import product
from types import SimpleNamespace

import pytest
from attrs import evolve

from fsm_agent import Patterns, Usage, events
from fsm_agent.testing import Attempt, Move, Plan, call, play
from fsm_agent.testing.recorder import counted_steps
from tests.properties.agents import AGENTS, agent
from tests.properties.journals import checked_rows

_READ = Attempt(calls=(call("read", place="docs"),), usage=Usage(30, 5))
EVENTFUL = Plan(
    attempts=(
        Attempt("Half a", fault="retry", delay=0.5),
        Attempt(calls=(call("read", place="src"), call("edit", place="docs"), call("check"))),
        Attempt(fault="context_overflow"),
        Attempt(),
        Attempt(calls=(call("tag", place="src"), call("ship", place="docs"), call("nothing"))),
        Attempt("Half way."),
        *[_READ] * 6,
    ),
    moves=(Move("follow_up", after=2), Move("steer", after=12)),
    decisions=(None, "Not now.", True),
    tool_delays=(1, 0.5),
)
HOOKED = "hooks and policies"


@pytest.mark.parametrize("name", ["plain", pytest.param(HOOKED, marks=pytest.mark.slow)])
def test_a_journal_cut_at_any_record_resumes_and_keeps_the_promises(name):
    whole = play(AGENTS[name], EVENTFUL)
    assert whole.result.stop_reason == "tool_loop_terminated"
    states = set()
    for steps in range(counted_steps(whole.journal)):
        rows = checked_rows(play(AGENTS[name], evolve(EVENTFUL, crashes=(steps,))))
        states |= {row.source for row in rows if row.event == "recovered"}
    assert len(states) == 6  # all that a run can rest in


@pytest.mark.slow
def test_a_resumed_run_can_crash_again():
    steps = counted_steps(play(AGENTS[HOOKED], EVENTFUL).journal)
    for first, more in product(range(steps), range(2)):
        rows = checked_rows(play(AGENTS[HOOKED], evolve(EVENTFUL, crashes=(first, first + more))))
        assert any(row.event == "recovered" for row in rows)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", HOOKED])
@pytest.mark.timeout(600)
def test_a_cancel_in_any_tick_keeps_the_promises(name):
    plan = evolve(EVENTFUL, attempts=EVENTFUL.attempts[:7], decisions=())
    moments = range(len(play(AGENTS[name], plan).events) - 12)
    for after, ticks in product(moments, range(4)):
        cancel = Move("cancel", after, ticks=ticks)
        observed = play(AGENTS[name], evolve(plan, moves=(*plan.moves, cancel)))
        checked_rows(observed)
        assert observed.result.stop_reason == "cancelled"


@pytest.mark.parametrize("noise", [False, True])
def test_a_stop_that_crosses_with_the_start_of_a_tool_does_not_let_it_start_late(noise):
    """Each hook takes some ticks, and other input can wake the loop early."""

    class Racer:
        async def before_tool_execution(self, context):
            slot = int(context.call.id[-1])
            for _ in range(context.state[slot]):
                await asyncio.sleep(0)
            if slot == 2:
                context.stop()

    subject, outcomes = agent(hooks=[Racer()]), set()
    plan = Plan((Attempt(calls=tuple(call("read", place=p) for p in ("docs", "src", "secret"))),))
    kinds = [type(each) for each in play(agent(), plan).events]
    moves = (Move("retry_on", kinds.index(events.ToolStarted)),) if noise else ()
    for ticks in product(range(3), repeat=3):
        observed = play(subject, evolve(plan, moves=moves), state=ticks)
        checked_rows(observed)
        outcomes.add(len(observed.executions))
    assert outcomes == {0, 1, 2}


@pytest.mark.parametrize(
    "act",
    [
        lambda context: context.stop(),
        lambda context: context.deny("Enough."),
        lambda context: context.arguments.update(place="secret"),
        lambda context: context.arguments.update(place="src"),
    ],
    ids=["stopped", "denied by a hook", "refused by a policy", "denied by a person"],
)
def test_a_call_that_a_crash_interrupted_is_never_said_not_to_have_run(act):
    acts = iter([lambda context: None, act])
    hook = SimpleNamespace(before_tool_execution=lambda context: next(acts)(context))
    subject = agent(hooks=[hook], policies=[Patterns("tag", "place", deny=["secret"])])
    plan = Plan(
        (Attempt(calls=(call("tag", place="docs"),)),), decisions=(True, False), crashes=(5,)
    )
    observed = play(subject, plan)
    checked_rows(observed)
    assert len(observed.executions) == 1
    assert "outcome is unknown" in observed.result.messages[2].content
