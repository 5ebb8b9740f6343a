"""Rules and phases, audited on other agents' transcripts."""

import json

import pytest

from fsm_agent import replay
from fsm_agent.config import read_config
from fsm_agent.transcripts.replay.api import play
from fsm_agent.transcripts.replay.overrides import Overrides
from tests import needs
from tests.transcripts.recordings import ANSWER, SAME, chat, configuration, log, tau_runs, turn

needs.module("cel_expr_python")
pytestmark = pytest.mark.filterwarnings("ignore:.*which no recording calls")

TESTED = {"name": "tested", "tool": "deploy", "requires": "test"}
ONCE = {"name": "once", "tool": "deploy", "at_most": 1, "otherwise": "warn"}
DEPLOY, TEST = ("deploy", "live"), ("test", "fine")


@pytest.fixture
def audited(tmp_path):
    def audited(*parts, **keys):
        return replay(log(tmp_path, chat(*parts)), config=configuration(tmp_path, **keys))[0]

    return audited


def broken(found):
    return [(each.turn, each.rule) for each in found.violations]


@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_tau_bench_gets_the_expected_verdicts(tmp_path, domain):
    lines = needs.shared("rules/expected.jsonl").read_text().splitlines()
    expected = {each["id"]: each["violations"] for each in map(json.loads, lines)}
    assert len(expected) == 145
    found = replay(tau_runs(tmp_path, domain), config=needs.shared(f"rules/{domain}.yaml"))
    keys = ("turn", "tool", "rule", "action")
    assert {
        each.id: [{key: x[key] for key in keys} for x in each.to_dict()["violations"]]
        for each in found
    } == {name: each for name, each in expected.items() if name.startswith(f"tau-{domain}/")}


def test_breaches_are_in_call_order_and_then_rule_order(audited):
    found = audited(
        *("go", turn(DEPLOY, DEPLOY)),
        rules=[ONCE, TESTED],
        phases={"only": {"tools": ["test"]}},
        policies=[{"tool": "deploy", "at_most": 1}],
    )
    policy = found.violations[2].policy
    names = ["phase", "tested", policy, "phase", "once", "tested"]
    assert [(x.rule, x.policy) for x in found.violations] == [(name, name) for name in names]
    assert found.to_dict()["violations"][4] == {
        "turn": 1,
        "tool": "deploy",
        "policy": "once",
        "rule": "once",
        "action": "warn",
        "cause": "",
    }
    assert (found.violations[2].action, found.refusals) == ("refuse", ())


def test_rules_see_a_batch_call_by_call(audited):
    assert broken(audited("go", turn(DEPLOY, TEST, DEPLOY), rules=[TESTED])) == [(1, "tested")]


@pytest.mark.parametrize(("scope", "expected"), [("conversation", [(3, "once")]), ("run", [])])
def test_rules_last_for_their_scope(audited, scope, expected):
    run = ("go", turn(DEPLOY), ANSWER)
    assert broken(audited(*run, *run, rules=[ONCE | {"scope": scope}])) == expected


@pytest.mark.parametrize(
    ("text", "failed_when", "failed", "guessed"),
    [
        ("3 failed", {}, True, True),
        ("3 failed", {"deploy": "true"}, True, True),
        ("3 failed", {"test": "text == 'red'"}, False, False),
        ("red", {"test": "text == 'red'"}, True, False),
        ("no JSON", {"test": "result.failures > 0"}, True, False),
    ],
)
def test_failed_when_replaces_the_guess_where_it_covers_a_tool(
    audited, text, failed_when, failed, guessed
):
    turns = "go", turn(("test", text)), turn(DEPLOY), ANSWER
    for guard in ({"rules": [TESTED]}, {"policies": [{"tool": "deploy", "requires": "test"}]}):
        found = audited(*turns, failed_when=failed_when, **guard)
        assert (len(found.violations), len(found.notes)) == (failed, guessed)


