from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent.core.policies import AtMost, NeverAfter, Patterns, Requires
from fsm_agent.core.settings import Settings
from fsm_agent.verification.agent.outline import Outline, ToolFacts
from fsm_agent.verification.agent.questions import Questions


def impossible(*policies, known=()):
    found = Questions().about(Outline(Settings(policies=policies), known, lists_tools=False))
    assert all(each.decided and each.property == "impossible_tool" for each in found)
    return {each.subject for each in found}


@pytest.mark.parametrize(
    ("policies", "tools"),
    [
        ([Requires("a", "b"), Requires("b", "a"), Requires("c", "a")], "abc"),
        ([Requires("a", "a")], "a"),
        ([AtMost("a", 0), Requires("b", "a")], "ab"),
        ([Requires("a", "b"), NeverAfter("a", "b")], "a"),
        ([Requires("a", "b"), Requires("b", "c"), NeverAfter("a", "c")], "a"),
        ([Requires("a", "b", ["c"]), Requires("a", "c", ["b"])], "a"),
        ([Requires("a", "b", ["c"]), Requires("a", "c"), Requires("c", "b"), AtMost("b", 1)], "a"),
        ([Requires("a", "b", ["c"]), Requires("a", "c"), Requires("c", "b"), AtMost("b", 2)], ""),
        ([Requires("a", "b", ["b"]), NeverAfter("a", "a")], ""),
        ([Patterns("a", "x", allow=[]), Requires("b", "a")], "ab"),
        ([Patterns("a", "x", allow=["ls.*"], deny=[".*"])], "a"),
        ([Patterns("a", "x", allow=["git push"]), Patterns("a", "x", deny=["git .*"])], "a"),
        ([Patterns("a", "x", allow=["git push"]), Patterns("a", "y", deny=["git .*"])], ""),
        ([Patterns("a", "x", allow=["git push", "ls"], deny=["git .*"])], ""),
        ([Patterns("a", "x", deny=[".*"])], ""),
    ],
)
def test_which_tools_are_impossible(policies, tools):
    assert impossible(*policies) == set(tools)


def test_denying_every_value_of_a_required_argument_is_impossible():
    known = (ToolFacts("a", parameters={"required": ["x"]}),)
    assert impossible(Patterns("a", "x", deny=[".*"]), known=known) == {"a"}


def test_long_chains_wide_fans_and_large_counts_raise_no_false_alarm():
    chain = [Requires(f"t{n + 1}", f"t{n}") for n in range(40)]
    fan = [Requires("ship", f"check{n}") for n in range(30)]
    counts = [AtMost(f"t{n}", 10**9) for n in range(40)]
    assert impossible(*chain, *fan, *counts) == set()


def test_a_contradiction_is_found_among_many_prerequisites():
    fan = [Requires("ship", f"check{n}") for n in range(30)]
    assert impossible(*fan, NeverAfter("ship", "check7")) == {"ship"}
    assert impossible(*fan, AtMost("check7", 0)) == {"ship", "check7"}


names = st.sampled_from("abc")
policies = st.one_of(
    st.builds(Requires, names, names, st.lists(names, max_size=2)),
    st.builds(NeverAfter, names, names),
    st.builds(AtMost, names, st.integers(0, 2)),
)


def allows(policy, history):
    """The documented meaning, read straight off a list of earlier calls."""
    if isinstance(policy, AtMost):
        return history.count(policy.tool) < policy.at_most
    if isinstance(policy, NeverAfter):
        return policy.never_after not in history
    relevant = [each for each in history if each in (policy.requires, *policy.reset_by)]
    return relevant[-1:] == [policy.requires]


@given(st.lists(policies, max_size=5))
def test_it_agrees_with_trying_every_sequence(rules):
    histories, callable_tools = [()], set()
    for _ in range(6):
        histories = [
            (*history, tool)
            for history, tool in product(histories, "abc")
            if all(allows(rule, history) for rule in rules if rule.tool == tool)
        ]
        callable_tools |= {history[-1] for history in histories}
    assert impossible(*rules) == set("abc") - callable_tools
