"""`fsm-agent run`."""

import os
import sys
import threading
from pathlib import Path
from typing import Any

import click

from fsm_agent.agent import Agent
from fsm_agent.cli import common, launch
from fsm_agent.cli.common import Status, say
from fsm_agent.cli.display import Display, resume_command
from fsm_agent.cli.keyboard import Keyboard
from fsm_agent.conversation.messages import Message
from fsm_agent.errors import InputError
from fsm_agent.result import Result
from fsm_agent.runtime.blocking import block_on
from fsm_agent.runtime.models import MODEL_VARIABLE
from fsm_agent.support.files import decode

MAX_PIPED_BYTES = 16 << 20
PATIENCE_SECONDS = 3


@click.command()
@click.argument("prompt", nargs=-1)
@launch.model_option
@launch.base_url_option
@common.config_option
@common.spec_option
@click.option(
    "--journal", type=common.FILE, metavar="FILE", help="Where to keep the run's journal."
)
@launch.yes_option
@common.iterations_option
@common.tokens_option
@common.duration_option
@common.json_option
def run(
    prompt: tuple[str, ...],
    model: str | None,
    base_url: str | None,
    config: Path | None,
    spec: Path | None,
    journal: Path | None,
    yes: bool,
    max_iterations: int | None,
    max_token_budget: int | None,
    max_duration: float | None,
    as_json: bool,
) -> None:
    """Run an agent with the built-in tools.

    Piped input is added to PROMPT. With no prompt on a terminal this is a conversation, and what
    you type during a run steers it.
    """
    configured, keyboard = common.load_config(config), Keyboard()
    limits = common.with_limits(
        configured.settings.limits, max_iterations, max_token_budget, max_duration
    )
    agent = launch.build_agent(
        configured,
        model=model or os.environ.get(MODEL_VARIABLE, "").strip() or None,
        base_url=base_url,
        spec=spec,
        limits=limits,
        approve=launch.approver(yes, keyboard),
    )
    turns = _Turns(agent, keyboard, journal, as_json)
    if not prompt and launch.at_terminal():
        sys.exit(block_on(turns.converse))
    text = "\n\n".join(part for part in (" ".join(prompt), _piped_input()) if part.strip())
    if not text:
        raise click.UsageError("Give a PROMPT, or pipe one in.")
    sys.exit(block_on(lambda: turns.take(text, []))[1])


class _Turns:
    def __init__(
        self, agent: Agent[Any], keyboard: Keyboard, journal: Path | None, as_json: bool
    ) -> None:
        self._agent, self._keyboard = agent, keyboard
        self._journal, self._as_json = journal, as_json
        self._taken = 0
        self._late: list[Message] = []  # typed when the run could no longer take it
        self._steering = False

    async def take(
        self, prompt: str | list[Message], history: list[Message]
    ) -> tuple[Result[Any], Status]:
        journal = self._next_journal()
        hint = f"Journal: {journal}. After a crash: {resume_command(journal)}"
        display = Display(as_json=self._as_json, first_line=hint)
        live = self._agent.start(prompt, history=history, journal=journal, on_event=display.show)
        if self._steering:
            self._keyboard.on_line = lambda line: None if live.steer(line) else self._keep(line)
        with launch.cancelling(live.cancel):
            result = await live.result()
        return result, display.finish(result)

    async def converse(self) -> Status:
        say("Type during a run to steer it. Ctrl+C cancels a run, and Ctrl+D leaves.", "dim")
        self._steering, self._keyboard.on_line = True, self._keep
        history: list[Message] = []
        while True:
            if not self._late:
                if (line := await self._keyboard.ask("> ")) is None:
                    click.echo(err=True)
                    return Status.FINE
                if not line.strip():
                    continue
                self._late.insert(0, Message("user", line))
            prompt, self._late = self._late, []
            result, status = await self.take(prompt, history)
            if status == Status.PAUSED:
                return status
            history = result.messages
            if status != Status.CANCELLED:
                self._late[:0] = result.undelivered

    def _keep(self, line: str) -> None:
        self._late.append(Message("user", line))

    def _next_journal(self) -> Path:
        self._taken += 1
        if (given := self._journal) is None:
            return launch.new_journal()
        return given if self._taken == 1 else given.with_stem(f"{given.stem}.{self._taken}")


def _piped_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    reminder = threading.Timer(
        PATIENCE_SECONDS,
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
