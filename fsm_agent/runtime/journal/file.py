"""A journal file: readable by its owner alone, locked by one run at a time, and append-only."""

import asyncio
import contextlib
import io
import json
import os
import stat
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from fsm_agent.core.machine import Step
from fsm_agent.errors import IllegalEventError, JournalError, JournalWriteError
from fsm_agent.runtime.entries import Entry, Opening
from fsm_agent.runtime.journal.format import Decoder, Encoder
from fsm_agent.runtime.state import RunState
from fsm_agent.support.files import StrPath
from fsm_agent.support.threads import in_thread

MAX_BYTES = 1 << 30

_BINARY = getattr(os, "O_BINARY", 0)


class Journal:
    def __init__(self, path: StrPath, flags: int) -> None:
        self.path = Path(path).absolute()
        try:
            if flags & os.O_CREAT:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file = io.FileIO(os.open(path, flags | os.O_APPEND | _BINARY, 0o600), "r+")
        except OSError as error:
            raise JournalError(f"{path}: the journal cannot be opened: {error.strerror}.") from None
        status = os.fstat(self._file.fileno())
        self._identity = status
        self._regular = stat.S_ISREG(status.st_mode)
        if self._regular and not _lock(self._file.fileno()):
            self.close()
            raise JournalError(f"{path}: the journal is in use by another run or process.")
        self._size = os.fstat(self._file.fileno()).st_size  # of the whole lines
        self._length = self._size  # of the file, with any torn line
        self._synced, self._syncing = 0, asyncio.Lock()
        self._as_utf8: bytes | None = None  # if set: replace the file with this first
        self._separator: bytes | None = None  # if set: cut back to `_size`, and write this first
        self._encoder: Encoder

    @classmethod
    def create(cls, path: StrPath, opening: Opening, secrets: Iterable[str]) -> Self:
        journal = cls(path, os.O_RDWR | os.O_CREAT)
        try:
            if journal._size:
                raise JournalError(
                    f"{path}: the file already exists. Resume it, or choose another journal."
                )
            if journal._regular:
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o600)
            journal.blank(opening, secrets)
            journal._write(journal._encoder.opening())
        except BaseException:
            journal.close()
            raise
        return journal

    @classmethod
    def reopen(cls, path: StrPath) -> tuple[Self, RunState]:
        """The journal, and the run as it left off. The file is not changed."""
        journal = cls(path, os.O_RDWR)
        try:
            return journal, journal._restore(str(path))
        except BaseException:
            journal.close()
            raise

    def blank(self, opening: Opening, secrets: Iterable[str]) -> None:
        self._encoder = Encoder(opening, secrets)

    def append(self, number: int, entry: Entry, step: Step) -> None:
        self._write(self._encoder.step(number, entry, step))

    async def sync(self) -> None:
        """Flush what is written to the disk. Calls that ask at the same time share one flush."""
        wanted = self._size
        async with self._syncing:
            if self._regular and self._synced < wanted:
                written = self._size
                try:
                    await in_thread(os.fsync, self._file.fileno())
                except (OSError, RuntimeError) as error:  # the latter if no thread can be started
                    raise self._unwritable(error) from None
                self._synced = written
        self._check_unchanged()

    async def finish(self) -> None:
        """Nothing is left: each step was written as it came."""

    def close(self) -> None:
        # Closing alone leaves the lock to an abandoned sync, or to a child that a tool forked.
        if sys.platform != "win32" and not self._file.closed:
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.flock(self._file.fileno(), fcntl.LOCK_UN)
        self._file.close()

    def discard(self) -> None:
        """Remove a journal whose run could not start, so that its name is free again."""
        self.close()
        if self._regular:
            with contextlib.suppress(OSError):
                self.path.unlink()

    def _check_unchanged(self) -> None:
        """Raise if the path no longer holds what was written: a resume would miss steps."""
        if not self._regular:
            return
        with contextlib.suppress(OSError):
            now = os.stat(self.path)
            if os.path.samestat(now, self._identity) and now.st_size == self._length:
                return
        raise JournalWriteError(
            f"{self.path}: something else replaced, moved or changed the journal during the run, "
            "which went no further."
        )

    def _write(self, line: bytes) -> None:
        self._check_unchanged()
        try:
            if self._as_utf8 is not None:
                self._replace(self._as_utf8)
            if self._separator is not None:
                self._file.truncate(self._size)
                line = self._separator + line
            written = 0
            while written < len(line):
                written += os.write(self._file.fileno(), line[written:])
        except OSError as error:
            with contextlib.suppress(OSError):
                self._file.truncate(self._size if self._as_utf8 is None else self._length)
            raise self._unwritable(error) from None
        self._size, self._separator = self._size + len(line), None
        self._length = self._size

    def _replace(self, data: bytes) -> None:
        """Swap in a new file that is already locked, so that a crash leaves one or the other."""
        path = self.path.resolve()
        descriptor, name = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "wb") as new:
                new.write(data)
                new.flush()
                os.fsync(descriptor)
            fresh = Journal(name, os.O_RDWR)
            os.replace(name, path)
        except BaseException:
            os.unlink(name)
            raise
        self.close()
        self._file, self._identity, self._as_utf8 = fresh._file, fresh._identity, None

    def _unwritable(self, error: Exception) -> JournalWriteError:
        cause = error.strerror if isinstance(error, OSError) else error
        return JournalWriteError(
            f"{self.path}: the journal cannot be written: {cause}. "
            "The run went no further, and what the journal holds can be resumed."
        )

    def _restore(self, place: str) -> RunState:
        if not self._regular or self._size > MAX_BYTES:
            raise JournalError(f"{place}: a journal is a file of at most {MAX_BYTES:,} bytes.")
        saved = self._file.readall()
        data = saved.decode(json.detect_encoding(saved), "replace").encode()
        lines = data.splitlines(keepends=True)
        decoder = Decoder(lines, place)
        run = restore(decoder)
        whole = b"".join(lines if decoder.torn is None else lines[: decoder.torn - 1])
        self._size, self._as_utf8 = len(whole), None if saved.startswith(whole) else whole
        self._separator = b"" if whole.endswith(b"\n") else b"\n"
        return run


def restore(decoder: Decoder) -> RunState:
    """Rebuild a run by taking every recorded step again, without performing its effects."""
    if not decoder.opening_intact:
        raise decoder.damage(1, "it fails its checksum")
    run, encoder = RunState(decoder.opening), Encoder(decoder.opening)
    for line in decoder:
        if not line.intact:
            raise decoder.damage(line.number, "it fails its checksum")
        if line.step != run.steps + 1:
            raise decoder.damage(line.number, f"step {run.steps + 1} is due, not {line.step}")
        try:
            step = run.step(line.entry)
            if encoder.outcome(step) != line.outcome:
                raise decoder.damage(line.number, "the machine takes another step than it records")
            run.commit(line.entry, step)
        except (IllegalEventError, LookupError) as error:
            raise decoder.damage(line.number, str(error).rstrip(".")) from None
    return run


def _lock(descriptor: int) -> bool:
    """Take a lock that the system drops when its process dies."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, MAX_BYTES + 1, os.SEEK_SET)  # past the data, which stays readable
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            os.lseek(descriptor, 0, os.SEEK_SET)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
