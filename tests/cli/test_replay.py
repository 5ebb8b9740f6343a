"""`fsm-agent replay`."""

import gzip
import json
import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from fsm_agent.cli.main import main
from fsm_agent.testing import call
from tests import needs
from tests.transcripts.recordings import (
    ANSWER,
    SAME,
    chat,
    configuration,
    journal,
    lines_of,
    log,
    rewrite,
    turn,
)


def replay(*arguments, **options):
    return CliRunner().invoke(
        main, ["replay", *map(str, arguments)], catch_exceptions=False, **options
    )


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def row(result, name):
    """The figures of the summary's row with this name."""
    figures = re.search(rf"^{name} +([\d, ]+)$", result.stdout, re.MULTILINE)[1]
    return [int(each.replace(",", "")) for each in figures.split()]


def test_json_is_one_line_a_transcript(tmp_path):
    path = log(tmp_path, chat("go", *[SAME] * 3, ANSWER, id="a"), chat("go", *[SAME] * 7, id="b"))
    result = replay(path, "--json")
    first, second = objects(result)
    contract = {
        "file": str(path),
        "id": "a",
        "format": "openai_chat",
        "turns": 4,
        "tool_calls": ["read"] * 3,
        "interventions": [{"turn": 3, "tool": "read", "rung": "nudge"}],
        "stop_reason": "completed",
    }
    assert {key: first[key] for key in contract} == contract
    assert (second["stop_reason"], result.exit_code) == ("tool_loop_terminated", 0)
    assert not result.stderr


def test_one_run_gets_a_timeline(tmp_path):
    result = replay(log(tmp_path, chat("go", *[SAME] * 8, id="r")))
    lines = result.stdout.splitlines()
    assert lines[1:4] == ["    1  person: go", "       → read {}", "       ← read: locked"]
    assert "       ! stopped for repeating read (6 times)" in lines
    assert "    …  2 turns that would not have happened" in lines
    assert "Ending: tool_loop_terminated at turn 6" in lines
    assert re.search(r"would have saved about \d+ tokens", result.stdout)


def test_a_long_timeline_keeps_its_findings(tmp_path):
    pages = [turn(("read", f"page {at}")) for at in range(240)]
    result = replay(log(tmp_path, chat("go", *pages[:120], *[SAME] * 3, *pages[120:])))
    assert "! nudged about read" in result.stdout
    assert result.stdout.count("left out here") == 2
    assert len(result.stdout.splitlines()) < 60


def test_many_runs_get_their_violations_and_a_summary(tmp_path):
    path = log(
        tmp_path,
        chat("go", turn(("deploy", "live")), ANSWER, id="rash", success=True),
        chat("go", *[SAME] * 9, id="stuck", success=False),
        chat("go", *[turn(("wait", "busy"))] * 24, id="polling", success=False),
    )
    config = configuration(tmp_path, policies=[{"tool": "deploy", "requires": "test"}])
    result = replay(path, "--config", config)
    assert "rash: Turn 1: deploy broke the policy" in result.stdout
    assert row(result, "tool_loop_terminated") == [2]
    assert (row(result, "succeeded"), row(result, "failed")) == ([1, 0, 0, 0, 0], [2, 2, 2, 2, 1])
    assert row(result, "read") == [2, 1, 1]
    assert row(result, "deploy requires a successful test") == [1, 0, 1]
    assert re.search(r"^stuck +tool_loop_terminated at turn 6", result.stdout, re.MULTILINE)
    assert "names the tool 'test', which no recording calls" in result.stderr
    assert result.exit_code == 0


@pytest.mark.parametrize("copies", [1, 2])
def test_recorded_text_stays_text_in_the_terminal(tmp_path, copies):
    odd = "\x1b[2J[bold]{x}"
    path = log(tmp_path, *[chat(odd, *[turn((odd, odd))] * 6, id=odd)] * copies)
    config = configuration(tmp_path, policies=[{"tool": odd, "at_most": 0}])
    result = replay(path, "--config", config, color=True)
    assert "\x1b" not in result.output
    assert "\\x1b[2J[bold]{x}" in result.stdout


def test_an_unreadable_record_is_named_and_the_rest_replay(tmp_path):
    path = log(tmp_path, chat("go", ANSWER, id="a"), {"odd": 1}, chat("go", ANSWER, id="b"))
    result = replay(tmp_path / "absent", path, "--json")
    assert ([each["id"] for each in objects(result)], result.exit_code) == (["a", "b"], 2)
    assert f"{path}, line 2: unknown format" in result.stderr
    assert "absent: cannot be read" in result.stderr


def test_folders_gzip_and_standard_input(tmp_path):
    data = journal(tmp_path).journal.read_bytes()
    (tmp_path / "z.gz").write_bytes(gzip.compress(log(tmp_path, chat("go")).read_bytes()))
    found = objects(replay(tmp_path, "-", "--json", input=data))
    assert [each["format"] for each in found] == ["fsm_agent", *["openai_chat"] * 2, "fsm_agent"]


