"""Agents whose verdict is known, each finding of which is played on the real runtime."""

import json

import pytest
import yaml

from fsm_agent import Agent, tool, verify
from fsm_agent.checking.subjects import Subject
from fsm_agent.errors import ConfigError
from fsm_agent.integrations.mcp import MCPServer
from fsm_agent.testing import ScriptedModel, reproduces
from fsm_agent.verification.agent import search
from fsm_agent.verification.agent.questions import Questions
from tests import needs

needs.module("cel_expr_python")

FINISH = {"after": "ship", "to": "$finish"}


def agent(**arguments):
    return Agent(ScriptedModel([]), **arguments)


def named(*rules):
    return [{"name": f"r{at}", **each} for at, each in enumerate(rules)]


def found(subject, old=None):
    """Each finding as its property, its subject and the number of its steps."""
    outline, questions = Subject.of(subject).outline, Questions()
    asked = questions.allowed(outline, Subject.of(old).outline) if old else questions.about(outline)
    findings = list(asked)
    assert all(each.decided for each in findings)
    assert all(reproduces(subject, each.steps) for each in findings if len(each.steps) < 200)
    return [(each.property, each.subject, len(each.steps)) for each in findings]


def plain(name, **options):
    def act(id: int = 0) -> str:
        return "Done."

    return tool(act, name=name, **options)


@pytest.mark.parametrize("name", ["coding", "airline", "retail"])
def test_the_shared_files_are_sound_and_no_wider_than_themselves(name):
    path = needs.shared(f"rules/{name}.yaml")
    report = verify(Agent.from_config(path, model=ScriptedModel([])), against=path)
    assert (report.ok, report.violations) == (True, ())


def test_a_failed_edit_that_leaves_the_phase_alone_ships_untested_code():
    declared = yaml.safe_load(needs.shared("rules/coding.yaml").read_text())["agent"]
    sound = agent(**declared)
    del declared["phases"]["ship"]["next"][1]
    (violation,) = verify(faulty := agent(**declared)).violations
    assert (violation.property, violation.subject) == ("assertion", "only tested code is deployed")
    assert [(each.tool, each.outcome) for each in violation.steps[-3:]] == [
        ("run_tests", "succeeds"),
        ("edit_file", "fails"),
        ("deploy", "succeeds"),
    ]
    assert (
        "4. The model calls edit_file, where `args.path` is value 1. It fails." in violation.trace
    )
    steps = json.loads(json.dumps(verify(faulty).to_dict()))["violations"][0]["steps"]
    assert reproduces(faulty, steps)
    assert not reproduces(sound, steps)
    assert ("widened", "deploy", 5) in found(faulty, sound)


@pytest.mark.parametrize("per", [{}, {"per": "args.id"}])
@pytest.mark.parametrize("limit", [7, 50, 1000])
def test_at_most_counts_at_its_true_value(limit, per):
    def within(enforced):
        rules = named({"tool": "pay*", "at_most": enforced, **per})
        return found(agent(rules=rules, assertions=named({"tool": "pay", "at_most": limit, **per})))

    assert within(limit) == []
    assert within(limit + 1) == [("assertion", "r0", limit + 1)]


def test_a_long_sequence_is_a_few_lines():
    rules = named({"tool": "pay", "requires": "check", "reset_by": "pay"})
    (violation,) = verify(
        agent(rules=rules, assertions=named({"tool": "pay", "at_most": 50}))
    ).violations
    assert violation.trace.splitlines()[2:] == ["3 to 102. Steps 1 to 2, 50 more times."]
    assert "rests on" not in violation.message


