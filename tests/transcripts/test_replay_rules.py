"""Journals with rules and phases, replayed as they are and under other rules."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsm_agent import Agent, Rule, replay
from fsm_agent.errors import DivergenceError
from fsm_agent.testing import ScriptedModel, call
from fsm_agent.transcripts.replay.api import play
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.what_if import first_change
from tests import needs
from tests.transcripts.recordings import TOOLS, agent, configuration, journal, lines_of, rewrite

needs.module("cel_expr_python")
pytestmark = pytest.mark.filterwarnings("ignore:.*which no recording calls")

TESTED = {"name": "tested", "tool": "deploy", "requires": "run_tests"}
ONCE = {"name": "once", "tool": "read", "at_most": 1, "per": "args.name"}
ASKS = {"name": "asks", "tool": "deploy", "when": "args.target == 'prod'", "otherwise": "ask"}
WARNS = {"name": "warns", "tool": "read", "check": "args.name != 'a'", "otherwise": "warn"}
IDLE = {"name": "idle", "tool": "read", "check": "true"}
PHASES = {
    "look": {
        "tools": ["read", "run_tests", "wipe"],
        "may_finish": False,
        "limits": {"iterations": 3},
        "when_spent": "ship",
        "next": [{"after": "run_tests", "to": "ship"}],
    },
    "ship": {"next": [{"after": "deploy", "when": "args.target == 'prod'", "to": "$finish"}]},
}
READ, TEST, DEPLOY = call("read"), call("run_tests"), call("deploy")
PROD = call("deploy", target="prod")


def named(found):
    return [(each.turn, each.rule, each.action) for each in found]


def under(path, **keys):
    return replay(path, config=configuration(path.parent, **keys))[0]


def yes(_):
    return True


def test_a_journal_reports_its_refusals_and_what_ran_against_a_rule(tmp_path):
    script = [DEPLOY, "done", [READ, TEST, PROD]]
    live = journal(tmp_path, script, rules=[TESTED, ASKS, WARNS], phases=PHASES, approve=yes)
    for options in ({}, {"iterations": 30}):
        (found,) = replay(live.journal, **options)
        assert named(found.refusals) == [(1, "phase", "refuse"), (1, "tested", "refuse")]
        assert named(found.violations) == [(3, "warns", "warn"), (3, "asks", "ask")]
        assert found.result.to_dict() == live.to_dict() | {"journal": None}
    script = f"""
import sys
sys.modules["cel_expr_python"] = None
from fsm_agent.cli.main import main
main(["replay", {str(live.journal)!r}, "--max-iterations", "2", "--html", {str(tmp_path / "p")!r}])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"stopped as max_iterations" in done.stdout


def test_answers_that_a_phase_sends_back_climb_the_ladder(tmp_path):
    path = journal(tmp_path, ["done"], phases={"work": {"may_finish": False}}).journal
    (found,) = replay(path)
    assert [each.rung for each in found.interventions] == ["nudge", "nudge", "reprompt", "stop"]
    message = under(path, phases={}).what_if.message
    assert "turn 1 the run would have been completed, where it was sent back" in message


def test_a_verdict_that_its_breaches_do_not_support_diverges(tmp_path):
    path = journal(tmp_path, [READ, "done"], rules=[WARNS]).journal
    lines = lines_of(path)
    next(x for x in lines if x.get("event") == "ruled")["ruling"]["breaches"][0]["action"] = "ask"
    rewrite(path, lines, sealed=True)
    with pytest.raises(DivergenceError, match="its breaches call for the verdict ask"):
        replay(path)


def test_new_rules_are_tried_and_audited_on_what_ran(tmp_path):
    path = journal(tmp_path, [READ, DEPLOY, READ, "done"]).journal
    found = under(path, rules=[TESTED, WARNS])
    assert "turn 2 the run would have been refused a call to deploy (rule: tested)" in str(found)
    assert [each[:2] for each in named(found.violations)] == [
        *((1, "warns"), (2, "tested"), (3, "warns"))
    ]


def test_one_more_refusal_of_the_same_kind_is_a_change(tmp_path):
    batch = [call("deploy", target=name) for name in "abc"]
    rule = {"name": "few", "tool": "deploy", "at_most": 2}
    path = journal(tmp_path, [batch, "done"], rules=[rule]).journal
    assert under(path, rules=[rule | {"at_most": 1}]).what_if.turn == 1


def test_failed_when_may_be_added_or_removed(tmp_path):
    strict, script = {"run_tests": "text == 'fine'"}, [TEST, DEPLOY, "done"]
    path = journal(tmp_path, script, rules=[TESTED]).journal
    found = under(path, rules=[TESTED], failed_when=strict)
    assert named(found.refusals) == named(found.violations) == [(2, "tested", "refuse")]
    path = journal(tmp_path, script, "strict", rules=[TESTED], failed_when=strict).journal
    assert "turn 2 the run would have gone on" in under(path, rules=[TESTED]).what_if.message


def test_the_record_speaks_for_an_unchanged_rule_that_reads_what_it_lacks(tmp_path):
    rule = {"name": "open", "check": "state.open && now > timestamp(0)"}
    path = tmp_path / "run.jsonl"
    agent([READ, "done"], rules=[rule]).run_sync("go", journal=path, state={"open": True})
    found = under(path, rules=[rule, IDLE])
    assert (found.what_if.turn, found.violations) == (None, ())
    found = under(path, rules=[rule | {"name": "renamed"}])
    assert "is not known for this call" in found.what_if.message


