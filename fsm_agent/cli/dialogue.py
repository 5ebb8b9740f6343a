"""The dialogue with the person at the terminal: messages, slash commands and approvals."""

import asyncio
import contextlib
import difflib
import os
import re
from collections.abc import Collection
from typing import Any

from fsm_agent.cli.calls import describe_call
from fsm_agent.cli.common import Status, err, on_interrupt, say
from fsm_agent.cli.display import Display
from fsm_agent.cli.keyboard import QUIET_SECONDS, Keyboard, at_terminal
from fsm_agent.config import Config
from fsm_agent.conversation.messages import Message
from fsm_agent.result import ParsedCall, Result
from fsm_agent.runtime.resources import Approver, Decision
from fsm_agent.runtime.run import Run
from fsm_agent.support.text import preview, suggestion

POLL_SECONDS = 0.05

_COMMANDS = ("/help", "/exit", "/quit")
_HELP = """\
/help         show this
/exit, /quit  leave, as Ctrl+D does
A line entered during a run steers it, and Ctrl+C cancels the run.
To start a message with a word like /this, put the word in quotes."""
_ANSWERS: dict[str, Decision] = {
    **dict.fromkeys(("y", "yes", "a", "always"), True),
    **dict.fromkeys(("", "n", "no"), False),
    **dict.fromkeys(("l", "later", "/exit", "/quit"), None),
}
_ANSWER_HELP = """\
y         run this call
always    run it, and every later call of this tool in this run
n         deny it
n REASON  deny it, and tell the model why
later     pause the run, to resume it another time"""


def slash_command(line: str) -> str | None:
    """The command, known or not, that a line starts with. A path such as /etc/hosts is none."""
    found = re.match(r"(/[\w?-]*)[.,!]?(?:\s|$)", line)
    if found is None:
        return None
    word = found[1].lower()
    is_path = word not in _COMMANDS and line != "/" and os.path.exists(found[1])
    return None if is_path else word


class Dialogue:
    """Takes the messages and decisions of the person who started the command."""

    def __init__(self, config: Config) -> None:
        self.tools: Collection[str] = [named.name for named in config.tools or ()]
        self.unsent: list[Message] = []  # typed when the run could no longer take it
        self._keyboard = Keyboard()
        self._always: set[str] = set()
        self._run: Run[Any] | None = None

    def approver(self, yes: bool) -> Approver | None:
        """The agent's `approve` callback. With no terminal there is none, and the run pauses."""

        async def approve_all(call: ParsedCall) -> bool:
            return True

        return approve_all if yes else self._approve if at_terminal() else None

    def next_prompt(self) -> list[Message]:
        """The messages that start the next run of a conversation. Empty if the person leaves."""
        while not self.unsent and (line := self._keyboard.ask("> ")) is not None:
            if line and not self._handle_command(line):
                self.unsent.append(Message("user", line))
        prompt, self.unsent = self.unsent, []
        return prompt

    async def follow(
        self, run: Run[Any], display: Display, *, steering: bool = False
    ) -> tuple[Result[Any], Status]:
        """Wait for a run that Ctrl+C can cancel, and print its result."""
        self._run, self._always = run, set()
        with on_interrupt(run.cancel), contextlib.ExitStack() as stack:
            stack.callback(asyncio.create_task(_keep_waking()).cancel)
            if steering:
                stack.callback(asyncio.create_task(self._steer(run)).cancel)
            result = await run.result()
        return result, display.finish(result, self.tools)

    async def _steer(self, run: Run[Any]) -> None:
        while True:
            for line in self._keyboard.entered_lines():
                if self._handle_command(line):
                    if self._keyboard.ended:
                        self.unsent = []
                        run.cancel()
                elif not run.steer(line):
                    self.unsent.append(Message("user", line))
            await asyncio.sleep(POLL_SECONDS)

    def _handle_command(self, line: str) -> bool:
        """Carry out or refuse a slash command. False if the line is a message."""
        match command := slash_command(line):
            case None:
                return False
            case "/exit" | "/quit":
                self._keyboard.ended = True
            case "/help" | "/?" | "/":
                say(_HELP)
            case _:
                hint = suggestion(command, _COMMANDS)
                say(f"There is no command {preview(command)}, so nothing was sent.{hint}", "yellow")
        return True

    async def _approve(self, call: ParsedCall) -> Decision:
        """Ask on the event loop's thread, the main one: only there can readline be interrupted."""
        assert self._run is not None
        if call.name in self._always:
            return True
        try:
            if not self._run.cancelled:
                return self._ask_about(call)
        except KeyboardInterrupt:
            self._run.cancel()
        return await asyncio.Future[Decision]()  # any answer would race the cancellation

    def _ask_about(self, call: ParsedCall) -> Decision:
        typed_ahead = self._keyboard.discard_typing(QUIET_SECONDS)
        lines = describe_call(call, self.tools)
        for line in lines:
            err.print(line)
        if self._keyboard.discard_typing() or typed_ahead:
            say("What you typed before this question was ignored.", "yellow")
        height = sum(line.cell_len // err.width + 1 for line in lines)
        scroll = f" It takes {height:,} lines: scroll up to see all." * (height > err.height - 3)
        say(f"Approve {call.name}?{scroll}", "bold")
        prompt = "y, always, n, n REASON or later [n]: "
        while (answer := self._keyboard.ask(prompt)) is not None:
            if (word := answer.lower()) in _ANSWERS:
                if word in ("a", "always"):
                    self._always.add(call.name)
                return _ANSWERS[word]
            if reason := _denial_reason(answer):
                return reason
            say(f"Nothing was decided. Answer with one of:\n{_ANSWER_HELP}", "yellow")
        return None


def _denial_reason(answer: str) -> str | None:
    """The reason in an answer. None for one word, a command, or what starts like an approval."""
    first, _, rest = answer.partition(" ")
    first = first.lower().rstrip(",.:!")
    if not rest or slash_command(answer):
        return None
    if first == "n":
        return rest.strip()
    unclear = difflib.get_close_matches(first, ("y", "yes", "ok", "always", "later"), 1, 0.65)
    return None if unclear else answer


async def _keep_waking() -> None:
    """A signal that the system gives to another thread is handled only when this one wakes."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
