"""`fsm-agent diagram`: draw the machine or an agent's phases, or write the review page."""

from pathlib import Path

import click

from fsm_agent.cli import common
from fsm_agent.config import Config
from fsm_agent.core.machine import load_machine
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.diagrams import sketch
from fsm_agent.diagrams.dot import dot_to_svg, sketch_to_dot, to_dot
from fsm_agent.diagrams.mermaid import sketch_to_mermaid, to_mermaid
from fsm_agent.diagrams.picture import picture_of
from fsm_agent.diagrams.values import Values
from fsm_agent.errors import InputError

_ENDINGS = {".dot": "dot", ".gv": "dot", ".svg": "svg", ".html": "html", ".htm": "html"}
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")


@click.command()
@click.option(
    "--format",
    "form",
    type=click.Choice(["mermaid", "dot", "svg", "html"], case_sensitive=False),
    help="Default: told by the ending of -o, else mermaid.",
)
@click.option("--overview", is_flag=True, help="Only the states, with a few words on each edge.")
@click.option("--phases", is_flag=True, help="Only the phases of the configuration.")
@common.spec_option
@common.config_option
@common.guard_file_option("--against", "Mark what has changed since this configuration.")
@click.option(
    "--diff", type=common.FILE, metavar="OTHER", help="Mark what has changed since this spec."
)
@click.option("-o", "--output", type=common.FILE, metavar="FILE", help="Default: standard output.")
def diagram(
    form: str | None,
    overview: bool,
    phases: bool,
    spec: Path | None,
    config: Path | None,
    against: Path | None,
    diff: Path | None,
    output: Path | None,
) -> None:
    """Draw the machine, with its guards and the configured limits.

    The format html is a page for review: your agent, the result of verifying it, and the machine.
    """
    output = None if output == Path("-") else output
    form = form or _format_of(output)
    if (overview or phases) and (overview == phases or diff or form == "html"):
        raise click.UsageError(
            "--overview and --phases go with neither each other, --diff nor html."
        )
    if against and not (phases or form == "html"):
        raise click.UsageError(
            "--against needs --phases or the format html. For specs, use --diff."
        )
    configured, old = common.load_config(config), common.load_config(against) if against else None
    settings, spec = configured.settings, spec or configured.spec
    machine = load_machine(spec)
    before = load_machine(diff).spec if diff else None
    inputs = filter(None, (spec, diff, configured.path, old.path if old else None))
    if output and output.exists() and any(map(output.samefile, inputs)):
        raise InputError(f"{output}: is an input of this command, and would be overwritten.")
    if form == "html":
        from fsm_agent.cli.review import review_page  # slow to import

        text = review_page(configured, spec, before, old)
    elif overview or phases:
        small = _phases(configured, old) if phases else sketch.overview(machine.spec)
        text = sketch_to_mermaid(small) if form == "mermaid" else sketch_to_dot(small)
    else:
        picture = picture_of(machine.spec, Values.of(settings.to_dict(), settings.policies), before)
        text = to_mermaid(picture) if form == "mermaid" else to_dot(picture)
    text = dot_to_svg(text) if form == "svg" else text
    if output:
        common.write_file(output, text)
        common.say(f"Wrote {output}")
    else:  # bytes, since every format is UTF-8 whatever the terminal's encoding
        click.echo(text.encode(), nl=False)


def _phases(config: Config, old: Config | None) -> sketch.Sketch:
    before = (old.settings.phased or Rulebook()) if old else None
    found = sketch.phases(config.settings.phased or Rulebook(), before)
    if not found.shapes:
        raise InputError(f"{config.path or 'The default configuration'}: has no phases to draw.")
    return found


def _format_of(output: Path | None) -> str:
    ending = output.suffix.lower() if output else ""
    if ending in _IMAGES:
        raise InputError(f"{output}: there is no format {ending[1:]}. For an image, write .svg.")
    return _ENDINGS.get(ending, "mermaid")
