"""SQLite. A holder is alive while it has the lock on its file, in a folder beside the database."""

import contextlib
import os
import sqlite3
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fsm_agent.errors import StoreError
from fsm_agent.stores import database
from fsm_agent.stores.database import Database, Execute, FullError, OutageError

_MAGIC = b"SQLite format 3\0"
IN_MEMORY = ":memory:"
LOCK_SECONDS = 0.25  # that one attempt waits for another process's transaction


class Sqlite(Database):
    BYTES = "BLOB"
    BEGIN_WRITING = "BEGIN IMMEDIATE"
    BEGIN_READING = "BEGIN"

    def __init__(self, path: str, timeout: float, *, read_only: bool = False) -> None:
        self._connection: sqlite3.Connection | None = None
        self._own: BinaryIO | None = None
        self._in_memory, self._address = path == IN_MEMORY, f"file:{IN_MEMORY}"
        self._file = Path(os.path.realpath(path))
        self._holders = Path(f"{self._file}-holders")
        super().__init__(path, 1, timeout)
        if not self._in_memory:
            self._address = f"{self._file.as_uri()}?mode={'ro' if read_only else 'rw'}"
            self._identity = self._find(self._file, create=not read_only)

    @contextlib.contextmanager
    def connected(self) -> Iterator[Execute]:
        with self._lock:
            self.check_open()
            self._check_in_place()
            try:
                self._connection = self._connection or self._connect()
                yield self._connection.execute
            except sqlite3.Error as error:
                raise self._explained(error) from None
            except OSError as error:
                cause = f"{error.filename or self._holders} cannot be used: {error.strerror}"
                raise self.error(cause) from None

    def stand_for_token(self) -> None:
        if self._own is not None or self._in_memory:
            return
        self._holders.mkdir(exist_ok=True)
        for each in self._holders.iterdir():
            if each.name.isdecimal():
                _is_locked(each)  # which removes the files of the dead
        path = self._holders / str(self.token)
        while self._own is None:
            file = path.open("wb")
            try:
                if sys.platform != "win32":
                    import fcntl

                    fcntl.flock(file, fcntl.LOCK_EX)
                if path.exists():  # else another process removed it before it was locked
                    self._own = file
            finally:
                if self._own is None:
                    file.close()

    def is_alive(self, sql: Execute, token: int) -> bool:
        return token == self.token or _is_locked(self._holders / str(int(token)))

    def tables(self, sql: Execute) -> set[str]:
        return {name for (name,) in sql("SELECT name FROM sqlite_master").fetchall()}

    def before_creating(self, sql: Execute) -> None:
        sql("PRAGMA journal_mode = WAL").fetchall()

    def disconnect(self) -> None:
        with self._lock:
            self._hang_up()
            if self._own is not None:
                self._own.close()
                with contextlib.suppress(OSError):
                    os.unlink(self._own.name)

    def after_fork(self) -> None:
        if self._own is not None:
            self._own.close()
        self._own = None

    def _hang_up(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    def _find(self, file: Path, *, create: bool) -> os.stat_result:
        """It opens no file that is there: closing that would drop SQLite's own locks on it."""
        try:
            if create and not file.exists():
                file.parent.mkdir(0o700, parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError), _creating:
                    file.touch(0o600, exist_ok=False)
            with _creating:
                status = file.stat()
        except OSError as error:
            raise self.error(f"the store cannot be opened: {error.strerror}") from None
        if not file.is_file():
            raise self.error("a store is a file, and this is a folder or a device")
        return status

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a file that no other process can find."""
        with contextlib.suppress(OSError):
            if self._in_memory or os.path.samestat(os.stat(self._file), self._identity):
                return
        raise self.error("the file was moved, replaced or deleted while the store was open")

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._address,
            timeout=LOCK_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            for setting in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
                connection.execute(f"PRAGMA {setting}").fetchall()
        except BaseException:
            connection.close()
            raise
        return connection

    def _explained(self, error: sqlite3.Error) -> StoreError:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return self.error("another program keeps the database locked", OutageError)
            case sqlite3.SQLITE_FULL:
                return self.error("the store cannot be written: the disk is full", FullError)
            case sqlite3.SQLITE_IOERR:  # a quota too
                return self.error("the disk has failed, or has no room left", FullError)
            case sqlite3.SQLITE_NOTADB:
                return self.error("this file is not a database, so it is no fsm_agent store")
        return self.error(f"the store has failed: {error}")


def is_database(path: str) -> bool:
    """A file that this process has open is not read: closing it would drop SQLite's locks."""
    with contextlib.suppress(OSError, ValueError):
        file = Path(os.path.realpath(path))
        if any(isinstance(each, Sqlite) and each._file == file for each in list(database.OPEN)):
            return True
        if path != "-" and file.is_file():
            with file.open("rb") as opened:
                return opened.read(len(_MAGIC)) == _MAGIC
    return False


def _is_locked(path: Path) -> bool:
    """Whether a holder is alive. The file of one that is not is removed."""
    try:
        if sys.platform == "win32":  # where a file that is open cannot be removed
            try:
                path.unlink()
            except PermissionError:
                return True
        else:
            import fcntl

            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                with contextlib.suppress(OSError):
                    path.unlink()
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


_creating = threading.RLock()  # keeps a new file from other threads, and `_forking` to one fork
_forking: list[Sqlite] = []


def _before_fork() -> None:
    """SQLite's connections must not cross a fork. They are made again when they are needed."""
    _creating.acquire()
    for each in list(database.OPEN):
        if isinstance(each, Sqlite) and not each._in_memory:
            each._lock.acquire()
            _forking.append(each)
            each._hang_up()


def _after_fork(in_parent: bool) -> None:
    for each in _forking if in_parent else ():  # a child has new locks
        each._lock.release()
    _forking.clear()
    _creating.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(True),
        after_in_child=lambda: _after_fork(False),
    )
