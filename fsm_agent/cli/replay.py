"""`fsm-agent replay`: take journals and other agents' transcripts through the machine."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import click

from fsm_agent.cli import common
from fsm_agent.cli.common import Status, out, say
from fsm_agent.cli.picking import Picker, command_around
from fsm_agent.cli.summary import Summary
from fsm_agent.cli.timeline import timeline
from fsm_agent.errors import InputError
from fsm_agent.support.text import counted, preview, printable
from fsm_agent.transcripts.replay import Replay
from fsm_agent.transcripts.replay.api import name_warnings, play
from fsm_agent.transcripts.replay.overrides import Overrides
from fsm_agent.transcripts.replay.page import Page
from fsm_agent.transcripts.replay.timeline import DetailedReplay


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@common.guard_file_option("--config", "Settings, rules and policies to try.")
@common.spec_option
@common.budget_options
@common.json_option
@click.option(
    "--html", type=common.FILE, metavar="FILE", help="Write a page to explore the runs in."
)
@click.option("--run", metavar="ID", help="Replay only the recording with this id.")
@click.pass_context
def replay(
    ctx: click.Context,
    /,
    files: tuple[str, ...],
    config: Path | None,
    spec: Path | None,
    as_json: bool,
    html: Path | None,
    run: str | None,
    **limits: float | None,
) -> None:
    """Replay journals and other agents' transcripts. No model or tool runs.

    FILE may be gzipped, a folder, a store, or - for standard input. A journal is compared with the
    machine, and the first step that differs is named. With --config, --spec or a limit, replay
    tells what would have happened instead.
    """
    configured = None if config is None else common.load_config(config)
    overrides = Overrides.of(configured, spec, **limits)
    if html is not None:
        _check_html_path(html)
    audited, picker = configured.settings if configured else None, Picker(run)
    report, page = _Report(as_json, Summary(audited)), Page(audited)
    for outcome in _outcomes(files, overrides, picker):
        report.add(outcome)
        if html is not None and isinstance(outcome, DetailedReplay):
            page.offer(outcome, picker.arguments(outcome.replay))
    report.finish()
    if run is not None and not report.replayed:
        raise InputError(f"--run: no recording has the id {preview(run, 200)!r}.")
    if report.replayed:
        # One run of many is not expected to call every tool.
        unused = name_warnings(overrides, report.tools) if run is None else []
        for complaint in unused:
            common.warn(complaint)
        if html is not None:
            command = command_around(html, {"--config": config, "--spec": spec}, limits)
            notices = [f"Not read: {each}" for each in report.unreadable]
            notices += [f"Warning: {each}" for each in unused]
            common.write_file(html, page.html(command, notices))
            say(f"Wrote {html}, with {page.scope}.")
    ctx.exit(report.status)


class _Report:
    """Prints a timeline for one recording, or the findings and a summary for several."""

    def __init__(self, as_json: bool, summary: Summary) -> None:
        self.status, self.replayed, self.tools = Status.FINE, 0, set[str]()
        self.unreadable: list[str] = []
        self._as_json, self._summary = as_json, summary
        self._only: DetailedReplay | None = None

    def add(self, outcome: DetailedReplay | InputError) -> None:
        if isinstance(outcome, InputError):
            say(f"Error: {outcome}", "red")
            self.status = Status.BAD_INPUT
            self.unreadable.append(str(outcome))
            return
        found = outcome.replay
        self.replayed += 1
        self.tools.update(found.tool_calls)
        if found.divergence:
            say(f"Diverged: {found.file}, {found.divergence}", "red")
            self.status = max(self.status, Status.ERROR)
        for warning in found.warnings:
            common.warn(warning)
            self.status = Status.BAD_INPUT
        if self._as_json:
            return common.print_json(found.to_dict())
        self._summary.add(found)
        if self._only:
            _list_findings(self._only.replay)
        self._only = outcome if self.replayed == 1 else None
        if not self._only:
            _list_findings(found)

    def finish(self) -> None:
        if self._only:
            for line in timeline(self._only, out.width):
                out.print(line)
        elif self.replayed and not self._as_json:
            for part in self._summary.parts():
                out.print(part, soft_wrap=False)
        if self.unreadable and self.replayed:
            say(f"{counted(len(self.unreadable), 'record')} could not be read: see above.", "red")


def _list_findings(found: Replay) -> None:
    """Print each finding through `sys.stdout` so that the progress bar stays below them."""
    lines = [f"Turn {each.turn:,}: {each}." for each in found.violations]
    if found.what_if and found.what_if.turn is not None:
        lines.insert(0, found.what_if.message)
    for line in lines:
        name = found.id if found.id.startswith(found.file) else f"{found.file}, {found.id}"
        print(printable(f"{preview(name, 400)}: {preview(line, 1_000)}"))


def _outcomes(
    files: Sequence[str], overrides: Overrides, picker: Picker
) -> Iterator[DetailedReplay | InputError]:
    with common.progress_bar() as bar:
        task = bar.add_task("Replaying", total=len(files))

        def advance(files_done: int, read: int, total: int | None) -> None:
            bar.update(task, completed=files_done + (read / total if total else 0))

        for done, file in enumerate(files):
            picker.enter(file)
            for outcome in play(file, overrides, partial(advance, done), picker.skips):
                if isinstance(outcome, InputError) or picker.takes(outcome.replay):
                    yield outcome


def _check_html_path(path: Path) -> None:
    """Refuse to overwrite a recording, as `--html run.jsonl` would if it were meant as a switch."""
    if path == Path("-") or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path}: --html needs the name of a file in a folder that exists.")
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as file:
            if file.read(14).lower() not in (b"", b"<!doctype html"):
                raise InputError(f"{path}: exists and is no page, so --html will not replace it.")
