"""`fsm-agent demo`."""

from types import SimpleNamespace

from click.testing import CliRunner

from fsm_agent.cli import demo
from fsm_agent.cli.main import main


def test_the_demo_climbs_the_ladder_then_replays_and_verifies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["demo"])
    wanted = (
        "scripted",
        "loop, nudge",
        "loop, stronger nudge",
        "loop, re-prompt",
        "loop, stop",
        "OK: The replay agrees with the run: tool_loop_terminated",
        "OK: 0 violations",
    )
    places = [result.stdout.index(words) for words in wanted]
    assert (places, result.exit_code) == (sorted(places), 0)
    assert not list(tmp_path.iterdir())


def test_the_demo_fails_if_the_check_does(monkeypatch):
    report = SimpleNamespace(ok=False, violations=["one"], states=1)
    monkeypatch.setattr(demo, "verify", lambda agent: report)
    result = CliRunner().invoke(main, ["demo"])
    assert (result.exit_code, "FAILED: 1 violation" in result.stdout) == (1, True)