def test_said_is_the_last_message_of_a_person(audited):
    inserted = {"role": "user", "name": "harness", "content": "yes"}
    parts = "yes", turn(DEPLOY), "no", inserted, turn(DEPLOY)
    rule = {"name": "agreed", "check": "said == 'yes'"}
    assert broken(audited(*parts, rules=[rule])) == [(2, "agreed")]


@pytest.mark.parametrize("check", ["now.getHours() < 24", "state.open", "args.missing == 1"])
def test_what_was_not_recorded_fails_closed_with_its_cause(audited, check):
    (violation,) = audited("go", turn(DEPLOY), rules=[{"name": "x", "check": check}]).violations
    assert violation.cause.startswith(f"{check}: ")
    assert violation.cause in str(violation)


def test_arguments_that_are_no_json_fail_closed(audited):
    parts = turn(DEPLOY)
    parts[0]["tool_calls"][0]["function"]["arguments"] = "[force"
    assert broken(audited("go", parts, rules=[{"name": "x", "check": "!has(args.force)"}]))


def test_now_is_the_time_of_the_reply(tmp_path):
    def line(day):
        use = {"type": "tool_use", "id": f"t{day}", "name": "deploy", "input": {}}
        message = {"id": f"m{day}", "role": "assistant", "content": [use]}
        stamp = f"2025-01-0{day}T12:00:00Z"
        return {"type": "assistant", "sessionId": "s", "timestamp": stamp, "message": message}

    rule = {"name": "not on Friday", "check": "now.getDayOfWeek() != 5"}
    (found,) = replay(
        log(tmp_path, *map(line, (2, 3))), config=configuration(tmp_path, rules=[rule])
    )
    assert [(each.turn, each.cause) for each in found.violations] == [(2, "")]


PHASES = {
    "plan": {
        "tools": ["read"],
        "may_finish": False,
        "limits": {"iterations": 2},
        "when_spent": "build",
        "next": [{"choice": "Start.", "to": "build"}],
    },
    "build": {"tools": ["test"], "next": [{"after": "test", "to": "ship"}]},
    "ship": {"tools": ["deploy"], "next": [{"after": "deploy", "to": "$finish"}]},
}
GO = turn(("go_to_build", "Done."))


@pytest.mark.parametrize(
    ("parts", "turns", "moves"),
    [
        ([GO, turn(TEST, DEPLOY), "again", SAME], [], [1, 2, 2]),
        ([GO, ANSWER, "on", turn(("test", "1 failed")), turn(DEPLOY), GO], [4, 5], [1]),
        ([SAME, SAME, SAME, turn(TEST)], [3], [2, 4]),
        ([SAME, ANSWER, turn(TEST)], [], [2, 3]),
        ([SAME, "a new run is a new stay", SAME, turn(TEST)], [3], []),
    ],
)
def test_phases_follow_the_recording(tmp_path, parts, turns, moves):
    overrides = Overrides.of(read_config(configuration(tmp_path, phases=PHASES)), None)
    (found,) = play(log(tmp_path, chat("go", *parts)), overrides)
    assert broken(found.replay) == [(number, "phase") for number in turns]
    items = (item for frame in found.timeline.frames for item in frame.items)
    assert [each.turn for each in items if getattr(each, "kind", "") == "move"] == moves


def test_rules_and_phases_do_not_change_the_machines_pass(audited):
    parts = "go", *[SAME] * 3, ANSWER, "more", *[SAME] * 7
    plain, ruled = audited(*parts), audited(*parts, phases=PHASES, rules=[{"name": "none"}])
    assert (ruled.interventions, ruled.stopped_at) == (plain.interventions, 10)
    assert sum(each.rule == "none" for each in ruled.violations) == 10


def test_a_name_that_matches_no_call_is_a_warning(audited):
    with pytest.warns(UserWarning, match="rule 'x' names the tool 'raed', .* Did you mean 'read'"):
        found = audited("go", SAME, rules=[{"name": "x", "tool": "re*", "requires": "raed"}])
    assert broken(found) == [(1, "x")]
