"""The journals that the command line keeps: naming a new one, and finding the earlier ones."""

import contextlib
import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from fsm_agent.errors import InputError, JournalError
from fsm_agent.runtime.journal.file import MAX_BYTES, Journal, restore
from fsm_agent.runtime.journal.format import Decoder
from fsm_agent.runtime.state import RunState

_ENDED = b'"state":"Terminated"'
_TAIL = 4_096


def new_journal(given: Path | None = None) -> Path:
    """A fresh name in the user's state folder, or a temporary one where that cannot be written.

    A journal that is `given` gets a link there, so that it is found like the others.
    """
    folder, name = _folder(), f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.jsonl"
    with contextlib.suppress(OSError):
        if folder.is_absolute():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if given:
                (folder / name).symlink_to(given.absolute())
    if given is None and not (folder.is_absolute() and os.access(folder, os.W_OK)):
        folder = Path(tempfile.mkdtemp(prefix="fsm-agent-"))
    return given or folder / name


def newest_first() -> list[tuple[Path, float]]:
    """Each journal, with the time of its last step."""
    found, folder = {}, _folder()
    for each in folder.glob("*.jsonl") if folder.is_absolute() else ():
        with contextlib.suppress(OSError, RuntimeError):  # a link may lead nowhere, or in a circle
            if stat.S_ISREG((status := each.stat()).st_mode):
                found[each.resolve()] = status.st_mtime
    return sorted(found.items(), key=lambda each: each[1], reverse=True)


def may_be_open(path: Path) -> bool:
    """False if the last line shows, without a replay, that the run has ended."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL, 0))
        return _ENDED not in file.read().rstrip().rpartition(b"\n")[2]
    return True


def read(path: Path) -> RunState:
    """The run so far. It takes no lock, so a run that is under way goes on."""
    with _decoded(path) as decoder:
        return restore(decoder)


def take_last() -> tuple[Path, Journal, RunState]:
    """The last run that worked in this folder, with its journal locked."""
    for path, _ in newest_first():
        with contextlib.suppress(JournalError), _decoded(path) as decoder:
            if decoder.opening.launch.folder == os.getcwd():
                break
    else:
        raise InputError("There is no earlier run in this folder to continue.")
    check_private(path)
    return path, *Journal.reopen(path)


def check_private(path: Path) -> None:
    status = path.stat()
    if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH):
        raise JournalError(
            f"{path}: someone else could have written this journal, and it names code to load "
            "and a server to call. If you trust it, resume a private copy."
        )


@contextlib.contextmanager
def _decoded(path: Path) -> Iterator[Decoder]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise JournalError(f"{path}: a journal has at most {MAX_BYTES:,} bytes.")
        with path.open("rb") as file:
            yield Decoder(file, str(path))
    except OSError as error:
        raise JournalError(f"{path}: the journal cannot be read: {error.strerror}.") from None


def _folder() -> Path:
    base = Path(os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME", ""))
    if not base.is_absolute():
        base = Path(os.path.expanduser("~/.local/state"))
    return base / "fsm-agent" / "journals"
