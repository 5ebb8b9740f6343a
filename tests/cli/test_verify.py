import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from fsm_agent.cli.main import main
from fsm_agent.verification import play
from tests import needs
from tests.verification.specs import NO_ITERATION_GATE, edited_text

SMALL = ("--calls", "1", "--disturbances", "1")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verify(*arguments, **files):
    for name, text in files.items():
        with open(f"{name}.yaml", "w", encoding="utf-8") as file:
            file.write(text)
        arguments += (f"--{name}", f"{name}.yaml")
    return CliRunner().invoke(main, ["verify", *SMALL, *arguments], catch_exceptions=False)


def test_the_report_says_what_was_covered():
    result = verify("--turns", "3", config="agent: {max_iterations: 0}")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "turns: 3 turns and 1 retry" in result.stdout
    assert "Note: Iterations are unlimited, so there is no promise of an end" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("OK: 0 violations in ")


def test_a_violation_is_printed_as_a_scenario():
    result = verify(spec=edited_text(NO_ITERATION_GATE))
    assert result.exit_code == 1
    trace = result.stdout[result.stdout.index("# budgets") : result.stdout.index("\nChecked:")]
    assert "set spec('spec.yaml')" in trace
    assert play(trace) == trace


def test_json_reports_an_impossible_tool_and_notes_what_is_not_known():
    config = """agent:
      tools: [bash, "no_such_module:deploy"]
      policies:
        - {tool: deploy, requires: "\\e[31m[b]test"}
        - {tool: bash, argument: command, deny: [".*"]}
    """
    result = verify("--json", config=config)
    data = json.loads(result.stdout)
    assert (result.exit_code, data["ok"]) == (1, False)
    assert [each["property"] for each in data["violations"]] == ["impossible_tool"]
    assert "bash can never be called" in data["violations"][0]["trace"]
    assert ["no_such_module" in note for note in data["notes"]] == [True, False]
    shown = verify(config=config).stdout
    assert "not known here: \\x1b[31m[b]test, deploy" in shown
    assert "\x1b" not in shown


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_proof_is_reported():
    needs.module("z3")
    result = verify("--prove", "--json")
    assert (result.exit_code, json.loads(result.stdout)["proof"]["proved"]) == (0, True)
    result = verify("--prove", spec=edited_text(NO_ITERATION_GATE))
    assert result.exit_code == 1
    assert "not proved: after next in Ready, a model call starts" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "files", "message"),
    [
        (["--spec", "missing.yaml"], {}, "missing.yaml: cannot be read"),
        ([], {"spec": edited_text(("[can_retry]", "[can_rety]"))}, "Did you mean 'can_retry'"),
        ([], {"config": "agent: {spec: elsewhere.yaml}"}, "elsewhere.yaml: cannot be read"),
        (["--calls", "9"], {}, "calls must be a whole number from 1 to 4"),
        (
            [],
            {"config": "agent: {tools: [bash], policies: [{tool: bsah, at_most: 1}]}"},
            "Did you mean 'bash'",
        ),
    ],
)
def test_bad_input_is_status_2(arguments, files, message):
    result = verify(*arguments, **files)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


RULES = "agent: {rules: [{name: few, tool: pay, at_most: %d}], max_iterations: %d}"


def test_a_change_that_widens_the_agent_fails():
    def against(new, old, *flags):
        Path("new.yaml").write_text(new)
        Path("old.yaml").write_text(old)
        arguments = ["verify", "--config", "new.yaml", "--against", "old.yaml", *flags]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    result = against(RULES % (8, 20), RULES % (7, 10))
    assert result.exit_code == 1
    assert "widened: pay runs unasked where the rule 'few' refused it." in result.stdout
    assert "2 to 8. Step 1, 7 more times." in result.stdout
    assert "The limit on iterations goes from 10 to 20." in result.stdout
    assert "loop: not searched" in result.stdout
    (violation,) = json.loads(against(RULES % (8, 9), RULES % (7, 9), "--json").stdout)[
        "violations"
    ]
    assert (violation["property"], len(violation["steps"])) == ("widened", 8)
    assert against(RULES % (7, 10), RULES % (8, 20)).exit_code == 0


def test_servers_are_compared_without_their_keys(monkeypatch):
    monkeypatch.delenv("DB_KEY", raising=False)
    config = "mcpServers: {db: {url: '${DB_KEY}', headers: {key: '${DB_KEY}'}, allow: [%s]}}"
    Path("new.yaml").write_text(config % "read, drop")
    Path("old.yaml").write_text(config % "read")
    result = CliRunner().invoke(main, ["verify", "--config", "new.yaml", "--against", "old.yaml"])
    assert "widened: drop runs unasked" in result.stdout
