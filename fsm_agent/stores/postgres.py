"""PostgreSQL. A holder is alive while its one connection outside the pool has an advisory lock."""

import contextlib
import os
import selectors
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from fsm_agent.errors import StoreError
from fsm_agent.stores.database import (
    RETRY_SECONDS,
    Cursor,
    Database,
    Execute,
    FullError,
    OutageError,
)
from fsm_agent.support.text import printable

Connection = psycopg.Connection[Any]

POOL_SECONDS = 2.0  # that one attempt waits for the pool to make a connection

# Each side gives up on a silent other after about 25 seconds. The address can override the first.
_CLIENT = {
    "application_name": "fsm_agent",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_SERVER = """
    SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
        ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'),
        ('tcp_keepalives_count', '3'), ('tcp_user_timeout', '25000'),
        ('idle_session_timeout', '0'), ('idle_in_transaction_session_timeout', '25000'),
        ('lock_timeout', '1000'), ('default_transaction_isolation', 'read committed'),
        ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'))
    ) AS wanted (name, value) USING (name)
"""
_IS_ALIVE = """
    SELECT 1 FROM pg_locks
    WHERE locktype = 'advisory' AND classid::bigint = ? AND objid::bigint = ? AND objsubid = 1
"""


class Postgres(Database):
    BYTES = "BYTEA"
    BEGIN_WRITING = "BEGIN"
    BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, url: str, connections: int, timeout: float) -> None:
        self._options: dict[str, Any] = {**_CLIENT, **_read(url), "autocommit": True}
        self._pool: ConnectionPool[Connection] | None = None
        self._own: Connection | None = None
        self._watch: selectors.BaseSelector
        self._made = weakref.WeakSet[Connection]()
        self._failure = 0.0, ""  # when connecting last failed, and why
        super().__init__(_place(self._options), connections - 1, timeout)

    @contextlib.contextmanager
    def connected(self) -> Iterator[Execute]:
        try:
            pool = self._living_pool()
            connection = pool.getconn(POOL_SECONDS)
            cursor = connection.cursor(binary=True)

            def sql(statement: str, values: Sequence[object] = (), /) -> Cursor:
                return cursor.execute(statement.replace("?", "%s"), values or None)

            try:
                yield sql
            finally:
                pool.putconn(connection)
        except psycopg.Error as error:
            raise self._explained(error) from None

    def reach(self) -> None:
        self._living_pool()

    def stand_for_token(self) -> None:
        """Being connected is that."""

    def is_alive(self, sql: Execute, token: int) -> bool:
        return token == self.token or bool(sql(_IS_ALIVE, divmod(token, 1 << 32)).fetchall())

    def tables(self, sql: Execute) -> set[str]:
        """Those of other programs may stand beside the store's."""
        found = sql(
            "SELECT relname FROM pg_class"
            " WHERE starts_with(relname, 'fsm_agent_') AND pg_table_is_visible(oid)"
        )
        return {name for (name,) in found.fetchall()}

    def before_creating(self, sql: Execute) -> None:
        """Nothing: of two that make the same table, one fails and tries again."""

    def disconnect(self) -> None:
        with self._lock:
            if self._own is not None:
                self._watch.close()
                self._own.close()
            if self._pool is not None:
                self._pool.close(timeout=POOL_SECONDS)
            self._own = self._pool = None

    def after_fork(self) -> None:
        nothing = os.open(os.devnull, os.O_RDWR)
        for each in [each for each in self._made if not each.closed]:
            os.dup2(nothing, each.fileno(), inheritable=False)
        os.close(nothing)
        _inherited.append((self._own, self._pool))
        self._own, self._pool, self._made = None, None, weakref.WeakSet()

    def _living_pool(self) -> ConnectionPool[Connection]:
        """The pool, which is made anew with the lock if the server has dropped that."""
        with self._lock:
            self.check_open()
            if self._pool is not None and not self._watch.select(0):  # it is sent only a goodbye
                return self._pool
            self.disconnect()
            if time.monotonic() - self._failure[0] < RETRY_SECONDS:
                raise self.error(self._failure[1], OutageError)
            try:
                self._take_lock()
            except psycopg.Error as error:
                self.disconnect()
                self._failure = time.monotonic(), f"cannot connect: {self._cause(error)}"
                raise self.error(self._failure[1], OutageError) from None
            self._pool = ConnectionPool(
                kwargs=self._options,
                min_size=1,
                max_size=self._threads,
                configure=self._configure,
                reconnect_timeout=POOL_SECONDS,
                open=True,
            )
            return self._pool

    def _take_lock(self) -> None:
        """It is shared, because the server may not know yet that the last connection is gone."""
        own = psycopg.connect(**self._options)
        self._own, self._watch = own, selectors.DefaultSelector()
        self._watch.register(own, selectors.EVENT_READ)
        self._configure(own)
        own.execute("SELECT pg_advisory_lock_shared(%s)", [self.token])

    def _configure(self, connection: Connection) -> None:
        self._made.add(connection)
        connection.execute(_SERVER)

    def _explained(self, error: psycopg.Error) -> StoreError:
        errors = psycopg.errors
        if isinstance(error, errors.DiskFull):
            return self.error("the store cannot be written: the disk is full", FullError)
        if isinstance(error, PoolTimeout):
            return self.error("the server gives no further connection", OutageError)
        raced = errors.DuplicateTable | errors.DuplicateObject | errors.UniqueViolation
        passes = isinstance(error, psycopg.OperationalError | raced)
        passes = passes and not isinstance(error, errors.ProgramLimitExceeded)
        kind = OutageError if passes else StoreError
        return self.error(f"the store has failed: {self._cause(error)}", kind)

    def _cause(self, error: psycopg.Error) -> str:
        """The first line alone, since the others can quote a row."""
        cause = str(error).strip().partition("\n")[0].removeprefix("connection failed: ")
        for key in ("password", "sslpassword"):
            if password := self._options.get(key):
                cause = cause.replace(password, "[password]")
        return printable(cause)


_inherited: list[object] = []  # from the parent process, and never to be closed here


def _read(url: str) -> dict[str, Any]:
    """A password with a bare `@` or `/` is read as part of the host, which errors would show."""
    with contextlib.suppress(psycopg.Error, UnicodeError):
        found = conninfo_to_dict(url)
        host, port, name = (str(found.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" not in host + name and not port.strip("0123456789,") and "\0" not in url:
            return found
    raise StoreError(
        "This is no address of the form postgresql://user:password@host:port/database. "
        "In a password, write @ as %40, / as %2F and % as %25."
    )


def _place(options: dict[str, Any]) -> str:
    host, port, name = (options.get(key, "") for key in ("host", "port", "dbname"))
    return printable(f"postgresql://{quote(host, safe=',:')}{port and ':'}{port}/{name}")
