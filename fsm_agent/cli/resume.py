"""`fsm-agent resume`."""

import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from fsm_agent.cli import common, launch
from fsm_agent.cli.common import Status
from fsm_agent.cli.display import Display
from fsm_agent.cli.keyboard import Keyboard
from fsm_agent.config import Config
from fsm_agent.errors import JournalError
from fsm_agent.runtime.blocking import block_on
from fsm_agent.runtime.journal import Journal
from fsm_agent.runtime.models import WITHHELD, same_provider


@click.command()
@click.argument("journal", type=common.FILE)
@click.option("--approve", multiple=True, metavar="ID", help="Run this call. Repeat for more.")
@click.option("--deny", multiple=True, metavar="ID", help="Refuse this call. Repeat for more.")
@click.option("--reason", default="", metavar="TEXT", help="What the model is told about a denial.")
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
    made = {} if state.ended else _launch_of(file.path, state.opening.launch)
    config = config or made.get("config")
    configured = Config() if config is None or state.ended else common.load_config(Path(config))
    if base_url is None and (model is None or same_provider(model, state.opening.model)):
        base_url = made.get("base_url")
    if base_url == WITHHELD:
        raise JournalError(
            f"{journal}: its server's address held a secret, and was not kept. Pass --base-url."
        )
    if folder := made.get("folder"):
        _enter(folder, journal)
    agent = launch.build_agent(
        configured,
        builtin=bool(made.get("builtin")),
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


def _launch_of(path: Path, made: Mapping[str, Any]) -> Mapping[str, Any]:
    status = path.stat()
    if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH):
        raise JournalError(
            f"{path}: someone else could have written this journal, and it names code to load "
            "and a server to call. If you trust it, resume a private copy."
        )
    return made


def _enter(folder: str, journal: Path) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise JournalError(f"{journal}: its run worked in {folder}: {error.strerror}.") from None
