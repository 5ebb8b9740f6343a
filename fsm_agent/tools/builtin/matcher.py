"""The program behind grep. It imports only the standard library, so that it starts at once.

A regular expression can run for years without releasing the interpreter, and only a process can be
stopped then. Standard input holds JSON: the pattern, and then a line for each file.

It cannot import the package, so the codec error handler of the file tools is registered here.
"""

import codecs
import json
import re
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator

MAX_MATCHES = 200
MAX_CHARACTERS = 22_000
SHOWN_CHARACTERS = 300  # of a line
PIECE_CHARACTERS = 1 << 22  # a longer line is searched in pieces
LIFETIME_SECONDS = 600  # should the parent be killed
WINDOWS_1252 = "fsm_agent.windows-1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Read the bytes that are not valid UTF-8 as Windows-1252, a character for each."""
    assert isinstance(error, UnicodeDecodeError)
    stray = error.object[error.start : error.end]
    return stray.decode("cp1252", "replace") if error.encoding == "utf-8" else "\ufffd", error.end


codecs.register_error(WINDOWS_1252, _as_windows_1252)


def _matches(pattern: re.Pattern[str], name: str, codec: str) -> Iterator[str]:
    with open(name, encoding=codec, errors=WINDOWS_1252) as text:
        number, reported = 1, 0
        while piece := text.readline(PIECE_CHARACTERS):
            line = piece.removesuffix("\n")
            if reported < number and (found := pattern.search(line)):
                reported = number
                yield f"{name}:{number}:{_excerpt(line, found.start())}"
            number += line != piece


def _excerpt(line: str, place: int) -> str:
    if len(line) <= SHOWN_CHARACTERS:
        return line
    start = max(place - SHOWN_CHARACTERS // 3, 0)
    end = start + SHOWN_CHARACTERS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _search(pattern: re.Pattern[str], files: Iterable[bytes]) -> Iterator[str]:
    count = size = 0
    for file in files:
        try:
            for match in _matches(pattern, *json.loads(file)):
                count, size = count + 1, size + len(match) + 1
                if count > MAX_MATCHES or size > MAX_CHARACTERS:
                    yield "[... more matches left out: narrow the pattern or the path ...]"
                    return
                yield match
        except OSError:  # removed since it was listed
            continue


def _main() -> None:
    if hasattr(signal, "alarm"):
        signal.alarm(LIFETIME_SECONDS)
    warnings.simplefilter("ignore")
    try:
        pattern = re.compile(json.loads(sys.stdin.buffer.readline()))
    except (re.error, RecursionError, OverflowError) as error:
        sys.exit(f"the pattern is not a valid regular expression: {error}.")
    for line in _search(pattern, sys.stdin.buffer):
        sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main()
