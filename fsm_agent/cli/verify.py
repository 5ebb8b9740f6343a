"""`fsm-agent verify`: check the machine and the policies of a configuration."""

from pathlib import Path

import click
from attrs import evolve

from fsm_agent.checking import facts_of, required_by
from fsm_agent.cli import common
from fsm_agent.cli.common import Status, show
from fsm_agent.config import Config
from fsm_agent.core.machine import load_machine
from fsm_agent.core.policies import unknown_names
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import counted
from fsm_agent.tools import Tool, builtin_tools
from fsm_agent.verification import Bounds, Report, verify_machine

_DEFAULTS = Bounds()


@click.command(context_settings={"show_default": True})
@common.config_option
@common.spec_option
@click.option("--prove", is_flag=True, help="Also prove termination and the budget gate, with z3.")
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
    spec: Path | None,
    prove: bool,
    as_json: bool,
    **bounds: int,
) -> None:
    """Check the machine and your policies in every state within the bounds.

    No model or tool is run. A violation comes with its shortest trace.
    """
    report = report_on(common.load_config(config), spec, Bounds(**bounds), prove=prove)
    if as_json:
        common.print_json(report.to_dict())
    else:
        _show_report(report)
    ctx.exit(Status.FINE if report.ok else Status.ERROR)


def report_on(
    config: Config, spec: Path | None, bounds: Bounds = _DEFAULTS, *, prove: bool = False
) -> Report:
    """Verify a configuration, with a progress bar if standard error is a terminal."""
    machine = load_machine(spec or config.spec)
    tools, notes = _known_tools(config)
    with common.progress_bar() as bar:
        task = bar.add_task("Proving" if prove else "Exploring", total=None)
        report = verify_machine(
            machine,
            config.settings,
            facts_of(tools),
            bounds=bounds,
            prove=prove,
            progress=lambda done, total, states: bar.update(
                task, completed=done, total=total, description=f"Explored {states:,} states"
            ),
            required=required_by(tools),
        )
    return evolve(report, notes=(*report.notes, *notes))


def _known_tools(config: Config) -> tuple[list[Tool], list[str]]:
    """The tools that can be loaded, and notes on the rest. No server is started."""
    policies = config.settings.policies
    if not policies:  # then the tools make no difference, and nothing need be imported
        return [], []
    tools = list(builtin_tools()) if config.tools is None else []
    notes: list[str] = []
    for named in config.tools or ():
        alone = Config(path=config.path, tools=(named,))
        try:
            tools += [each for each in alone.agent_arguments({})["tools"] if isinstance(each, Tool)]
        except ConfigError as error:
            notes.append(f"A tool was not loaded: {error}")
    names = [each.name for each in tools]
    if config.tools and len(tools) == len(config.tools) and not config.mcp_servers:
        for complaint in unknown_names(policies, names):
            raise ConfigError(f"{config.path}: {complaint}")
    if unknown := sorted({name for each in policies for name in each.tools} - {*names}):
        notes.append(
            f"The policies name tools that are not known here: {', '.join(unknown)}. They were "
            "taken to be plain tools. A run that lacks one of them does not start."
        )
    return tools, notes


def _show_report(report: Report) -> None:
    for violation in report.violations:
        show(f"Violation of {violation.property}: {violation.message}\n", "bold red")
        if "\n>" in violation.trace:
            show(violation.trace)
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
    common.show_verdict(report.ok, f"{found}{unproved}.")
