"""Runs a child process without secret variables, bounds its output, and ends all it started."""

import asyncio
import codecs
import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import IO

from attrs import frozen

from fsm_agent.support.files import StrPath
from fsm_agent.support.text import cut_mark
from fsm_agent.support.threads import in_thread

KEPT_CHARACTERS = 12_000  # of the output's head, and of its tail

_SECRET_NAME = re.compile(
    r"API_?KEY|ACCESS_KEY|SECRET|PASSW(OR)?D|CREDENTIAL|BEARER|(^|_)(KEY|TOKEN)S?(_\d+)?$",
    re.IGNORECASE,
)


@frozen
class Exit:
    """How a process ended. `left_behind` says that it had started others, which were ended too."""

    code: int
    output: str
    left_behind: bool


async def run_process(argv: Sequence[str], cwd: StrPath, stdin: IO[bytes] | None = None) -> Exit:
    """Run a program to its end. A cancellation carries the output so far as a note."""
    process = subprocess.Popen(
        argv,
        cwd=cwd,
        env={name: value for name, value in os.environ.items() if not _SECRET_NAME.search(name)},
        stdin=stdin or subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,
    )
    output = _Output()
    reader = threading.Thread(target=output.read, args=(process.stdout,), daemon=True)
    try:
        try:
            reader.start()
            code = await in_thread(process.wait)
            await in_thread(reader.join, 0.1)  # a background job may hold the pipe for ever
        finally:
            left_behind = end_session(process.pid)
        if reader.is_alive():
            await in_thread(reader.join, 1.0)
    except asyncio.CancelledError as cancellation:
        await in_thread(process.wait)
        if text := output.text():
            cancellation.add_note(f"Its output so far:\n{text}")
        raise
    finally:
        output.wanted = False
    return Exit(code, output.text(), left_behind)


def end_session(leader: int) -> bool:
    """Kill a process that was started in a new session, and all in it. True if there was any."""
    if sys.platform == "win32":
        command = ["taskkill", "/F", "/T", "/PID", str(leader)]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    found = _end_group(leader)
    # `timeout` and job control make groups of their own, which only /proc can list.
    with contextlib.suppress(OSError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == leader:
                    found |= _end_group(os.getpgid(pid))
    return found


def _end_group(group: int) -> bool:
    try:
        os.killpg(group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class _Output:
    """Collects the head and the tail of what a process writes."""

    def __init__(self) -> None:
        self.wanted = True
        self._kept = ("", "", 0)  # one value, since another thread reads it

    def read(self, pipe: IO[bytes]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with pipe:
            while self.wanted and (data := pipe.read(1 << 16)):
                self._add(decoder.decode(data))
        self._add(decoder.decode(b"", final=True))

    def text(self) -> str:
        head, tail, total = self._kept
        missing = total - len(head) - len(tail)
        return head + (cut_mark(missing) if missing else "") + tail

    def _add(self, text: str) -> None:
        head, tail, total = self._kept
        room = KEPT_CHARACTERS - len(head)
        self._kept = head + text[:room], (tail + text[room:])[-KEPT_CHARACTERS:], total + len(text)
