"""`run --continue`, `--system`, `--max-cost` and `runs`."""

import json
from pathlib import Path

import pytest

from tests.cli.shell import on, shell
from tests.providers.server import Server, answer, calls

WRITE = calls(("write_file", {"path": "a", "content": "x"}, "call_1"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def listed(*flags):
    return [json.loads(line) for line in shell("runs", "--json", *flags).stdout.splitlines()]


def sent(server):
    return [each["content"] for each in server.requests[-1].json["messages"]]


def test_continue_takes_the_last_run_of_this_folder_with_its_model():
    Path("other").mkdir()
    assert "no earlier run in this folder" in shell("run", "--continue", "Hi").stderr
    with Server(answer("One"), answer("Elsewhere"), answer("Two")) as server:
        shell("run", "First", "--system", "Be brief.", "--journal", "mine.jsonl", *on(server))
        shell("run", "Other", *on(server), cwd="other")
        assert shell("run", "--continue", "Second").stdout == "Two\n"
        assert sent(server) == ["Be brief.", "First", "One", "Second"]
    assert [each["about"] for each in listed()] == ["Second", "Other", "First"]


def test_continue_closes_a_pause_and_keeps_the_configurations_rules():
    Path("a.yaml").write_text("rules: [{name: once, tool: read_file, at_most: 1}]")
    read = calls(("read_file", {"path": "a.yaml"}, "call_0"))
    with Server(read, WRITE, read, answer("Fine")) as server:
        assert shell("run", "Write", "--config", "a.yaml", *on(server)).returncode == 4
        (paused,) = listed("--paused")
        assert "rule 'once', refuse" in shell("run", "--continue", "No, read").stderr
    assert (paused["pending"][0]["name"], listed("--paused")) == ("write_file", [])
    shell("resume", paused["id"], "--yes")
    assert not Path("a").exists()


@pytest.mark.parametrize("mistake", [("--journal", "mine.jsonl"), ("--max-cost", "1")])
def test_continue_with_a_mistake_leaves_the_pause(mistake):
    with Server(WRITE) as server:
        assert shell("run", "Write", "--journal", "mine.jsonl", *on(server)).returncode == 4
        before = Path("mine.jsonl").read_bytes()
        assert shell("run", "--continue", "Go", *mistake).returncode == 2
    assert Path("mine.jsonl").read_bytes() == before


def test_continue_says_which_limits_no_longer_hold():
    with Server(answer("One"), answer("Two")) as server:
        shell("run", "First", "--max-iterations", 3, "--max-token-budget", 9_000, *on(server))
        said = shell("run", "--continue", "Second", "--max-iterations", 4).stderr
    assert ("lower --max-token-budget" in said, "lower --max-iterations" in said) == (True, False)


def test_a_paused_run_is_listed_however_old():
    with Server(WRITE, answer("One"), answer("Two")) as server:
        for prompt in ("Write \x1b[2J", "Middle", "Last"):
            shell("run", prompt, *on(server))
    Path("state/fsm-agent/journals/00-torn.jsonl").write_text("{")
    done = shell("runs", "--limit", 2)
    assert ("Last" in done.stdout, "Middle" in done.stdout, "\x1b" in done.stdout) == (
        True,
        False,
        False,
    )
    assert "awaits approval: call_1: write_file" in done.stdout
    assert "fsm-agent resume " in done.stdout
    assert "00-torn.jsonl" in done.stderr


def test_max_cost_needs_a_price_and_then_ends_the_run():
    Path("a.yaml").write_text("prices: {openai/m: {input: 1000000, output: 0}}")
    with Server(calls(("read_file", {"path": "a.yaml"}, "call_1"))) as server:
        refused = shell("run", "Go", "--max-cost", "0.5", *on(server))
        done = shell("run", "Go", "--max-cost", "0.5", "--config", "a.yaml", *on(server))
    assert (refused.returncode, "needs the price of openai/m" in refused.stderr) == (2, True)
    assert (done.returncode, "--max-cost" in done.stderr) == (3, True)
    assert ", $" in done.stderr.splitlines()[-1]
