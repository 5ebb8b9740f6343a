"""The checkers can fail: every mutant is caught, or is listed with why it behaves the same."""

import re
from collections import Counter

import pytest

from fsm_agent.core.control import Call
from fsm_agent.core.machine import load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.support.files import read_text
from fsm_agent.verification import Bounds, play, searches
from fsm_agent.verification.verifier import SearchRunner
from tests.scenarios.files import FILES
from tests.verification import mutants

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

POLICIES = [
    {"tool": "deploy", "requires": "test", "reset_by": ["edit"]},
    {"tool": "edit", "never_after": "deploy"},
    {"tool": "deploy", "at_most": 1},
]
DEFAULT_PLAN = searches.plan(Settings(), (), Bounds())
# The same searches and those of the policies, which come early because they are small.
POLICY_PLAN = sorted(
    searches.plan(Settings(policies=POLICIES), [Call("edit", idempotent=True)], Bounds()),
    key=lambda search: search.name not in ("last turn", "policy"),
)

EXCLUSIVE = "the guards of the two rows never hold together"
SAME = {
    "swap AwaitingModel: failed [can_retry] with the next": EXCLUSIVE,
    "swap Streaming: failed [can_retry] with the next": EXCLUSIVE,
    "swap Streaming: replied [output_cut] with the next": EXCLUSIVE,
    "swap ExecutingTools: next [held_up_by_approval] with the next": EXCLUSIVE,
    "swap ExecutingTools: next [all_answered, not_yet_scored] with the next": EXCLUSIVE,
}

# How many mutants `verify` catches, how many only the scenarios catch, and how many are the same.
COUNTS = {
    mutants.dropped_rows: (94, 6, 0),
    mutants.dropped_guards: (29, 2, 0),
    mutants.dropped_actions: (94, 2, 0),
    mutants.retargeted_rows: (685, 16, 0),
    mutants.swapped_rows: (12, 7, 5),
    mutants.seeded_bugs: (58, 6, 0),
}


def behaviour(scenario):
    """Events, states entered and effects. A row's own text would give any mutant away."""
    row = r"(?m)^  \w+: \w+(?: \[.*?\])?( -> \w+)?.*\n"
    return re.sub(row, lambda found: f"{found[1]}\n" if found[1] else "", scenario)


def catcher(machine, plan, scenarios):
    if next(SearchRunner(machine, plan).findings(), None):
        return "verify"
    if any(behaviour(play(text, machine)) != behaviour(text) for text in scenarios):
        return "scenarios"
    return None


@pytest.fixture(scope="module")
def scenarios():
    texts = [read_text(file, limit=1 << 20) for file in FILES]
    return [play(text) for text in texts if "\nset spec(" not in text]


def test_the_real_machine_is_caught_by_nothing(scenarios):
    assert catcher(load_machine(), POLICY_PLAN, scenarios) is None


@pytest.mark.parametrize("kind", COUNTS, ids=lambda kind: kind.__name__)
def test_every_mutant_is_caught_or_behaves_the_same(kind, scenarios):
    plan = POLICY_PLAN if kind is mutants.seeded_bugs else DEFAULT_PLAN
    caught = {name: catcher(machine, plan, scenarios) for name, machine in kind()}
    assert {name for name, by in caught.items() if not by} == SAME.keys() & caught.keys()
    counts = Counter(caught.values())
    assert (counts["verify"], counts["scenarios"], counts[None]) == COUNTS[kind]
