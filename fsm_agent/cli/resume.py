"""`fsm-agent resume`."""

import os
import stat
import sys
from pathlib import Path

import click

from fsm_agent.cli import common, launch
from fsm_agent.cli.common import Status
from fsm_agent.cli.display import Display
from fsm_agent.cli.keyboard import Keyboard
from fsm_agent.config import Config
from fsm_agent.errors import JournalError
from fsm_agent.runtime.blocking import block_on
from fsm_agent.runtime.journal import Journal
from fsm_agent.runtime.launch import WITHHELD, Launch
from fsm_agent.runtime.models import same_provider


@click.command()
@click.argument("journal", type=common.FILE)
@click.option("--approve", multiple=True, metavar="ID", help="Run this call. Repeat for more.")
@click.option("--deny", multiple=True, metavar="ID", help="Refuse this call. Repeat for more.")
@click.option("--reason", default="", metavar="TEXT", help="What the model is told about a denial.")
@click.option("--pause", type=int, metavar="N", help="Go on only if the run is at its Nth pause.")
@launch.yes_option
@launch.model_option
@launch.base_url_option
@common.config_option
@common.json_option
def resume(
    journal: Path,
    approve: tuple[str, ...],
    deny: tuple[str, ...],
    reason: str,
    pause: int | None,
    yes: bool,
    model: str | None,
    base_url: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Continue a paused or crashed run, in its own folder and under its own limits.

    A journal names the configuration to load and the server to call, so resume only your own.
    """
    file, state = Journal.reopen(journal)
    file.close()
    if not state.ended:
        _check_private(file.path)
    made = Launch() if state.ended else state.opening.launch
    if pause is not None and not state.ended and state.record.path.count("Paused") != pause:
        raise JournalError(
            f"{journal}: the run has moved on from pause {pause}. "
            "Resume it with no decision to see what it asks now."
        )
    _check_can_be_made(made, journal, has_config=config is not None, has_model=model is not None)
    path = config or made.config
    configured = Config() if path is None or state.ended else common.load_config(Path(path))
    if base_url is None and (model is None or same_provider(model, state.opening.model)):
        base_url = made.base_url
    if base_url == WITHHELD:
        raise JournalError(
            f"{journal}: its server's address held a secret, and was not kept. Pass --base-url."
        )
    if made.folder:
        _enter(made.folder, journal)
    agent = launch.build_agent(
        configured,
        builtin=made.builtin,
        model=model or state.opening.model,
        base_url=base_url,
        approve=launch.approver(yes, Keyboard()),
    )

    async def go_on() -> Status:
        display = Display(as_json=as_json)
        denials = dict.fromkeys(deny, reason)
        live = agent.start_resume(file.path, approve=approve, deny=denials, on_event=display.show)
        with launch.cancelling(live.cancel):
            return display.finish(await live.result())

    sys.exit(block_on(go_on))


def _check_can_be_made(made: Launch, journal: Path, *, has_config: bool, has_model: bool) -> None:
    """Going on without a hook or a tool that the run had would be another agent's run."""
    for part in made.in_code:
        if not (has_model or has_config if part == "model" else has_config):
            flag = "--model" if part == "model" else "--config"
            raise JournalError(
                f"{journal}: this run got its {part} from a program. "
                f"Resume it from that program, or pass {flag}."
            )


def _check_private(path: Path) -> None:
    status = path.stat()
    if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH):
        raise JournalError(
            f"{path}: someone else could have written this journal, and it names code to load "
            "and a server to call. If you trust it, resume a private copy."
        )


def _enter(folder: str, journal: Path) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise JournalError(f"{journal}: its run worked in {folder}: {error.strerror}.") from None
