"""Reads one page of a text file of any size, in bounded memory."""

import io
import os
from typing import BinaryIO, TextIO

from fsm_agent.support.signal import CancelSignal
from fsm_agent.tools.builtin.matcher import WINDOWS_1252
from fsm_agent.tools.results import ToolError

PAGE_CHARACTERS = 22_000
TAIL_BYTES = 2_000


def page(file: BinaryIO, codec: str, first: int, count: int, signal: CancelSignal) -> str:
    """Lines from number `first` on, at most `count` unless that is 0, and how to go on."""
    with io.TextIOWrapper(file, codec, WINDOWS_1252) as text:
        skipped = _skip(text, first - 1, signal)
        start = text.read(PAGE_CHARACTERS + TAIL_BYTES + 1)
        if not start and first > 1:
            raise ToolError(f"offset {first} is past the end: the file has {skipped:,} lines.")
        fits = len(start) <= PAGE_CHARACTERS + TAIL_BYTES
        lines = (start if fits else start[:PAGE_CHARACTERS]).split("\n")[:-1]
        shown = "".join(line + "\n" for line in lines[: count or None])
        if 0 < count <= len(lines) and shown != start:
            return f"{shown}[... more follows: continue with offset={first + count} ...]"
        if fits:
            return start or "(empty file)"
        if lines:
            gap = f"continue with offset={first + len(lines)}"
        else:
            shown = start[:PAGE_CHARACTERS] + "\n"
            gap = f"line {first} is too long to show whole; the next has offset={first + 1}"
        return f"{shown}[... left out: {gap}. The file ends with ...]\n{_tail(file, codec)}"


def _skip(text: TextIO, count: int, signal: CancelSignal) -> int:
    """Pass over up to `count` lines, and say how many there were."""
    skipped, open_line = 0, False
    while skipped < count and not signal.cancelled and (piece := text.readline(1 << 16)):
        open_line = not piece.endswith("\n")
        skipped += not open_line
    return skipped + open_line


def _tail(file: BinaryIO, codec: str) -> str:
    """The last lines of a file that is longer than `TAIL_BYTES`."""
    file.seek(0)
    mark = file.read(4)  # the byte order mark, if there is one
    start = file.seek(0, os.SEEK_END) - TAIL_BYTES - 4
    file.seek(start - start % 4)  # where a unit of UTF-16 or UTF-32 begins
    # The first characters are the file's start, and perhaps the rest of one that was cut.
    text = (mark + file.read(TAIL_BYTES + 8)).decode(codec, WINDOWS_1252)[8:]
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.partition("\n")[2] or text
