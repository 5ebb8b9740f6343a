"""Lines typed at a terminal: answers to a question, and otherwise input for a conversation."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Callable

import click

from fsm_agent.cli.common import say
from fsm_agent.cli.display import describe_call
from fsm_agent.result import ParsedCall


class Keyboard:
    """One thread reads, from the first question on. None stands for the end of input."""

    def __init__(self) -> None:
        self.on_line: Callable[[str], object] = lambda line: None  # for lines that answer nothing
        self._answer: asyncio.Future[str | None] | None = None
        self._reading = self._ended = False

    async def ask(self, prompt: str) -> str | None:
        if self._ended:
            return None
        loop = asyncio.get_running_loop()
        self._answer = loop.create_future()
        click.echo(prompt, nl=False, err=True)
        if not self._reading:
            self._reading = True
            threading.Thread(target=self._read, args=(loop,), daemon=True).start()
        try:
            return await self._answer
        finally:
            self._answer = None

    async def approve(self, call: ParsedCall) -> bool | str | None:
        _drop_type_ahead()
        say(f"Approve {describe_call(call.name, call.arguments)}?", "bold")
        answer = await self.ask("y to run it, n or a reason to deny it, later to pause [n]: ")
        if answer is None:
            click.echo(err=True)
            return None
        words: dict[str, bool | None] = {
            "y": True,
            "yes": True,
            "n": False,
            "no": False,
            "": False,
            "later": None,
        }
        return words.get(answer.strip().lower(), answer.strip())

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not through sys.stdin, whose lock a daemon thread must not hold at exit.
        pending = b""
        with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
            with contextlib.suppress(OSError):  # the terminal has gone
                while data := os.read(sys.stdin.fileno(), 65_536):
                    *lines, pending = (pending + data).split(b"\n")
                    for line in lines:
                        text = line.decode(sys.stdin.encoding or "utf-8", "replace").rstrip("\r")
                        loop.call_soon_threadsafe(self._take, text)
            loop.call_soon_threadsafe(self._take, None)

    def _take(self, line: str | None) -> None:
        self._ended = line is None
        if self._answer is not None and not self._answer.done():
            self._answer.set_result(line)
        elif line and line.strip():
            self.on_line(line)


def _drop_type_ahead() -> None:
    """What was typed before a question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        with contextlib.suppress(termios.error, OSError):
            termios.tcflush(sys.stdin.fileno(), termios.TCIFLUSH)
