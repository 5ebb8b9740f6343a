"""The core under Hypothesis, beyond the explorer's bounds: more turns, calls, policies and input.

A test that picks single events seldom gets past the first turn. So a rule plays a whole turn, and a
run may begin on one of the explorer's paths. The monitor judges every step.
"""

import functools

import pytest
from attrs import evolve
from hypothesis import Phase
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from fsm_agent.core import batch, events
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import Call
from fsm_agent.core.machine import load_machine
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.policies import AtMost, NeverAfter, Patterns, Requires
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import LoopDetection, Retry, Settings
from fsm_agent.verification import Bounds, searches
from fsm_agent.verification.host_model import ENDINGS, FAILURES, INPUTS, Choices
from fsm_agent.verification.properties import Broken
from fsm_agent.verification.system import judged, new_system, numbered, take
from tests.verification import mutants
from tests.verification.paths import covering_paths

MACHINE = load_machine()
TOOLS = [
    Call("a"),
    Call("b", idempotent=True),
    Call("c", approval=True),
    Call("d", sequential=True, idempotent=True),
    Call("e", spends=True),
    Call("g", once=True),
]
HARMLESS = [each for each in INPUTS if each not in (*ENDINGS, events.Deadline(), events.WindDown())]
PHASES = Rulebook.read(
    {
        "phases": {
            "work": {"may_finish": False, "limits": {"iterations": 3}, "when_spent": "check"},
            "check": {"limits": {"tokens": 40, "seconds": 20}, "when_spent": "work"},
        }
    }
)

names = st.sampled_from([call.tool for call in TOOLS])
policies = st.one_of(
    st.builds(Requires, names, names, st.lists(names, max_size=2)),
    st.builds(NeverAfter, names, names),
    st.builds(AtMost, names, st.integers(0, 4)),
)
configurations = st.builds(
    Settings,
    limits=st.builds(
        Limits,
        iterations=st.sampled_from([12, 0, 3]),
        tokens=st.sampled_from([0, 300]),
        seconds=st.sampled_from([0, 100]),
    ),
    loop_detection=st.builds(
        LoopDetection,
        enabled=st.sampled_from([True, True, False]),
        match=st.sampled_from(["outcome", "arguments"]),
        max_repeats_before_nudge=st.integers(1, 3),
    ),
    retry=st.builds(Retry, retries=st.sampled_from([3, 1])),
    parallel_tool_calls=st.sampled_from([True, True, False]),
    policies=st.lists(policies, max_size=4).map(lambda rest: [Patterns("a", "x", deny="y"), *rest]),
    rulebooks=st.sampled_from([(), PHASES]),
)


@st.composite
def batches(draw):
    calls = []
    for _ in range(draw(st.integers(1, 5))):
        originals = [evolve(c, same_as=at) for at, c in enumerate(calls) if c.same_as is None]
        odd = [Call("f", valid=False), Call("a", rejected_by=0)]
        kinds = draw(st.sampled_from([TOOLS, TOOLS + odd, originals or TOOLS]))
        calls.append(draw(st.sampled_from(kinds)))
    return events.Received(calls=tuple(calls))


def under_rules(reply, random):
    """Each valid call needs a verdict, and is related to any of the earlier ones."""
    calls = [
        evolve(call, ruled=True, after=tuple(x for x in range(at) if random.random() < 0.7))
        if call.valid
        else call
        for at, call in enumerate(reply.calls)
    ]
    return evolve(reply, calls=tuple(calls))


other_replies = st.builds(
    events.Received,
    finish=st.sampled_from(["continue", "stop", "length", "refused"]),
    unusable=st.booleans(),
    invalid_answer=st.booleans(),
)


@functools.cache
def starting_paths():
    plan = [searches.ladder(Settings(), Bounds()), searches.last_turn(Settings(), Bounds())]
    paths = dict.fromkeys(covering_paths(MACHINE, plan).values())
    return [path for path in paths if path.rows[-1].target != "Terminated"]


class Runs(RuleBasedStateMachine):
    longest = 0

    @initialize(data=st.data(), settings=configurations)
    def begin(self, data, settings):
        path = data.draw(st.none() | st.sampled_from(starting_paths()))
        if path:  # more iterations change nothing on a path that has not ended
            settings = evolve(path.settings, limits=Limits(iterations=12))
        self.settings, self.system = settings, new_system(MACHINE, settings)
        for event in path.events if path else ():
            self.send(event)

    @rule(
        reply=batches(),
        score=st.sampled_from([0, 9, 3, 5]),
        random=st.randoms(use_true_random=True),
    )
    def tool_turn(self, reply, score, random):
        self.play_turn(Choices(replies=[reply], scores=[score]), random)

    @rule(reply=batches(), random=st.randoms(use_true_random=True))
    def turn_with_a_failure(self, reply, random):
        self.play_turn(Choices(replies=[reply], failures=[random.choice(FAILURES)]), random)

    @rule(reply=other_replies, random=st.randoms(use_true_random=True))
    def other_turn(self, reply, random):
        self.send(events.FollowUp())
        self.play_turn(Choices(replies=[reply]), random)

    def play_turn(self, choices, random):
        choices = evolve(choices, outcomes=["ok", "ok", "error", "denied"], amendments=[None, 0])
        choices = evolve(choices, inputs=HARMLESS, rare_events=True)
        if self.settings.rulebooks:
            replies = [under_rules(each, random) for each in choices.replies]
            moves = (0, 1, FINISHED) if random.random() < 0.05 else (0, 1)
            choices = evolve(choices, replies=replies, moves=moves)
        turn = self.system.control.iterations
        while (host := self.system.host).stage != "ended":
            if host.stage == "CallModel" and self.system.control.iterations > turn:
                break
            awaited = [each for each in host.awaited(choices) if each != events.Overspent()]
            event = random.choice(awaited if random.random() < 0.8 else [*host.unprompted(choices)])
            elapsed = self.system.control.elapsed + (0 if host.paused else random.random())
            event = evolve(event, tokens=random.randrange(4), elapsed=elapsed)
            self.send(numbered(event, self.system.control))

    def send(self, event):
        step = take(MACHINE, self.settings, self.system.control, event)
        assert step == take(MACHINE, self.settings, self.system.control, event), "it is not pure"
        self.system = judged(self.settings, self.system, event, step)
        assert not self.system.host.is_idle
        Runs.longest = max(Runs.longest, step.control.iterations)

    def teardown(self):
        if hasattr(self, "system"):
            self.send(events.Cancel())
            assert self.system.control.stop_reason


@pytest.mark.parametrize("examples", [30, pytest.param(120, marks=pytest.mark.slow)])
def test_whole_turns_keep_the_promises(examples):
    Runs.longest = 0
    budget = hypothesis_settings(max_examples=examples, stateful_step_count=14)
    run_state_machine_as_test(Runs, settings=budget)
    assert Runs.longest >= 10


@pytest.mark.slow
def test_it_catches_a_bug_that_needs_four_calls():
    budget = hypothesis_settings(
        max_examples=500,
        stateful_step_count=14,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    bug = (batch.judge, "not slot.call.valid", "index < 3 and not slot.call.valid")
    with mutants.seeded(*bug), pytest.raises(Broken, match="forbidden_calls"):
        run_state_machine_as_test(Runs, settings=budget)
