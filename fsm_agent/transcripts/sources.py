"""Reads the transcripts and journals in a file, a folder or standard input."""

import itertools
import json
import os
import re
import stat
from collections.abc import Callable, Iterator

from fsm_agent.errors import TranscriptError
from fsm_agent.runtime.journal.format import MARK
from fsm_agent.support.files import StrPath
from fsm_agent.support.text import encodable
from fsm_agent.transcripts import chunks, limits
from fsm_agent.transcripts.json_stream import Scanner
from fsm_agent.transcripts.runs import Runs
from fsm_agent.transcripts.transcript import JournalFile, Transcript, Unreadable

_JOURNAL_START = re.compile(rf'\s*\{{[ \t]*"{MARK}"')
_HEADER_CHUNKS = 64  # how far to look for the mark when it is not the first key

_Outcomes = Iterator[Transcript | Unreadable | JournalFile]


def read_transcripts(
    path: StrPath, progress: Callable[[int, int | None], object] | None = None
) -> _Outcomes:
    """Read lazily, run by run. "-" is standard input, and a folder is read in sorted order.

    Bad input raises nothing: it gives an Unreadable, and reading goes on. `progress` is called
    with the bytes read so far and their total, which is None for a pipe.
    """
    sources = list(_sources(os.fspath(path)))
    sizes = [source[1] for source in sources if not isinstance(source, Unreadable)]
    total = None if None in sizes else sum(filter(None, sizes))
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if progress:
            progress(done, total)

    for source in sources:
        if isinstance(source, Unreadable):
            yield source
        else:
            yield from _read(source[0], advance)


def _sources(root: str) -> Iterator[tuple[str, int | None] | Unreadable]:
    """Each file under `root`, with its size unless it is a pipe."""
    if root == chunks.STDIN:
        yield root, None
        return
    pending, folders = [root], set()
    while pending:
        path = pending.pop()
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                yield path, status.st_size
            elif not stat.S_ISDIR(status.st_mode):
                # A pipe is read only if it was named: one found in a folder could block for ever.
                yield (path, None) if path == root else _unreadable(path, "is not a regular file.")
            elif (identity := (status.st_dev, status.st_ino or path)) not in folders:
                folders.add(identity)
                names = sorted(os.listdir(path), reverse=True)
                pending += (os.path.join(path, name) for name in names)
                if path == root and not names:
                    yield _unreadable(path, "is an empty folder.")
        except (OSError, ValueError) as error:
            yield _unreadable(path, f"cannot be read: {getattr(error, 'strerror', error)}.")


def _unreadable(path: str, cause: str) -> Unreadable:
    return Unreadable(encodable(path), 0, cause)


def _read(path: str, advance: Callable[[int], object]) -> _Outcomes:
    file, text = encodable(path), chunks.read_chunks(path, advance)
    try:
        head = [next(text, "")]
        if head[0].lstrip().startswith("{"):
            while len(head) < _HEADER_CHUNKS and "\n" not in head[-1].lstrip() and head[-1]:
                head.append(next(text, ""))
    except TranscriptError as error:
        yield _unreadable(path, str(error))
        return
    whole = itertools.chain(head, text)
    if _opens_journal("".join(head)):
        yield JournalFile(file, _lines(file, whole))
    else:
        yield from Runs(file).read(Scanner(whole))


def _opens_journal(head: str) -> bool:
    """Whether the first line starts with a journal's mark, or is an object with that key."""
    if _JOURNAL_START.match(head):
        return True
    line = head.lstrip().partition("\n")[0]
    try:
        return line.startswith("{") and MARK in line and MARK in json.loads(line)
    except (ValueError, RecursionError):
        return False


def _lines(file: str, text: Iterator[str]) -> Iterator[bytes]:
    line, number = bytearray(), 1
    try:
        for chunk in text:
            *ended, rest = chunk.encode(errors="surrogateescape").split(b"\n")
            for piece in ended:
                yield b"".join((line, piece, b"\n"))
                line.clear()
                number += 1
            line += rest
            if len(line) > limits.MAX_RECORD_CHARACTERS:
                limit = f"{limits.MAX_RECORD_CHARACTERS:,} bytes"
                raise TranscriptError(f"this line is longer than the limit of {limit}.")
    except TranscriptError as error:
        raise TranscriptError(str(Unreadable(file, number, str(error)))) from None
    if line:
        yield bytes(line)