@pytest.mark.parametrize(
    ("rules", "claim", "steps"),
    [
        # A limit for each value is no limit on all.
        ([{"at_most": 3, "per": "args.id"}], {"at_most": 20}, 21),
        ([{"at_most": 20}], {"at_most": 20, "per": "args.id"}, None),
        ([{"at_most": 1, "per": "args.id"}], {"at_most": 1, "per": "args.other"}, 2),
        ([{"requires": "b", "per": "args.id"}], {"requires": "b"}, None),
        ([{"requires": "b"}], {"requires": "b", "per": "args.id"}, 2),
        # Only as many values as can be approved.
        (
            [{"requires": "b", "at_most": 1, "per": "args.id"}, {"tool": "b", "at_most": 3}],
            {"at_most": 3},
            None,
        ),
        (
            [{"requires": "b", "at_most": 1, "per": "args.id"}, {"tool": "b", "at_most": 4}],
            {"at_most": 3},
            8,
        ),
        (
            [{"requires": "b", "reset_by": "a"}, {"tool": "b", "at_most": 900}],
            {"at_most": 900},
            None,
        ),
        ([{"tool": "*", "at_most": 2, "per": "tool"}], {"at_most": 2}, None),
        ([{"at_most": 1, "scope": "run"}], {"at_most": 1}, 3),
        ([{"at_most": 1, "otherwise": "ask"}], {"at_most": 1}, 2),
        ([{"at_most": 1, "otherwise": "warn"}], {"at_most": 1}, 2),
        (
            [{"when": "args.n > 9", "otherwise": "ask"}],
            {"when": "args.n > 9", "otherwise": "ask"},
            None,
        ),
        ([{"check": "args.n < 9"}], {"check": "args.n < 9"}, None),
        ([{"check": "args.n < 9"}], {"check": "args.n < 10"}, 1),
        ([{"at_most": 10**9}], {"at_most": 10**10}, None),
    ],
)
def test_what_rules_imply(rules, claim, steps):
    rules = named(*({"tool": "a"} | each for each in rules))
    subject = agent(rules=rules, assertions=named({"tool": "a", **claim}))
    assert found(subject) == ([("assertion", "r0", steps)] if steps else [])


def test_a_finding_says_when_it_rests_on_a_condition():
    rules, claims = (
        named({"tool": "a", "check": "args.n < 9"}),
        named({"tool": "a", "check": "args.n < 10"}),
    )
    (violation,) = verify(agent(rules=rules, assertions=claims)).violations
    assert "taken to go either way" in violation.message
    assert "`args.n < 9` is true and `args.n < 10` is false" in violation.trace


def test_a_condition_may_change_once_the_call_is_remembered():
    phases = {"one": {"next": [{"after": "a", "when": "last == 1", "to": "two"}]}, "two": {}}
    rules = named({"tool": "a", "when": "last == 1"})
    assert found(agent(phases=phases, rules=rules, remember={"last": {"from": "a"}})) == []


def test_a_search_that_is_cut_short_is_not_ok(monkeypatch):
    monkeypatch.setattr(search, "MAX_MOVES", 100)
    rules = named({"tool": "a", "at_most": 10**9})
    report = verify(agent(rules=rules, assertions=named({"tool": "a", "at_most": 10**8})))
    assert (report.ok, report.violations) == (False, ())
    assert "was not decided" in report.to_dict()["undecided"][0]["message"]


@pytest.mark.parametrize(
    ("rules", "more", "steps"),
    [
        ([], {}, None),
        ([{"tool": "ship", "at_most": 50}], {}, 50),
        ([{"tool": "ship", "at_most": 1, "per": "args.id"}], {}, None),
        ([{"tool": "ship", "at_most": 1, "reset_by": "fix"}], {}, None),
        ([{"tool": "ship", "never_after": "fix"}], {}, 1),
        ([{"tool": "ship", "never_after": "fix", "scope": "run"}], {}, 1),
        (
            [{"tool": "ship", "never_after": "fix"}],
            {"limits": {"tokens": 9}, "when_spent": "end"},
            None,
        ),
        (
            [{"tool": "ship", "requires": "fix", "per": "args.id"}, {"tool": "fix", "at_most": 2}],
            {},
            2,
        ),
        ([], {"next": []}, 0),
    ],
)
def test_dead_ends(rules, more, steps):
    phases = {"work": {"may_finish": False, "next": [FINISH], **more}, "end": {}}
    findings = [x for x in found(agent(phases=phases, rules=named(*rules))) if x[0] == "dead_end"]
    assert findings == ([] if steps is None else [("dead_end", "work", steps)])


def test_a_spent_stay_is_a_way_past_a_plan():
    phases = {
        "plan": {"tools": "submit", "limits": {"iterations": 3}, "when_spent": "build"},
        "build": {"tools": "edit", "next": [{"choice": "Ship it.", "to": "ship"}]},
        "ship": {"tools": "deploy"},
        "unused": {"tools": "drop_*"},
    }
    assert found(
        agent(phases=phases, assertions=named({"tool": "deploy", "requires": "submit"}))
    ) == [
        ("assertion", "r0", 3),
        ("unreachable_phase", "unused", 0),
        ("impossible_tool", "drop_other", 0),
    ]


