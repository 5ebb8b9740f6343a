"""`fsm-agent demo`."""

import tempfile
from pathlib import Path

import click

from fsm_agent.agent import Agent
from fsm_agent.checking import verify
from fsm_agent.cli.common import count, say
from fsm_agent.cli.display import Display
from fsm_agent.providers.scripted import ScriptedModel, call


def read_report(name: str) -> str:
    """Read a report."""
    return f"{name} is locked. Try again."


@click.command()
def demo() -> None:
    """Watch a scripted model get stuck, and the machine stop it. Needs no key or download."""
    say("This is a scripted model, not a real one. It repeats one call for ever.", "bold")
    agent = Agent(
        ScriptedModel([call("read_report", name="q3.txt")], repeat=True), tools=[read_report]
    )
    with tempfile.TemporaryDirectory() as folder:
        journal, display = Path(folder, "demo.jsonl"), Display()
        display.finish(agent.run_sync("Sum up q3.txt", journal=journal, on_event=display.show))
    say("\nVerifying the machine that just ran:", "bold")
    report = verify(agent)
    say(f"{count(report.states, 'state')} walked, {count(len(report.violations), 'violation')}.")
