"""`fsm-agent run`: run an agent once, or hold a conversation with it."""

import itertools
import math
import sys
import threading
from collections.abc import Container, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from fsm_agent.cli import common, journals, launch
from fsm_agent.cli.common import Status, say
from fsm_agent.cli.dialogue import Dialogue, slash_command
from fsm_agent.cli.display import Display, resume_command
from fsm_agent.cli.keyboard import at_terminal
from fsm_agent.conversation.messages import Message
from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.errors import InputError
from fsm_agent.result import Result
from fsm_agent.runtime.loop import closing
from fsm_agent.support.blocking import block_on
from fsm_agent.support.files import decode
from fsm_agent.support.text import preview

MAX_PIPED_BYTES = 16 << 20
REMINDER_SECONDS = 3
CANCELLED = "That run had not ended. It is cancelled, and its waiting calls do not run."


@click.command()
@click.argument("prompt", nargs=-1)
@click.option(
    "--continue", "go_on", is_flag=True, help="Go on from the last run in this working directory."
)
@click.option("--system", metavar="TEXT", help="The system prompt.")
@launch.model_option
@launch.base_url_option
@common.config_option
@common.spec_option
@click.option(
    "--journal", type=common.FILE, metavar="FILE", help="Where to keep the run's journal."
)
@launch.yes_option
@common.budget_options
@common.json_option
def run(
    prompt: tuple[str, ...],
    go_on: bool,
    system: str | None,
    model: str | None,
    base_url: str | None,
    config: Path | None,
    spec: Path | None,
    journal: Path | None,
    yes: bool,
    as_json: bool,
    **limits: float | None,
) -> None:
    """Run an agent with the built-in tools.

    Piped input is added to PROMPT. With no prompt on a terminal this is a conversation, and what
    you type during a run steers it.
    """
    conversing = not prompt and at_terminal()
    task = "" if conversing else _prompt_text(prompt)
    last = None
    if go_on:
        path, file, last = journals.take_last()
        click.get_current_context().call_on_close(file.close)
        origin = last.opening.launch
        base_url = base_url or launch.address_of(origin, last.opening.model, model, path)
        model = model or last.opening.model
        config = config or (Path(origin.config) if origin.config else None)
    configured = common.load_config(config)
    flags: dict[str, Any] = {name: value for name, value in limits.items() if value is not None}
    dialogue, names = Dialogue(configured.with_builtin_tools()), _journal_names(journal)
    agent = launch.build_agent(
        configured,
        builtin=True,
        model=launch.chosen_model(model),
        base_url=base_url,
        spec=spec,
        system=system,
        limits=evolve(configured.settings.limits, **flags),
        approve=dialogue.approver(yes),
    )
    history: list[Message] = []
    handover = ExitStack()  # waits for the new run to start, so that a mistake costs no pause
    if last is not None:
        say(f"Continuing from: {preview(last.record.said, 80)}", "dim")
        _tell_of_wider_limits(last.settings.limits, agent._builder.settings.limits, flags)
        handover.callback(file.close)
        if not last.ended:
            ending = closing(last, str(path))
            last.commit(*ending)
            file.blank(last.opening, ())
            handover.callback(file.append, last.steps, *ending)
            handover.callback(say, CANCELLED)
        history = last.result().messages

    async def run_once(
        task: str | list[Message], history: list[Message]
    ) -> tuple[Result[Any], Status]:
        path = next(names)
        hint = f"Journal: {path}. After a crash: {resume_command(path)}"
        display = Display(as_json=as_json, first_line=hint)
        live = agent.start(task, history=history, journal=path, on_event=display.show)
        handover.close()
        return await dialogue.follow(live, display, steering=conversing)

    if not conversing:
        sys.exit(block_on(partial(run_once, task, history))[1])
    say("Type during a run to steer it. Ctrl+C cancels a run, Ctrl+D leaves, /help helps.", "dim")
    while messages := dialogue.next_prompt():
        result, status = block_on(partial(run_once, messages, history))
        if status == Status.PAUSED:
            sys.exit(status)
        history = result.messages
        if status != Status.CANCELLED:
            dialogue.unsent[:0] = result.undelivered


def _tell_of_wider_limits(before: Limits, now: Limits, given: Container[str]) -> None:
    for budget in BUDGETS:
        old, new = budget.limit(before), budget.limit(now)
        if budget.field not in given and 0 < old < (new or math.inf):
            say(f"That run had a lower {budget.flag}. It holds only if you give it again.")


def _journal_names(given: Path | None) -> Iterator[Path]:
    """A name for the journal of each run: a.jsonl, a.2.jsonl and so on, or default names."""
    yield journals.new_journal(given)
    for number in itertools.count(2):
        yield journals.new_journal(given and given.with_stem(f"{given.stem}.{number}"))


def _prompt_text(words: tuple[str, ...]) -> str:
    """The arguments and any piped input, as one prompt."""
    context = click.get_current_context()
    flags = [flag for option in context.command.params for flag in option.opts]
    for word in words:  # word processors and web pages turn -- into a dash
        flag = "--" + word.partition("=")[0].lstrip("-\u2013\u2014\u2212")
        if word.startswith(("\u2013", "\u2014", "\u2212")) and flag in flags:
            raise click.UsageError(f"Write {flag} with two plain hyphens.")
    text = "\n\n".join(part for part in (" ".join(words), _piped_input()) if part.strip())
    if not text:
        raise click.UsageError("Give a PROMPT, or pipe one in.")
    if len(text.split()) == 1 and slash_command(text.strip()):
        raise click.UsageError("Commands such as /help work in a conversation: give no PROMPT.")
    return text


def _piped_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    reminder = threading.Timer(
        REMINDER_SECONDS,
        say,
        ["Waiting for standard input to end. If there is none, add: < /dev/null"],
    )
    reminder.daemon = True
    reminder.start()
    try:
        data = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    finally:
        reminder.cancel()
    if len(data) > MAX_PIPED_BYTES:
        raise InputError(f"Standard input is larger than the limit of {MAX_PIPED_BYTES:,} bytes.")
    return decode(data, "Standard input")
