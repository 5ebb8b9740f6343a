"""`fsm-agent demo`."""

import subprocess
import sys

import pytest
from click.testing import CliRunner
from rich.console import Console

from fsm_agent import Agent, verify
from fsm_agent.cli import demo
from fsm_agent.cli.main import main
from fsm_agent.testing import ScriptedModel, reproduces


def test_the_demo_refuses_a_call_finds_a_way_round_and_stops_a_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["demo"])
    wanted = (
        "scripted",
        "this call was refused, and was not run. Rule 'test first'",
        "deploy: Deployed.",
        "OK: 1 call refused, 1 deploy made.",
        "1. The model calls run_tests. It succeeds. 2. The model calls edit.",
        "OK: verify finds 0 violations with this rule, and 1 with the first.",
        "loop, nudge",
        "loop, stronger nudge",
        "loop, re-prompt",
        "loop, stop",
        "OK: The replay agrees with the run: tool_loop_terminated",
    )
    places = [" ".join(result.stdout.split()).index(words) for words in wanted]
    assert (places, result.exit_code) == (sorted(places), 0)
    assert not list(tmp_path.iterdir())


def test_each_part_fits_a_small_screen(monkeypatch):
    monkeypatch.setattr(demo, "out", Console(width=80))
    text = CliRunner().invoke(main, ["demo"]).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert max(part.count("\n") for part in text.split("-\n")) <= 27


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("RULE", demo.RULE.replace("run_tests", "edit"), "FAILED: 0 calls refused, 2 deploys"),
        ("RULE", demo.MENDED_RULE, "FAILED: verify finds 0 violations with this rule, and 0"),
        ("MENDED_RULE", demo.RULE, "FAILED: verify finds 1 violation with this rule"),
    ],
)
def test_the_demo_runs_the_rules_that_it_shows(monkeypatch, name, text, complaint):
    monkeypatch.setattr(demo, name, text)
    result = CliRunner().invoke(main, ["demo"])
    assert (result.exit_code, complaint in result.stdout) == (1, True)


def test_what_it_shows_is_a_configuration_with_a_real_gap(tmp_path):
    (tmp_path / "agent.yaml").write_text(demo.RULE + demo.ASSERTION)
    agent = Agent.from_config(tmp_path / "agent.yaml", model=ScriptedModel([]))
    (violation,) = verify(agent).violations
    assert reproduces(agent, violation.steps)


def test_the_demo_needs_no_extra():
    code = """
import sys
from fsm_agent.support import extras
extras.require = lambda *given, **named: sys.exit(f"it needs {given}")
from fsm_agent.cli.main import main
main(["demo"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
