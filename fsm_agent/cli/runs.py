"""`fsm-agent runs`: list the recent runs and the paused ones, or a store's conversations."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import click
import msgspec
from attrs import frozen

from fsm_agent.cli import common, journals
from fsm_agent.cli.common import say, show
from fsm_agent.cli.display import resume_command
from fsm_agent.core.control import StopReason
from fsm_agent.errors import JournalError
from fsm_agent.result import ParsedCall
from fsm_agent.stores.store import Store, open_to_read
from fsm_agent.support.blocking import block_on
from fsm_agent.support.text import counted, preview


@frozen
class Listed:
    id: str  # a journal's path, or a conversation's id
    status: str
    updated: datetime
    about: str
    pending: list[ParsedCall]


@click.command()
@click.argument("store", required=False)
@click.option("--paused", is_flag=True, help="Only those that await approval.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=20,
    metavar="N",
    help="How many. Default: 20. 0: all.",
)
@common.json_option
def runs(store: str | None, paused: bool, limit: int, as_json: bool) -> None:
    """List the recent runs of the command line, and all that are paused.

    With STORE, a SQLite file or a postgresql:// address, list its conversations.
    """
    if store is None:
        found = list(_of_journals(limit))
    else:
        with open_to_read(store) as opened:
            found = block_on(partial(_of_store, opened, limit))
    found = [each for each in found if each.status == StopReason.PAUSED or not paused]
    for each in found:
        if as_json:
            common.print_json(msgspec.to_builtins(each))
            continue
        when, is_paused = f"{each.updated.astimezone():%Y-%m-%d %H:%M}", bool(each.pending)
        show(f"{when}  {each.status:<21}  {preview(each.about, 60)}", "yellow" * is_paused)
        for call in each.pending:
            arguments = preview(json.dumps(call.arguments, ensure_ascii=False), 200)
            show(f"  awaits approval: {preview(call.id)}: {preview(call.name)} {arguments}")
        if store is None:
            can_resume = each.status in (StopReason.PAUSED, "unfinished")
            show(f"  {resume_command(each.id) if can_resume else each.id}", "dim")
    if not found:
        say("No run is paused." if paused else "There are no runs yet.")


def _of_journals(limit: int) -> Iterator[Listed]:
    for place, (path, time) in enumerate(journals.newest_first()):
        is_recent = place < limit or not limit
        if not (is_recent or journals.may_be_open(path)):
            continue
        try:
            run = journals.read(path)
        except JournalError as error:
            common.warn(str(error))
            continue
        if is_recent or run.asking:
            status = run.control.stop_reason or (StopReason.PAUSED if run.asking else "unfinished")
            pending = [call for _, call in run.questions().values()]
            yield Listed(
                str(path), str(status), datetime.fromtimestamp(time, UTC), run.record.said, pending
            )


async def _of_store(store: Store, limit: int) -> list[Listed]:
    found = {x.id: x for x in (*await store.conversations(limit), *reversed(await store.pending()))}
    return [
        Listed(x.id, x.status, x.updated, f"{x.id} ({counted(x.runs, 'run')})", x.pending)
        for x in found.values()
    ]