def test_a_journal_is_a_regression_test(tmp_path):
    path = journal(tmp_path).journal
    result = replay(path)
    assert (result.exit_code, "Every step agrees" in result.stdout) == (0, True)
    lines = lines_of(path)
    del lines[7]
    rewrite(path, lines)
    result = replay(path, "--json")
    assert (result.exit_code, objects(result)[0]["divergence"]["step"]) == (1, 7)
    assert "line 8: step 7 is missing" in result.stderr
    path.write_bytes(path.read_bytes().replace(b'{"step":3,', b"oops"))
    assert replay(path).exit_code == 2


@pytest.mark.parametrize(
    ("flag", "value", "reason"),
    [
        ("--max-iterations", 2, "max_iterations"),
        ("--max-token-budget", 100, "token_budget_exceeded"),
        ("--max-duration", "0.001", "max_duration_exceeded"),
    ],
)
def test_limit_flags_ask_what_would_have_happened(tmp_path, flag, value, reason):
    result = replay(journal(tmp_path).journal, flag, value)
    assert f"would have been stopped as {reason}" in result.stdout
    assert ("next is unknown" in result.stdout, result.exit_code) == (True, 0)


def test_only_a_configuration_that_is_asked_for_counts(tmp_path):
    config = configuration(tmp_path, max_iterations=1)
    path = log(tmp_path, chat("go", SAME, SAME, ANSWER))
    unasked = replay(path, "--json", env={"FSM_AGENT_CONFIG": str(config)})
    assert objects(unasked)[0]["stop_reason"] == "completed"
    assert objects(replay(path, "--json", "--config", config))[0]["stopped_at"] == 1
    flagged = replay(path, "--json", "--config", config, "--max-iterations", 2)
    assert objects(flagged)[0]["stopped_at"] == 2


def test_html_does_not_replace_a_recording(tmp_path):
    path = log(tmp_path, chat("go", ANSWER))
    before = path.read_bytes()
    result = replay("--html", path, path)
    assert (result.exit_code, path.read_bytes()) == (2, before)
    assert replay(path, "--html", tmp_path / "absent" / "page.html").exit_code == 2


def test_a_terminal_gets_a_progress_bar_and_standard_output_stays_clean(tmp_path):
    pty = needs.module("pty")
    path = log(tmp_path, chat("go", ANSWER), chat("go", ANSWER))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fsm_agent", "replay", str(path), "--json"]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=environment)
    shown = os.read(ours, 1 << 16)
    for descriptor in (ours, theirs):
        os.close(descriptor)
    assert b"Replaying" in shown
    assert [each["turns"] for each in objects(done)] == [1, 1]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("match", "published"), [("outcome", (0, 2, 104, 0)), ("arguments", (28, 150, 139, 13))]
)
def test_the_corpus_gives_the_published_figures(tmp_path, match, published):
    config = configuration(tmp_path, loop_detection={"match": match})
    result = replay(needs.shared("transcripts/corpus.jsonl.gz"), "--config", config)
    good, bad, other = (row(result, label) for label in ("succeeded", "failed", "no label"))
    assert (good[0], bad[0], other[0], result.exit_code) == (347, 619, 158, 0)
    stopped, nudged, caught, waits = good[3], good[1], bad[3], good[4] + bad[4] + other[4]
    if match == "outcome":
        assert stopped == waits == 0 and nudged <= 3 and caught >= 95
    assert (stopped, nudged, caught, waits) == published


def test_html_makes_no_file_named_by_a_dash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = replay(log(tmp_path, chat("go", ANSWER)), "--html", "-")
    assert (result.exit_code, (tmp_path / "-").exists()) == (2, False)
    assert "--html needs the name of a file" in result.stderr


def test_the_summary_has_every_rule_by_label(tmp_path):
    deploy = turn(("deploy", "live"))
    path = log(
        tmp_path,
        chat("go", deploy, SAME, success=True),
        *[chat("go", deploy, deploy, success=False)] * 2,
    )
    unbroken = [{"name": f"rule {at}", "tool": "read", "at_most": 1} for at in range(12)]
    rules = [*unbroken, {"name": "[b]\\x", "tool": "deploy", "otherwise": "ask"}]
    result = replay(path, "--config", configuration(tmp_path, rules=rules))
    rows = [re.split(" {2,}", line.strip()) for line in result.stdout.splitlines()]
    assert ["Rule", "Action", "Succeeded", "Failed"] in rows
    assert ["[b]\\x", "ask", "1 in 1", "4 in 2"] in rows
    assert ["rule 11", "refuse", "0", "0"] in rows
    assert "Turn 2: deploy broke the rule: [b]\\x (ask)." in result.stdout


def test_a_timeline_shows_refusals_warnings_and_moves(tmp_path):
    phases = {"look": {"tools": ["read"], "next": [{"after": "read", "to": "[b]"}]}, "[b]": {}}
    rules = [{"name": "noted", "tool": "read", "otherwise": "warn"}]
    script = [call("deploy"), call("read"), "done"]
    lines = replay(
        journal(tmp_path, script, rules=rules, phases=phases).journal
    ).stdout.splitlines()
    assert [line.strip() for line in lines if line.strip().startswith(("!", "»"))] == [
        "! refused a call to deploy (rule: phase)",
        "! read broke the rule: noted (warn)",
        "» moved from the phase look to [b]",
    ]