def test_python_conditions_can_be_replaced(tmp_path):
    path = journal(tmp_path, [READ, "done"], rules=[Rule("x", check=lambda: False)]).journal
    assert under(path, max_iterations=9).what_if.turn is None
    assert under(path, rules=[IDLE]).what_if.turn == 1


def test_new_rules_count_the_history(tmp_path):
    history = agent([READ, "done"]).run_sync("go").messages
    path = agent([READ, "done"]).run_sync("go", history=history, journal=tmp_path / "j").journal
    assert named(under(path, rules=[ONCE]).violations) == [(1, "once", "refuse")]
    assert under(path, rules=[ONCE | {"scope": "run"}]).what_if.turn is None


def test_rules_that_a_resume_added_hold_unless_they_are_replaced(tmp_path):
    path = journal(tmp_path, [READ, [call("wipe"), DEPLOY]], rules=[IDLE]).journal
    pending = replay(path).result.pending[0].id
    live = agent([READ, "done"], rules=[ONCE]).resume_sync(path, approve=[pending])
    found = under(path, max_iterations=30)
    assert (found.what_if.turn, named(found.refusals)) == (None, [(3, "once", "refuse")])
    assert found.result.messages == live.messages
    assert under(path, rules=[IDLE, ONCE]).what_if.turn is None
    for rules in ([IDLE], []):
        assert "turn 3 the run would have gone on" in under(path, rules=rules).what_if.message


def test_a_decision_waits_for_the_pause_that_other_rules_put_later(tmp_path):
    after = {"name": "after", "tool": "read", "requires": "deploy", "otherwise": "warn"}
    path = journal(tmp_path, [[PROD, READ], "done"], rules=[ASKS, after], approve=yes).journal
    found = under(path, rules=[ASKS])
    assert (found.what_if.turn, found.stop_reason) == (None, "completed")


def test_a_run_resumed_after_any_crash_is_unchanged_by_an_idle_rule(tmp_path):
    book = {"rules": [TESTED, ASKS, ONCE], "phases": PHASES}
    path = journal(tmp_path, [[READ, TEST, DEPLOY], [READ, PROD]], approve=yes, **book).journal
    lines = path.read_bytes().splitlines(keepends=True)
    for whole in range(1, len(lines)):
        path.write_bytes(b"".join(lines[:whole]))
        for resume in (False, True):
            if resume:
                agent([TEST, PROD], approve=yes, **book).resume_sync(path)
            (plain,) = replay(path)
            for keys in ({"max_iterations": 30}, book | {"rules": [*book["rules"], IDLE]}):
                found = under(path, **keys)
                assert (found.what_if.turn, found.violations) == (None, plain.violations)
                assert found.result.path == plain.result.path


def test_a_sub_agents_calls_count_as_recorded(tmp_path):
    below = agent([DEPLOY, READ, TEST, "done"]).as_tool("delegate")
    book = {
        "rules": [TESTED, WARNS],
        "phases": {"a": {"next": [{"after": "read", "to": "b"}]}, "b": {}},
    }
    model = ScriptedModel([call("delegate", task="Test."), DEPLOY, "done"])
    path = (
        Agent(model, tools=[below, *TOOLS], **book).run_sync("go", journal=tmp_path / "j").journal
    )
    more = under(path, **book | {"rules": [TESTED, WARNS, IDLE]})
    for found in (replay(path)[0], under(path, max_iterations=30), more):
        assert named(found.refusals) == [(1, "tested", "refuse")]
        assert named(found.violations) == [(1, "warns", "warn")]
        assert (found.stop_reason, found.result.phase) == ("completed", "b")
    assert more.what_if.message == "Nothing would have changed, unless in a sub-agent."
    assert under(path, rules=[]).what_if.turn == 1
    assert named(under(path, rules=[{"name": "x", "tool": "delegate"}]).refusals)[0][1] == "x"


def test_a_released_journal_can_be_tried_under_rules(tmp_path):
    config = configuration(tmp_path, rules=[{"name": "any", "otherwise": "warn"}])
    paths = sorted((needs.ROOT / "tests/release/format-1").rglob("*.jsonl"))
    assert paths
    for path in paths:
        (plain,), (found,) = replay(path), replay(path, config=config)
        assert found.stop_reason == plain.stop_reason, path
        assert found.what_if.turn == (1 if path.stem == "custom_spec" else None), path
        assert found.what_if.message.endswith("this is under the bundled spec.")


CALLS = st.sampled_from([READ, TEST, call("run_tests", passing=False), DEPLOY, PROD, call("wipe")])
BOOKS = st.fixed_dictionaries(
    {"rules": st.lists(st.sampled_from([TESTED, ONCE, ASKS, WARNS]), unique_by=str)},
    optional={
        "phases": st.just(PHASES),
        "failed_when": st.just({"run_tests": "text == 'fine'"}),
        "policies": st.just([{"tool": "wipe", "at_most": 1}]),
    },
).map(lambda keys: {"policies": []} | keys)


@settings(max_examples=40)
@given(st.lists(st.lists(CALLS, min_size=1, max_size=3), max_size=5), BOOKS, BOOKS)
def test_the_first_change_is_where_two_live_runs_part(batches, old, new):
    with tempfile.TemporaryDirectory() as name:
        paths = [
            journal(Path(name), [*batches, *["done"] * 4], file, approve=yes, **keys).journal
            for file, keys in (("old", old), ("new", new))
        ]
        decisions = [next(play(path, Overrides())).timeline.decisions for path in paths]
        assert under(paths[0], **new).what_if.turn == first_change(*decisions).turn
