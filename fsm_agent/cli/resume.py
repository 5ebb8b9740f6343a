"""`fsm-agent resume`: continue a run from its journal."""

import os
import sys
from pathlib import Path

import click

from fsm_agent.cli import common, journals, launch
from fsm_agent.cli.common import Status
from fsm_agent.cli.dialogue import Dialogue
from fsm_agent.cli.display import Display
from fsm_agent.config import Config
from fsm_agent.errors import JournalError
from fsm_agent.runtime.journal.file import Journal
from fsm_agent.runtime.launch import Launch
from fsm_agent.stores.store import is_store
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
    if str(journal).startswith(("postgres:", "postgresql:")) or is_store(journal):
        raise JournalError(
            "That is a store, whose runs got their tools from a program. "
            "Resume one there, with agent.resume(store.conversation(id))."
        )
    file, state = Journal.reopen(journal)
    file.close()
    if not state.ended:
        journals.check_private(file.path)
    origin = Launch() if state.ended else state.opening.launch
    if pause is not None and not state.ended and state.pauses != pause:
        raise JournalError(
            f"{journal}: the run has moved on from pause {pause}. "
            "Resume it with no decision to see what it asks now."
        )
    if reason and not deny:
        common.warn("--reason has no effect without --deny.")
    for part in origin.in_code:
        if config is None and not (part == "model" and model is not None):
            raise JournalError(
                f"{journal}: this run got its {part} from a program. Resume it from that program, "
                f"or pass {'--model' if part == 'model' else '--config'}."
            )
    path = config or origin.config
    configured = Config() if path is None or state.ended else common.load_config(Path(path))
    base_url = base_url or launch.address_of(origin, state.opening.model, model, journal)
    try:
        os.chdir(origin.folder or ".")
    except OSError as error:
        cause = f"its run worked in {origin.folder}: {error.strerror}."
        raise JournalError(f"{journal}: {cause}") from None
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
