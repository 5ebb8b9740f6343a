import html
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from fsm_agent.cli.main import main
from fsm_agent.core.machine import load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.verification import verify_machine
from tests import needs
from tests.diagrams import specs
from tests.docs.pages import blocks

STARTS = {"mermaid": "stateDiagram-v2", "dot": "digraph", "svg": "<?xml", "html": "<!doctype html>"}

# Small enough to verify at once, and wrong: nothing takes the model's reply.
STUCK = specs.small(
    ["Ready", "Waiting", "Terminated"],
    "from: Ready, event: next, to: Waiting, do: [call_model]",
    "from: Waiting, event: cancel, to: Terminated, do: [finish_cancelled]",
)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("stuck.yaml").write_text(STUCK.text, encoding="utf-8")


def diagram(*arguments, status=0):
    result = CliRunner().invoke(main, ["diagram", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_the_readme_has_the_current_diagrams(tmp_path):
    """To renew them, paste the output of these two commands."""
    readme, config = needs.ROOT / "README.md", tmp_path / "agent.yaml"
    config.write_text(blocks(readme, "yaml")[0], encoding="utf-8")
    assert [each.lstrip("\n") for each in blocks(readme, "mermaid")] == [
        diagram("--phases", "--config", config).stdout,
        diagram("--overview").stdout,
    ]
    assert CliRunner().invoke(main, ["verify", "--config", str(config)]).exit_code == 0


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.mmd", "mermaid"), ("a", "mermaid"), ("a.gv", "dot"), ("a.SVG", "svg"), ("a.html", "html")],
)
def test_the_ending_tells_the_format_and_every_format_shows_a_diff(name, form):
    if form == "svg":
        needs.module("pygraphviz")
    Path("old.yaml").write_text(STUCK.text.replace("cancel,", "stop,"), encoding="utf-8")
    assert diagram("--spec", "stuck.yaml", "--diff", "old.yaml", "-o", name).stdout == ""
    text = Path(name).read_text(encoding="utf-8")
    assert text.startswith(STARTS[form])
    assert "ADDED cancel" in text
    assert "REMOVED stop" in text


def test_the_format_overrides_the_ending():
    diagram("--format", "dot", "-o", "a.html")
    assert (
        Path("a.html").read_text(encoding="utf-8") == diagram("--format", "dot", "-o", "-").stdout
    )


def test_the_configuration_gives_limits_policies_and_spec_and_nothing_is_imported():
    Path("agent.yaml").write_text(
        "agent:\n  max_iterations: 7\n  max_token_budget: 0\n  tools: ['absent:deploy']\n"
        "  policies: [{tool: deploy, at_most: 1}]\n"
    )
    text = diagram("--config", "agent.yaml").stdout
    for words in ("iterations_spent (7)", "(unlimited)", "deploy runs at most once"):
        assert words in text
    Path("agent.yaml").write_text("agent: {spec: stuck.yaml}")
    assert "Ready --> Waiting" in diagram("--config", "agent.yaml").stdout


def test_the_page_has_the_violations_that_verification_finds():
    result = diagram("--spec", "stuck.yaml", "--format", "html")
    report = verify_machine(load_machine("stuck.yaml"), Settings())
    assert report.violations
    assert "verification found" in result.stderr
    for violation in report.violations:
        assert html.escape(violation.trace) in result.stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--spec", "absent.yaml"], "absent.yaml: cannot be read"),
        (["--diff", "typo.yaml"], "typo.yaml, line 5: there is no event 'cancle'"),
        (["-o", "absent/a.dot"], "cannot be written"),
        (["-o", "."], "cannot be written"),
        (["--phases"], "has no phases to draw"),
        (["--against", "stuck.yaml"], "--against needs --phases or the format html"),
        (["--overview", "--phases"], "go with neither each other"),
        (["-o", "a.png"], "there is no format png"),
        (["--spec", "stuck.yaml", "-o", "./stuck.yaml"], "would be overwritten"),
        (["--format", "svg", "-o", "stuck.yaml"], 'needs the "svg" extra'),
    ],
)
def test_bad_input_is_explained_and_nothing_is_lost(arguments, complaint, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    Path("typo.yaml").write_text(STUCK.text.replace("cancel,", "cancle,"), encoding="utf-8")
    assert complaint in diagram(*arguments, status=2).stderr
    assert Path("stuck.yaml").read_text(encoding="utf-8") == STUCK.text


def test_the_output_is_the_same_bytes_in_any_process(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    code = "from fsm_agent.cli.main import main; main(['diagram'])"
    assert subprocess.check_output([sys.executable, "-c", code]) == diagram().stdout_bytes
