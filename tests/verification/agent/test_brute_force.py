"""The search agrees with trying every call, and what it finds happens on the real runtime."""

import os
from random import Random

import pytest

from fsm_agent.checking.subjects import Subject
from fsm_agent.testing import reproduces
from fsm_agent.verification.agent import search
from fsm_agent.verification.agent.gates import RuleGate
from fsm_agent.verification.agent.questions import Questions
from tests import needs
from tests.verification.agent import brute_force as brute

needs.module("cel_expr_python")

SEEDS = range(int(os.environ.get("FSM_AGENT_TEST_AGENTS", "20")))


def findings(agent, old=None):
    outline, questions = Subject.of(agent).outline, Questions()
    found = [
        *(questions.allowed(outline, Subject.of(old).outline) if old else questions.about(outline))
    ]
    assert all(each.decided for each in found)
    assert all(reproduces(agent, each.steps) for each in found)
    return found


def agree(found, distances):
    """Brute force has only a few values, so it may miss what takes more."""
    steps = min((each.steps for each in found), key=len, default=None)
    shortest = min(distances, default=None)
    if any((x or 0) > len(brute.VALUES) for step in steps or () for x in step.values.values()):
        return shortest is None or len(steps) <= shortest
    return shortest == (None if steps is None else len(steps))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_property(seed):
    declared = brute.declaration(Random(seed))
    found = findings(brute.agent(declared))
    own = brute.Concrete(declared)
    states, calls = brute.walk(own, brute.Concrete(declared, claims=True))

    def of(kind):
        return [each for each in found if each.property == kind]

    broken = (far for far, _, verdict, claim in calls if claim not in ("allow", verdict))
    assert agree(of("assertion"), broken)
    impossible = {each.subject for each in of("impossible_tool")} & {*brute.TOOLS}
    assert impossible == {*brute.TOOLS} - {name for _, name, _, _ in calls}
    entered = {own.book.phase_names[x[0]] for x, _ in states if own.book.phases and x[0] >= 0}
    assert {each.subject for each in of("unreachable_phase")} == own.book.phases.keys() - entered
    stuck = {x for x in {mine for mine, _ in states} if not brute.can_complete(own, x)}
    if brute.PER not in str(declared["rules"]):
        assert agree(of("dead_end"), (far for (mine, _), far in states.items() if mine in stuck))
    else:  # brute force can also run out of values
        assert stuck or not of("dead_end")


@pytest.mark.parametrize("seed", SEEDS)
def test_widening(seed):
    random = Random(-seed - 1)
    new = brute.edited(random, old := brute.declaration(random))
    found = findings(brute.agent(new), brute.agent(old))
    _, calls = brute.walk(brute.Concrete(new), brute.Concrete(old))
    assert agree(found, (far for far, _, verdict, before in calls if verdict == "allow" != before))


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (RuleGate, "after", lambda self, row, at, guess: row),
        (RuleGate, "implies", lambda self, other: True),
        (search, "_is_outdone", lambda best, kind, numbers: any(numbers)),
    ],
    ids=["counts nothing", "implies anything", "drops states"],
)
def test_a_faulty_search_disagrees(owner, name, fault, monkeypatch):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError):
        for seed in range(20):
            test_each_property(seed)