def test_the_calls_of_a_sub_agent_count():
    helper = agent(tools=[plain("edit")]).as_tool("helper")
    phases = {"plan": {"tools": "submit", "next": [{"after": "submit", "to": "go"}]}, "go": {}}
    claims = named(
        {"tool": "edit", "requires": "submit"}, {"tool": "submit", "never_after": "edit"}
    )
    subject = agent(tools=[helper, plain("submit")], phases=phases, assertions=claims)
    assert found(subject) == [("assertion", "r1", 5)]


def rules(*declared, **more):
    return {"rules": named(*({"tool": "a"} | each for each in declared)), **more}


def server(**options):
    return {"tools": [MCPServer("db", command="never", **options)]}


SEEN = {"check": "seen != null"}


@pytest.mark.parametrize(
    ("strict", "lax", "widened", "steps"),
    [
        (rules({"at_most": 7}), rules({"at_most": 8}), "a", 8),
        (rules({"at_most": 7}), rules({"at_most": 7, "per": "args.id"}), "a", 8),
        (rules({"at_most": 1}), rules({"at_most": 1, "scope": "run"}), "a", 3),
        (rules({"at_most": 1}), {"policies": [{"tool": "a", "at_most": 1}]}, "a", 3),
        (rules({"otherwise": "ask"}), rules({"otherwise": "warn"}), "a", 1),
        (rules({"otherwise": "ask"}), {}, "a", 1),
        (rules({"requires": "b"}, failed_when="text == 'no'"), rules({"requires": "b"}), "a", 2),
        ({"tools": [plain("a")]}, {"tools": [plain("a"), plain("drop")]}, "drop", 1),
        ({"tools": [plain("a", approval=True)]}, {"tools": [plain("a")]}, "a", 1),
        ({"tools": [plain("a", once=True)]}, {"tools": [plain("a")]}, "a", 2),
        (server(tools=["read"]), server(tools=["read", "drop"]), "drop", 1),
        (server(exclude=["drop"]), server(), "drop", 1),
        (server(approval=True), server(approval=True, allow=["drop"]), "drop", 1),
        (
            {"tools": [plain("a")]},
            {"tools": [plain("a"), *server()["tools"]]},
            "other_tool_of_db",
            1,
        ),
        (
            {"policies": [{"tool": "a", "argument": "x", "deny": ["rm.*", "dd.*"]}]},
            {"policies": [{"tool": "a", "argument": "x", "deny": ["rm.*"]}]},
            "a",
            1,
        ),
    ],
)
def test_a_change_widens_one_way_and_not_the_other(strict, lax, widened, steps):
    strict, lax = agent(**strict), agent(**lax)
    assert list(Questions().allowed(Subject.of(strict).outline, Subject.of(lax).outline)) == []
    (finding,) = Questions().allowed(Subject.of(lax).outline, Subject.of(strict).outline)
    assert (finding.subject, len(finding.steps)) == (widened, steps)


def test_a_condition_is_another_once_its_memory_is():
    old = agent(**rules(SEEN, remember={"seen": {"from": "b"}}))
    assert (
        found(agent(**rules(SEEN, remember={"seen": {"from": "b"}, "x": {"from": "c"}})), old) == []
    )
    assert found(agent(**rules(SEEN, remember={"seen": {"from": ["b", "c"]}})), old) == [
        ("widened", "a", 1)
    ]


def test_to_ask_is_not_to_widen():
    assert (
        found(agent(**rules({"otherwise": "ask"})), agent(**rules({"otherwise": "refuse"}))) == []
    )


def test_a_tool_of_both_agents_is_bound_to_the_phases_in_the_sub_agent_too():
    helper = agent(tools=[plain("edit")]).as_tool("helper")
    more = {"phases": {"only": {"tools": "helper"}}, "assertions": named({"tool": "edit"})}
    assert found(agent(tools=[helper], **more)) == [("assertion", "r0", 2)]
    assert found(agent(tools=[helper, plain("edit")], **more)) == [("impossible_tool", "edit", 0)]


def test_a_misspelt_tool_is_an_error():
    with pytest.raises(ConfigError, match="Did you mean 'deploy'"):
        verify(agent(tools=[plain("deploy")], assertions=named({"tool": "deplyo", "at_most": 1})))
