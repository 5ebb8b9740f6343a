"""`fsm-agent diagram`: draw the machine."""

from pathlib import Path

import click

from fsm_agent.checking.subjects import Subject
from fsm_agent.cli import common
from fsm_agent.config import Config
from fsm_agent.core.machine import VOCABULARY, load_machine
from fsm_agent.diagrams.dot import to_dot, to_svg
from fsm_agent.diagrams.mermaid import to_mermaid
from fsm_agent.diagrams.picture import picture_of
from fsm_agent.diagrams.review import Failure, Verdict, to_html
from fsm_agent.diagrams.values import Values
from fsm_agent.errors import InputError
from fsm_agent.support.text import counted

_WRITERS = {"mermaid": to_mermaid, "dot": to_dot, "svg": to_svg}
_ENDINGS = {".dot": "dot", ".gv": "dot", ".svg": "svg", ".html": "html", ".htm": "html"}
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")


@click.command()
@click.option(
    "--format",
    "form",
    type=click.Choice([*_WRITERS, "html"], case_sensitive=False),
    help="Default: told by the ending of -o, else mermaid.",
)
@common.spec_option
@common.config_option
@click.option(
    "--diff", type=common.FILE, metavar="OTHER", help="Mark what has changed since this spec."
)
@click.option("-o", "--output", type=common.FILE, metavar="FILE", help="Default: standard output.")
def diagram(
    form: str | None, spec: Path | None, config: Path | None, diff: Path | None, output: Path | None
) -> None:
    """Draw the machine, with its guards and the configured limits.

    The format html is a page for review, with the whole table and the result of verifying it.
    """
    output = None if output == Path("-") else output
    form = form or _format_of(output)
    configured = common.load_config(config)
    settings, spec = configured.settings, spec or configured.spec
    machine = load_machine(spec)
    before = load_machine(diff).spec if diff else None
    inputs = filter(None, (spec, diff, configured.path))
    if output and output.exists() and any(map(output.samefile, inputs)):
        raise InputError(f"{output}: is an input of this command, and would be overwritten.")
    values = Values.of(settings.to_dict(), settings.policies)
    if form == "html":
        text = to_html(machine.spec, values, VOCABULARY, _verdict(configured, spec), before)
    else:
        text = _WRITERS[form](picture_of(machine.spec, values, before))
    if output:
        common.write_file(output, text)
        common.say(f"Wrote {output}")
    else:  # bytes, since every format is UTF-8 whatever the terminal's encoding
        click.echo(text.encode(), nl=False)


def _format_of(output: Path | None) -> str:
    ending = output.suffix.lower() if output else ""
    if ending in _IMAGES:
        raise InputError(f"{output}: there is no format {ending[1:]}. For an image, write .svg.")
    return _ENDINGS.get(ending, "mermaid")


def _verdict(config: Config, spec: Path | None) -> Verdict:
    from fsm_agent.cli.verify import checked  # slow to import, and only html needs it

    report = checked(Subject.of_config(config, spec, mcp_approval=True), None)
    if report.violations:
        found = counted(len(report.violations), "violation")
        common.warn(f"verification found {found}. The page has the traces.")
    return Verdict(
        states=report.states,
        properties=report.properties,
        bounds=report.bounds,
        notes=report.notes,
        failures=[Failure(each.property, each.message, each.trace) for each in report.violations],
    )
