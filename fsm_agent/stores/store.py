"""`open_store`, and the store and conversations that it gives."""

import os
import re
import time
import weakref
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple, Self

import msgspec
from attrs import frozen

from fsm_agent.conversation.messages import Message
from fsm_agent.core import checks
from fsm_agent.errors import BusyError, ConfigError, InputError, StoreError
from fsm_agent.result import ParsedCall
from fsm_agent.stores import packing, reading, tables
from fsm_agent.stores.database import Database, Execute, OutageError
from fsm_agent.stores.tables import Row
from fsm_agent.support.extras import require
from fsm_agent.support.files import StrPath

CONNECTIONS, TIMEOUT = 10, 10.0

_POSTGRES = ("postgresql://", "postgres://")
_OTHER_ADDRESS = re.compile(r"^\s*[\w+]{2,}:/|(^|\s)(host|dbname|password)\s*=|\0")
_ALL = 2**62


@frozen
class Overview:
    """A conversation, as a store lists it."""

    id: str
    status: str  # as from `Conversation.status`
    runs: int
    updated: datetime  # when a run last began, paused or ended, by its worker's clock
    pending: list[ParsedCall]


class View(NamedTuple):
    """A conversation at one moment."""

    status: str
    messages: list[Message]
    pending: list[ParsedCall]
    phase: str | None


class Store:
    """Made by `open_store`. Any threads and event loops can share one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._close = weakref.finalize(self, database.close)

    def conversation(self, id: str) -> "Conversation":
        """The conversation with this id, which is empty until its first run."""
        if not isinstance(id, str):
            raise InputError(f"A conversation's id must be text, not {id!r:.60}.")
        return Conversation(self, id)

    async def conversations(self, limit: int = 100) -> list[Overview]:
        """The latest conversations, the most recent first. A limit of 0 gives all."""
        checks.arguments(checks.count, limit=limit)
        return await self._database.run(
            lambda sql: _overviews(self._database, sql, tables.recent(sql, limit or _ALL))
        )

    async def pending(self) -> list[Overview]:
        """The conversations in which calls await approval, the oldest pause first."""
        return await self._database.run(
            lambda sql: _overviews(self._database, sql, tables.paused(sql))
        )

    def close(self) -> None:
        """Disconnect, and let go of every conversation. A run under way goes no further."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self._database.place}>"


class Conversation:
    """Made by `Store.conversation`. It keeps nothing itself, and reading it takes no hold."""

    def __init__(self, store: Store, id: str) -> None:
        self.id = id
        self._store, self._database, self._key = store, store._database, tables.key_of(id)
        self._place = _place(store._database, id)

    async def messages(self) -> list[Message]:
        """Every message of every run, with nothing compacted and without the system prompts."""
        return (await self._view(with_phase=False)).messages

    async def pending(self) -> list[ParsedCall]:
        """The calls that await approval."""
        return (await self._overview()).pending

    async def status(self) -> str:
        """`empty`, `running`, `crashed`, or the last run's stop reason, such as `paused`."""
        return (await self._overview()).status

    async def delete(self) -> None:
        """Remove all that is stored of it. One that a run holds raises `BusyError`."""

        def job(sql: Execute) -> bool:
            self._database.pay(sql, self._key, whole=False)
            return tables.delete(self._database, sql, self._key)

        if not await self._database.run(job):
            raise self._busy()

    def __repr__(self) -> str:
        return f"<Conversation {self._place}>"

    def _busy(self) -> BusyError:
        return BusyError(f"{self._place}: the conversation is busy: another run holds it.")

    async def _view(self, *, with_phase: bool = True) -> View:
        def job(sql: Execute) -> View:
            with self._database.transaction(sql, writes=False), reading.checked(self._place):
                row = tables.row(sql, self._key) or Row()
                record = reading.record(sql, self._key, row.runs)
                reads_last = reading.is_open(row) or (with_phase and row.runs)
                last = reading.last_journal(sql, self._key, row) if reads_last else b""
            with reading.checked(self._place):
                found = packing.read(packing.joined(*record.values()))
            run = reading.restored(last, self._place, row.runs) if last else None
            if run and reading.is_open(row):
                found += run.open_messages()[len(run.opening.messages) :]
            (seen,) = _overviews(self._database, sql, [row])
            return View(
                seen.status, found, seen.pending, run.record.ledgers.phase_name if run else None
            )

        return await self._database.run(job)

    async def _overview(self) -> Overview:
        def job(sql: Execute) -> Overview:
            return _overviews(self._database, sql, [tables.row(sql, self._key) or Row()])[0]

        return await self._database.run(job)


