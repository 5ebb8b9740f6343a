import pytest

from fsm_agent.core.policies import (
    AtMost,
    NeverAfter,
    Patterns,
    Requires,
    read_policies,
    rejected_by,
    unknown_names,
)
from fsm_agent.errors import ConfigError

SHELL = Patterns("bash", "command", allow=["git .*", "ls"], deny=[".*--force.*"])


@pytest.mark.parametrize(
    ("policy", "arguments", "rejected"),
    [
        (SHELL, {"command": "git status"}, False),
        (SHELL, {"command": "ls -l"}, True),
        (SHELL, {"command": "echo; ls"}, True),
        (SHELL, {"command": "ls\n"}, True),
        (SHELL, {"command": "git log\nreboot"}, True),
        (SHELL, {"command": "git push --force"}, True),
        (SHELL, {}, True),
        (Patterns("bash", "command", deny=".*rm.*"), {"command": "ls\nrm x\nls"}, True),
        (Patterns("bash", "command", deny=".*rm.*"), {}, False),
        (Patterns("bash", "command", allow=[]), {"command": ""}, True),
        (Patterns("push", "force", deny="true"), {"force": True}, True),
        (Patterns("push", "count", allow=r"\d"), {"count": 7}, False),
    ],
)
def test_patterns_match_the_whole_argument_and_deny_wins(policy, arguments, rejected):
    assert policy.rejects(arguments) is rejected


def test_the_first_rejecting_policy_of_the_tool_is_named():
    policies = [AtMost("bash", 0), Patterns("sh", "command", allow=[]), SHELL]
    assert rejected_by(policies, "bash", {"command": "reboot"}) == 2
    assert rejected_by(policies, "bash", {"command": "ls"}) is None


def test_one_entry_may_set_several_rules():
    entry = {"tool": "t", "requires": ["a", "b"], "reset_by": "e", "never_after": "n", "at_most": 2}
    assert read_policies(entry) == [
        Requires("t", "a", ["e"]),
        Requires("t", "b", ["e"]),
        NeverAfter("t", "n"),
        AtMost("t", 2),
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("deploy", "must be a mapping"),
        ({"tool": "t"}, "needs one of"),
        ({"at_most": 1}, "needs 'tool'"),
        ({"tool": "t", "require": "a"}, "Did you mean 'requires'"),
        ({"tool": "t", "reset_by": "a"}, "needs 'requires'"),
        ({"tool": "t", "allow": "a"}, "needs 'argument'"),
        ({"tool": "t", "argument": "a"}, "needs 'allow' or 'deny'"),
        ({"tool": "t", "argument": "a", "deny": "("}, "no regular expression"),
        ({"tool": "t", "argument": "a", "deny": [1]}, "must be text"),
        ({"tool": "t", "at_most": -1}, "0 or more"),
        ({"tool": "t", "at_most": True}, "0 or more"),
        ({"tool": "t", "requires": None}, "must be a name"),
    ],
)
def test_a_bad_entry_is_refused(entry, message):
    with pytest.raises(ConfigError, match=message):
        read_policies(entry)


def test_unknown_tools_are_named_with_the_nearest():
    (complaint,) = unknown_names([Requires("deploy", "run_test")], ["deploy", "run_tests"])
    assert complaint.endswith("unknown tool 'run_test'. Did you mean 'run_tests'?")
