"""`fsm-agent demo`: run, replay and verify a scripted agent."""

import tempfile
from pathlib import Path

import click

from fsm_agent.agent import Agent
from fsm_agent.checking import verify
from fsm_agent.cli.common import Status, show, show_verdict
from fsm_agent.cli.display import status_line
from fsm_agent.events import Event
from fsm_agent.providers.scripted import ScriptedModel, call
from fsm_agent.support.text import counted
from fsm_agent.transcripts.replay import replay


def read_report(name: str) -> str:
    """Read a report."""
    return f"{name} is locked. Try again."


@click.command()
@click.pass_context
def demo(ctx: click.Context) -> None:
    """Watch a scripted model get stuck, and the machine stop it. Needs no key or download."""
    show("1. Run. The model is scripted, not a real one: it repeats one call for ever.", "bold")
    model = ScriptedModel([call("read_report", name="q3.txt")], repeat=True)
    agent = Agent(model, tools=[read_report])
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "demo.jsonl")
        live = agent.run_sync("Sum up q3.txt", journal=journal, on_event=_show_event)
        show(f"{live.stop_reason} after {counted(live.iterations, 'iteration')}.", "bold yellow")
        show("\n2. Replay the run's journal, with no model and no tool.", "bold")
        (again,), (tighter,) = replay(journal), replay(journal, iterations=4)
    same = again.result is not None and again.result.messages == live.messages
    rungs = ", ".join(f"{each.rung} at turn {each.turn}" for each in again.interventions)
    show(f"The ladder: {rungs}.")
    agrees = "agrees" if same else "disagrees"
    show_verdict(same, f"The replay {agrees} with the run: {again.stop_reason}.")
    if tighter.what_if:
        show(f"And with --max-iterations 4? {tighter.what_if.message}")
    show("\n3. Verify the machine that just ran, in every state within the bounds.", "bold")
    report = verify(agent)
    found = f"{counted(len(report.violations), 'violation')} in {counted(report.states, 'state')}"
    show_verdict(report.ok, f"{found}.")
    ctx.exit(Status.FINE if same and report.ok else Status.ERROR)


def _show_event(event: Event) -> None:
    if line := status_line(event):
        show(*line)
