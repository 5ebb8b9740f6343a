"""`fsm-agent verify`: check the agent of a configuration, and the machine that runs it."""

from pathlib import Path

import click
from click.core import ParameterSource

from fsm_agent.checking.reports import report_on
from fsm_agent.checking.subjects import Subject
from fsm_agent.cli import common
from fsm_agent.cli.common import Status, show
from fsm_agent.support.text import counted
from fsm_agent.verification import Bounds, Report

_DEFAULTS = Bounds()


@click.command(context_settings={"show_default": True})
@common.config_option
@common.guard_file_option("--against", "Fail if the agent may do more than that of this file.")
@common.spec_option
@click.option("--loop", is_flag=True, help="Check the loop even where it is the bundled one.")
@click.option("--prove", is_flag=True, help="Also prove the six promises, with z3.")
@click.option("--turns", default=_DEFAULTS.turns, metavar="N", help="Turns with every feature on.")
@click.option("--retries", default=_DEFAULTS.retries, metavar="N", help="Retries of a model call.")
@click.option("--calls", default=_DEFAULTS.calls, metavar="N", help="Tool calls in one reply.")
@click.option(
    "--disturbances",
    default=_DEFAULTS.disturbances,
    metavar="N",
    help="Queued messages, spent budgets, retries and the like, at the same time.",
)
@common.json_option
@click.pass_context
def verify(
    ctx: click.Context,
    /,
    config: Path | None,
    against: Path | None,
    spec: Path | None,
    loop: bool,
    prove: bool,
    as_json: bool,
    **bounds: int,
) -> None:
    """Check your rules and phases for every model, and the machine within the bounds.

    No model or tool is run. A violation comes with its shortest trace.
    """
    loop = loop or any(ctx.get_parameter_source(x) != ParameterSource.DEFAULT for x in bounds)
    given = Bounds(**bounds) if loop else None
    subject = Subject.of_config(common.load_config(config), spec, mcp_approval=True)
    old = Subject.of_config(common.load_config(against), mcp_approval=True) if against else None
    report = checked(subject, old, given, prove=prove)
    if as_json:
        common.print_json(report.to_dict())
    else:
        _show_report(report)
    ctx.exit(Status.FINE if report.ok else Status.ERROR)


def checked(
    subject: Subject, old: Subject | None, bounds: Bounds | None = None, *, prove: bool = False
) -> Report:
    """Verify an agent, with a progress bar if standard error is a terminal."""
    with common.progress_bar() as bar:
        task = bar.add_task("Proving" if prove else "Exploring", total=None)
        return report_on(
            subject,
            old,
            bounds=bounds,
            prove=prove,
            progress=lambda done, total, states: bar.update(
                task, completed=done, total=total, description=f"Explored {states:,} states"
            ),
        )


def _show_report(report: Report) -> None:
    for violation in report.violations:
        show(f"Violation of {violation.property}: {violation.message}\n", "bold red")
        if violation.steps or "\n>" in violation.trace:
            show(violation.trace)
    for question in report.undecided:
        show(f"Undecided, {question.property}: {question.message}\n", "bold red")
    show(f"Checked: {', '.join(report.properties)}.")
    show("Covered:")
    for bound in report.bounds:
        show(f"  {bound}")
    for note in report.notes:
        show(f"Note: {note}", "yellow")
    if report.proof:
        show(f"Proof, {report.proof}", "" if report.proof.proved else "bold red")
    found = f"{counted(len(report.violations), 'violation')} in {counted(report.states, 'state')}"
    unproved = "" if report.ok or report.violations else ", but not proved"
    if report.undecided:
        unproved = f", and {counted(len(report.undecided), 'question')} undecided"
    common.show_verdict(report.ok, f"{found}{unproved}.")
