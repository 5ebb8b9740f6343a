"""`fsm-agent resume`."""

import os
import stat
import sys
from pathlib import Path

import click

from fsm_agent.cli import common, launch
from fsm_agent.cli.common import Status
from fsm_agent.cli.dialogue import Dialogue
from fsm_agent.cli.display import Display
from fsm_agent.config import Config
from fsm_agent.errors import InputError, JournalError
from fsm_agent.runtime.journal.file import Journal
from fsm_agent.runtime.launch import WITHHELD, Launch
from fsm_agent.runtime.models import same_provider
from fsm_agent.runtime.record import CHANGED
from fsm_agent.runtime.state import RunState
from fsm_agent.support.blocking import block_on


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
    """Continue a paused or crashed run, in its own folder, under its guards and any stricter ones.

    A journal names the configuration to load and the server to call, so resume only your own.
    """
    file, state = Journal.reopen(journal)
    file.close()
    if not state.ended:
        _check_private(file.path)
    origin = Launch() if state.ended else state.opening.launch
    if pause is not None and not state.ended and state.pauses != pause:
        raise JournalError(
            f"{journal}: the run has moved on from pause {pause}. "
            "Resume it with no decision to see what it asks now."
        )
    _check_denials(state, deny)
    if reason and not deny:
        common.warn("--reason has no effect without --deny.")
    _check_replacements(origin, journal, has_config=config is not None, has_model=model is not None)
    path = config or origin.config
    configured = Config() if path is None or state.ended else common.load_config(Path(path))
    if base_url is None and (model is None or same_provider(model, state.opening.model)):
        base_url = origin.base_url
    if base_url == WITHHELD:
        raise JournalError(
            f"{journal}: its server's address held a secret, and was not kept. Pass --base-url."
        )
    if origin.folder:
        _change_folder(origin.folder, journal)
    dialogue = Dialogue(configured.with_builtin_tools() if origin.builtin else configured)
    agent = launch.build_agent(
        configured,
        builtin=origin.builtin,
        model=model or state.opening.model,
        base_url=base_url,
        approve=dialogue.approver(yes),
    )

    async def resume_run() -> Status:
        display = Display(as_json=as_json)
        denials = dict.fromkeys(deny, reason)
        live = agent.start_resume(file.path, approve=approve, deny=denials, on_event=display.show)
        return (await dialogue.follow(live, display))[1]

    sys.exit(block_on(resume_run))


def _check_denials(state: RunState, deny: tuple[str, ...]) -> None:
    """Refuse to deny a call that has run, or that will run without approval."""
    pending = [call.id for call in state.pending().values()]
    failed = [message.tool_call_id for message in state.record.messages if message.is_error]
    for call_id in {each.removesuffix(CHANGED) for each in deny if each not in pending} - {*failed}:
        raise InputError(
            f"The call {call_id!r} cannot be denied, as it does not await approval. "
            f"Awaiting approval: {', '.join(pending) or 'none'}."
        )


def _check_replacements(
    origin: Launch, journal: Path, *, has_config: bool, has_model: bool
) -> None:
    """Refuse to resume without a replacement for each part that a program supplied."""
    for part in origin.in_code:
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


def _change_folder(folder: str, journal: Path) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise JournalError(f"{journal}: its run worked in {folder}: {error.strerror}.") from None
