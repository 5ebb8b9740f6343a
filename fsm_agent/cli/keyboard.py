"""Reading from the terminal: edited lines at a prompt, and lines typed while a run is going."""

import contextlib
import os
import re
import select
import sys
from collections.abc import Iterator

import click

from fsm_agent.cli.common import on_interrupt

QUIET_SECONDS = 0.3  # a pause in typing this long ends what was typed ahead

# Escape sequences (control strings, CSI, SS3, Alt with a key), then other control characters.
_KEY_CODES = re.compile(
    r"\x1b[]P_^X][^\x07\x1b]*(?:\x07|\x1b\\)|(?:\x1b+\[\[?|\x9b)[0-?]*[ -/]*[@-~]?|\x1b+O?.?"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
)


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


class Keyboard:
    """Reads lines from the terminal, with escape sequences and control characters removed."""

    def __init__(self) -> None:
        self.ended = False  # by Ctrl+D, or because the terminal has gone
        self._unfinished = b""

    def ask(self, prompt: str) -> str | None:
        """Block until a line is entered, with editing. None at the end of input.

        A signal to quit raises `KeyboardInterrupt`, so that readline restores the terminal.
        """
        if self.ended:
            return None
        try:
            with on_interrupt(_raise_interrupt), _line_editing():
                return _KEY_CODES.sub("", input(prompt)).strip()
        except EOFError:
            click.echo(err=True)
            self.ended = True
            return None
        except KeyboardInterrupt:
            click.echo(err=True)
            raise

    def entered_lines(self) -> list[str]:
        """The lines entered since the last call that are not blank, without waiting for more."""
        *lines, self._unfinished = re.split(b"[\r\n]", self._unfinished + self._read(0))
        texts = (_KEY_CODES.sub("", line.decode(sys.stdin.encoding, "replace")) for line in lines)
        return [text.strip() for text in texts if text.strip()]

    def discard_typing(self, quiet_seconds: float = 0) -> bool:
        """Drop all input, even half a line, until no key comes for that long. True if any came."""
        found, self._unfinished = bool(self._unfinished), b""
        if sys.platform == "win32":
            import msvcrt

            while msvcrt.kbhit():
                found = bool(msvcrt.getwch())
        else:
            import termios
            import tty

            with contextlib.suppress(termios.error), on_interrupt(_raise_interrupt):
                mode = termios.tcgetattr(sys.stdin)
                try:
                    tty.setcbreak(sys.stdin, termios.TCSANOW)
                    while self._read(quiet_seconds):
                        found = True
                finally:
                    termios.tcsetattr(sys.stdin, termios.TCSANOW, mode)
        return found

    def _read(self, seconds: float) -> bytes:
        """The input that is ready within `seconds`."""
        if sys.platform == "win32":
            import msvcrt

            return f"{input()}\n".encode(sys.stdin.encoding) if msvcrt.kbhit() else b""
        data = b""
        if not self.ended and select.select([sys.stdin], [], [], seconds)[0]:
            with contextlib.suppress(OSError):
                data = os.read(sys.stdin.fileno(), 65_536)
            self.ended = not data
        return data


def _raise_interrupt() -> None:
    raise KeyboardInterrupt


@contextlib.contextmanager
def _line_editing() -> Iterator[None]:
    """Make `input` use readline, and draw on standard error even if output is redirected."""
    sys.stdout.flush()
    stdout = os.dup(1)
    try:
        os.dup2(2, 1)
        with contextlib.suppress(ImportError):  # Windows has none: its console edits lines itself
            import readline

            if "GNU" in (readline.__doc__ or ""):  # else F5 and the like would insert text
                readline.parse_and_bind(r'"\e[": skip-csi-sequence')
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
