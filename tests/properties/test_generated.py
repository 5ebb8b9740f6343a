"""Whole runs that Hypothesis makes up."""

from collections import Counter

import pytest
from hypothesis import given, seed, settings

from fsm_agent import events
from fsm_agent.testing import plans, play
from tests.properties.agents import AGENTS
from tests.properties.journals import checked_rows
from tests.properties.unreachable import LISTED, taken_by

# What the runs must get to between them, so that none of this passes for lack of trying.
EASY = {"ExecutingTools tool_done call_is_open", "Streaming replied"}
HARD = EASY | {
    "Streaming failed can_retry",
    "AwaitingModel failed can_retry",
    "ExecutingTools next stop_due",
    "ExecutingTools recovered",
    "ExecutingTools steer",
    "Paused decided",
}
RULES_AND_PHASES = {
    "ExecutingTools ruled awaits_verdict rule_refuses",
    "ExecutingTools ruled awaits_verdict approval_missing",
    "ExecutingTools next move_due",
    "ExecutingTools counted",
    "Streaming replied may_not_finish",
    "Streaming replied answer_invalid",
}


@pytest.mark.parametrize(
    ("examples", "reached"), [(20, EASY), pytest.param(80, HARD, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.timeout(600)
def test_generated_runs_keep_the_promises(name, examples, reached):
    taken, validities, builder = set(), set(), AGENTS[name]._builder
    wanted = reached | RULES_AND_PHASES if name.startswith("rules") and reached is HARD else reached

    @settings(max_examples=examples)
    @given(plans(AGENTS[name]))
    def holds(plan):
        observed = play(AGENTS[name], plan)
        taken.update(taken_by(checked_rows(observed)))
        replies = [e.message for e in observed.events if isinstance(e, events.ReplyReceived)]
        calls = [call for reply in replies for call in reply.tool_calls]
        validities.update(
            not isinstance(builder.tools_for(builder.settings).prepare(call), str) for call in calls
        )
        delivered = [e.message for e in observed.events if isinstance(e, events.InputDelivered)]
        given_back = Counter(each.content for each in delivered + observed.result.undelivered)
        sent = Counter(move.text for move in plan.moves if move.action in ("steer", "follow_up"))
        assert given_back <= sent

    # Hypothesis draws on the constants in the source, so any edit changes what one seed reaches.
    for number in range(8):
        seed(number)(holds)()
        if not (missed := wanted - {target[0] for target in taken}):
            break
    assert not missed and not taken & LISTED
    assert validities == {True, False} or reached is EASY
