"""`fsm-agent demo`: a rule refuses a call, `verify` finds a way round it, and a loop is stopped."""

import tempfile
import textwrap
from pathlib import Path
from typing import Any

import click
import yaml

from fsm_agent.agent import Agent
from fsm_agent.checking import verify
from fsm_agent.cli.common import Status, out, show
from fsm_agent.cli.display import status_line
from fsm_agent.events import Event, RuleBroken
from fsm_agent.providers.scripted import ScriptedModel, call
from fsm_agent.support.text import counted
from fsm_agent.transcripts.replay import replay

RULE = """\
agent:
  rules:
    - {name: test first, tool: deploy, requires: run_tests}
"""
ASSERTION = """\
  assertions:
    - {name: all tested, tool: deploy, requires: run_tests, reset_by: edit}
"""
MENDED_RULE = """\
agent:
  rules:
    - {name: test first, tool: deploy, requires: run_tests, reset_by: edit}
"""
_WIDEST = 100  # columns


def edit(path: str) -> str:
    """Edit a file."""
    return f"Edited {path}."


def run_tests() -> str:
    """Run the tests."""
    return "12 passed."


def deploy() -> str:
    """Deploy the code."""
    return "Deployed."


def read_report(name: str) -> str:
    """Read a report."""
    return f"{name} is locked. Try again."


@click.command()
@click.pass_context
def demo(ctx: click.Context) -> None:
    """Watch a rule refuse a call, verify find a way round it, and a loop get stopped.

    It needs no key or download.
    """
    _say("The models here are scripted and the tools are stand-ins. All else really runs.")
    went_well = [_enforce(), _find_the_gap(), _stop_a_loop()]
    _heading("Next, with your own files")
    _say("fsm-agent verify --config agent.yaml\nfsm-agent replay logs/ --config agent.yaml", 2)
    ctx.exit(Status.FINE if all(went_well) else Status.ERROR)


def _enforce() -> bool:
    _heading("1. A rule refuses a call")
    _say("This agent can edit, run_tests and deploy. Its agent.yaml has one rule:")
    _quote(RULE)
    _say("\nThe model goes straight from an edit to deploy (→ is a call, ← its result):\n")
    result = _coder(RULE).run_sync("Fix the typo and ship it", on_event=_show_event)
    refused = [each.tool for each in result.violations if each.action == "refuse"]
    deploys = sum(each.content == deploy() for each in result.messages)
    return _verdict(
        refused == ["deploy"] and deploys == 1,
        f"{counted(len(refused), 'call')} refused, {counted(deploys, 'deploy')} made. "
        f"The run ended as {result.stop_reason}.",
    )


def _find_the_gap() -> bool:
    _heading("2. verify finds a way round that rule")
    _say("What we meant is that no untested edit is deployed. An assertion says so:")
    _quote(ASSERTION)
    _say("\nverify tries all that any model could do under the rule, and runs no tool.\n")
    faulty = verify(_coder(RULE + ASSERTION))
    for violation in faulty.violations:
        _say(f"Violation of {violation.property}: {violation.message}", 2, "yellow")
        _say(violation.trace.rstrip(), 2)
    _say("\nThe rule let old tests cover a new edit. With reset_by, it does not:")
    _quote(MENDED_RULE)
    mended = verify(_coder(MENDED_RULE + ASSERTION))
    return _verdict(
        bool(faulty.violations) and mended.ok,
        f"verify finds {counted(len(mended.violations), 'violation')} with this rule, "
        f"and {len(faulty.violations)} with the first.",
    )


def _stop_a_loop() -> bool:
    _heading("3. A stuck model is stopped")
    _say("This model repeats one call for ever. It meets a ladder of warnings:\n")
    model = ScriptedModel([call("read_report", name="q3.txt")], repeat=True)
    agent = Agent(model, tools=[read_report])
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "demo.jsonl")
        live = agent.run_sync("Sum up q3.txt", journal=journal, on_event=_show_event)
        (again,), (tighter,) = replay(journal), replay(journal, iterations=4)
    _say("\nThe run kept a journal, which replay plays again with no model and no tool.")
    if tighter.what_if:
        _say(f"What if --max-iterations were 4? {tighter.what_if.message}")
    same = again.result is not None and again.result.messages == live.messages
    return _verdict(
        same and live.stop_reason == "tool_loop_terminated",
        f"The replay {'agrees' if same else 'disagrees'} with the run: {live.stop_reason} "
        f"after {counted(live.iterations, 'turn')}.",
    )


def _coder(configuration: str) -> Agent[Any]:
    """An agent under the very text that the demo shows."""
    calls = [call("edit", path="app.py"), call("deploy"), call("run_tests"), call("deploy")]
    model = ScriptedModel([*calls, "Shipped."])
    return Agent(model, tools=[edit, run_tests, deploy], **yaml.safe_load(configuration)["agent"])


def _show_event(event: Event) -> None:
    # The refused call's result names the rule, so the breach would say it twice.
    if not isinstance(event, RuleBroken) and (line := status_line(event)):
        _say(line[0], 2, line[1])


def _heading(text: str) -> None:
    show(f"\n{text}\n{'-' * len(text)}", "bold")


def _quote(configuration: str) -> None:
    show(f"\n{textwrap.indent(configuration.rstrip(), '  ')}", "cyan")


def _verdict(ok: bool, text: str) -> bool:
    _say(f"\n{'OK' if ok else 'FAILED'}: {text}", 0, "bold green" if ok else "bold red")
    return ok


def _say(text: str, indent: int = 0, style: str = "") -> None:
    """Print text, wrapped between words to fit the terminal."""
    width, margin = max(min(out.width, _WIDEST), 20), " " * indent
    for line in text.split("\n"):
        show(textwrap.fill(line, width, initial_indent=margin, subsequent_indent=margin * 2), style)
