"""A kind of policy is declared once, and is then read, enforced and checked."""

import pytest
from attrs import frozen

from fsm_agent import AtMost, NeverAfter, Patterns, Requires
from fsm_agent.core import policies
from fsm_agent.core.machine import load_machine
from fsm_agent.core.policies import Policy
from fsm_agent.core.settings import Settings
from fsm_agent.testing import Attempt, BrokenPromiseError, Plan, call, check_promises, play
from fsm_agent.verification import verify_machine
from tests.properties.agents import agent

READ, EDIT = (call(name, place="docs") for name in ("read", "edit"))
PLAN = Plan(tuple(Attempt(calls=(each,)) for each in (EDIT, call("read", place="broken"), EDIT)))


@pytest.fixture
def new_kind(monkeypatch):
    monkeypatch.setattr(policies, "KINDS", dict(policies.KINDS))

    @frozen
    class AfterFailure(Policy):
        failed: str

        @property
        def tools(self):
            return (self.tool, self.failed)

        def forbids(self, state, company):
            return not state

        def after(self, state, tool, ok, company):
            return 1 if tool == self.failed and not ok else state

        def is_broken(self, mark, tool, running):
            return tool == self.tool and mark == 0

        def marked(self, mark, tool, ok, beside):
            return max(mark, (tool, ok) == (self.failed, False))

        def __str__(self):
            return f"{self.tool} runs only once {self.failed} has failed"

        advice = "Try the other tool first."

    monkeypatch.setattr(policies, "POLICY_KEYS", (*policies.POLICY_KEYS, "failed"))
    return AfterFailure


@pytest.fixture
def violations(only):
    only("policy")
    return lambda rule: list(verify_machine(load_machine(), Settings(policies=[rule])).violations)


def test_a_new_kind_is_read_enforced_and_checked(new_kind, violations):
    settings = Settings(policies=[{"tool": "edit", "failed": "read", "at_most": 2}])
    assert settings.policies == (AtMost("edit", 2), new_kind("edit", "read"))
    assert Settings.from_dict(settings.to_dict()) == settings
    assert violations(new_kind("edit", "read")) == []
    observed = play(agent(policies=settings.policies), PLAN)
    assert [each.name for each in observed.executions] == ["read", "edit"]
    check_promises(observed)


def test_a_new_kind_that_forbids_too_little_fails_both_checks(new_kind, violations):
    new_kind.forbids = lambda self, state, company: bool(company.earlier)
    (violation,) = violations(new_kind("edit", "read"))
    assert "breaks the rule: edit runs only once read has failed" in violation.message
    with pytest.raises(BrokenPromiseError, match="though edit runs only once read has failed"):
        check_promises(play(agent(policies=[new_kind("edit", "read")]), PLAN))


def test_a_kind_that_neither_forbids_nor_means_anything_fails(new_kind, violations):
    new_kind.forbids = new_kind.is_broken = lambda *_: False
    new_kind.after = lambda self, state, *_: state + 1
    (violation,) = violations(new_kind("edit", "read"))
    assert (violation.property, violation.message[-16:]) == ("policy", "refuses no call.")


@pytest.mark.parametrize(
    ("policy", "method", "result"),
    [
        (Requires("a", "b"), "forbids", False),
        (Requires("a", "b"), "after", 1),
        (NeverAfter("a", "b"), "forbids", False),
        (NeverAfter("a", "b"), "after", 0),
        (AtMost("a", 1), "forbids", False),
        (AtMost("a", 2), "after", 1),
        (Patterns("a", "x", allow="ls"), "rejects", False),
        (Patterns("a", "x", deny=".*rm -rf.*"), "rejects", False),
    ],
    ids=str,
)
def test_a_seeded_bug_in_each_kind_fails(monkeypatch, violations, policy, method, result):
    assert violations(policy) == []
    monkeypatch.setattr(type(policy), method, lambda *_: result)
    assert {each.property for each in violations(policy)} == {"policy"}


@pytest.mark.parametrize("name", [*sorted(Policy.__abstractmethods__), "arguments", "admits"])
def test_a_kind_that_lacks_a_method_cannot_be_defined(name):
    methods = {key: each for key, each in vars(Patterns).items() if key in vars(Policy)}
    methods = {key: each for key, each in methods.items() if key[0] != "_" or key == "__str__"}
    del methods[name]
    with pytest.raises(TypeError, match=f"The policy Partial lacks {name}[.]"):
        type("Partial", (Policy,), methods)
