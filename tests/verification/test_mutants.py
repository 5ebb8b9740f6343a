"""The checkers can fail: every mutant is caught, or is listed with why it behaves the same."""

import functools
import re
from collections import Counter

import pytest

from fsm_agent.core.control import Call
from fsm_agent.core.machine import load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.support.files import read_text
from fsm_agent.verification import Bounds, play, searches, verifier
from fsm_agent.verification.explorer import Exploration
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
    mutants.dropped_rows: (96, 9, 0),
    mutants.dropped_guards: (31, 4, 0),
    mutants.dropped_actions: (100, 2, 0),
    mutants.retargeted_rows: (718, 18, 0),
    mutants.swapped_rows: (12, 9, 5),
    mutants.seeded_bugs: (60, 6, 0),
}


def tables(spec):
    """The rows of each state and event, in order."""
    found = {}
    for row in spec.rows:
        found.setdefault((row.source, row.event), []).append(row)
    return found


@functools.cache
def real_steps(name):
    """For each state of a search, the real machine's steps, and the rows that each consulted."""
    (search,) = (each for each in DEFAULT_PLAN if each.name == name)
    real, steps = Exploration(load_machine(), search), {}
    assert not list(real.findings())
    for system in real.systems:
        steps[system] = []
        for outcome in real.outcomes(system):
            event, _, rows, after = outcome
            tried = {(system.control.state, event.name), (after.control.state, "next")}
            steps[system].append((outcome, tried | {(row.source, row.event) for row in rows}))
    return steps


class ReusingExploration(Exploration):
    """A step that consults no changed row is the real machine's, so it is not taken again."""

    def __init__(self, machine, search):
        super().__init__(machine, search)
        real, own = tables(mutants.SPEC), tables(machine.spec)
        self.changed = {pair for pair, rows in real.items() if own.get(pair) != rows}
        self.known = real_steps(search.name) if search in DEFAULT_PLAN else {}

    def outcomes(self, system):
        if (steps := self.known.get(system)) is None:
            return super().outcomes(system)
        return [
            outcome if self.changed.isdisjoint(tried) else self.outcome(system, *outcome[:2])
            for outcome, tried in steps
        ]


def behaviour(scenario):
    """Events, states entered and effects. A row's own text would give any mutant away."""
    row = r"(?m)^  \w+: \w+(?: \[.*?\])?( -> \w+)?.*\n"
    return re.sub(row, lambda found: f"{found[1]}\n" if found[1] else "", scenario)


def catcher(machine, plan, scenarios):
    """Neighbouring mutants are alike, so the search that catches one is moved forward."""
    begun = [0]
    if next(SearchRunner(machine, plan, lambda done, *_: begun.append(done)).findings(), None):
        if 0 < begun[-1] < len(plan):  # the first is tiny, and catches the most
            plan.insert(1, plan.pop(begun[-1]))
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
def test_every_mutant_is_caught_or_behaves_the_same(monkeypatch, kind, scenarios):
    if kind is not mutants.seeded_bugs:
        monkeypatch.setattr(verifier, "Exploration", ReusingExploration)
    plan = list(POLICY_PLAN if kind is mutants.seeded_bugs else DEFAULT_PLAN)
    caught = {name: catcher(machine, plan, scenarios) for name, machine in kind()}
    assert {name for name, by in caught.items() if not by} == SAME.keys() & caught.keys()
    counts = Counter(caught.values())
    assert (counts["verify"], counts["scenarios"], counts[None]) == COUNTS[kind]