def open_store(
    location: StrPath, *, connections: int = CONNECTIONS, timeout: float = TIMEOUT
) -> Store:
    """The store in a SQLite file or at a `postgresql://` address. It is made if it is not there.

    `connections` is the most that PostgreSQL gets. An outage is waited out for `timeout` seconds.
    """
    checks.arguments(checks.count, connections=connections)
    checks.arguments(checks.seconds, timeout=timeout)
    if connections < 2:
        raise ConfigError("connections must be at least 2: one of them keeps the holds alive.")
    return Store(_connect(location, connections, timeout, read_only=False))


def open_to_read(location: StrPath) -> Store:
    """A store that is there already. Nothing is written to it."""
    return Store(_connect(location, 2, TIMEOUT, read_only=True))


def is_store(location: StrPath) -> bool:
    given = os.fspath(location)
    if given.lstrip().startswith(_POSTGRES):
        return True
    from fsm_agent.stores.sqlite import is_database

    return is_database(given)


class StoredRun(NamedTuple):
    name: str  # the conversation's id and the run's number, from 1: "ticket-7#2"
    place: str  # for messages
    lines: list[bytes]  # as a journal file would have them


def journals(location: StrPath) -> Iterator[StoredRun | StoreError]:
    """Every run of a store, the oldest conversation first. It takes no hold, and writes nothing.

    A damaged conversation gives an error in place of its further runs.
    """
    database = _connect(location, 2, TIMEOUT, read_only=True)
    try:
        if not (rows := database.do(lambda sql: tables.recent(sql, _ALL))):
            raise database.error("the store has no conversations")
        for row in reversed(rows):
            try:
                yield from _runs(database, row)
            except OutageError:
                raise
            except StoreError as error:
                yield error
    finally:
        database.close()


def _runs(database: Database, row: Row) -> Iterator[StoredRun]:
    with reading.checked(database.place):
        name, ledger = tables.decoded(row.id), ""
    key = tables.key_of(name)

    def job(sql: Execute) -> tuple[bytes, str]:
        with database.transaction(sql, writes=False), reading.checked(place):
            if (tables.row(sql, key) or Row()).runs < number:  # deleted meanwhile
                return b"", ""
            return reading.journal(sql, key, number, ledger, edit=True)

    for number in range(1, row.runs + 1):
        place = f"{_place(database, name)}, run {number}"
        data, ledger = database.do(job, time.monotonic() + TIMEOUT)
        if not data:
            return
        yield StoredRun(f"{name}#{number}", place, data.splitlines(keepends=True))


def _connect(location: StrPath, connections: int, timeout: float, *, read_only: bool) -> Database:
    given = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    database: Database
    if given.lstrip().startswith(_POSTGRES):
        for module in ("psycopg", "psycopg_pool"):
            require(module, extra="postgres", purpose="A store in PostgreSQL")
        from fsm_agent.stores.postgres import Postgres

        database = Postgres(given.strip(), connections, timeout)
    elif given.strip() and not _OTHER_ADDRESS.search(given):
        from fsm_agent.stores.sqlite import Sqlite

        database = Sqlite(given, timeout, read_only=read_only)
    else:  # not quoted, because it may hold a password
        raise StoreError(
            "A store is the path of a SQLite file, such as chats.db, or an address that begins "
            "with postgresql://."
        )
    try:
        database.reach()
        deadline = time.monotonic() + max(timeout, TIMEOUT)  # for others that are making it
        database.do(lambda sql: tables.prepare(database, sql, create=not read_only), deadline)
    except BaseException:
        database.close()
        raise
    return database


def _place(database: Database, name: str) -> str:
    return f"{database.place}, conversation {name[:80]!r}"


def _overviews(database: Database, sql: Execute, rows: list[Row]) -> list[Overview]:
    holders = {row.holder for row in rows}
    alive = {each for each in holders if each is not None and database.is_alive(sql, each)}
    found = []
    for row in rows:
        idle = "crashed" if row.status == tables.RUNNING else row.status
        with reading.checked(database.place):
            found.append(
                Overview(
                    tables.decoded(row.id),
                    tables.RUNNING if row.holder in alive else idle,
                    row.runs,
                    datetime.fromtimestamp(row.updated / 1e6, UTC),
                    msgspec.json.decode(row.pending or b"[]", type=list[ParsedCall]),
                )
            )
    return found
