"""The schema and every query, for both databases. Ids and text are only ever values."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from attrs import frozen

from fsm_agent.stores.database import Database, Execute

VERSION = 1
SHARED = b""  # the owner of a text that is no conversation's
RUNNING, PAUSED = "running", "paused"

_SCHEMA = (
    "CREATE TABLE fsm_agent_schema (version INTEGER NOT NULL)",
    """CREATE TABLE fsm_agent_conversations (
        conversation {bytes} NOT NULL PRIMARY KEY,
        id {bytes} NOT NULL,
        holder BIGINT,
        epoch BIGINT NOT NULL,
        runs INTEGER NOT NULL DEFAULT 0,
        status TEXT NOT NULL DEFAULT 'empty',
        updated BIGINT NOT NULL DEFAULT 0,
        pending {bytes},
        carry {bytes}
    )""",
    "CREATE INDEX fsm_agent_recent ON fsm_agent_conversations (updated)",
    "CREATE INDEX fsm_agent_paused ON fsm_agent_conversations (updated) WHERE status = 'paused'",
    """CREATE TABLE fsm_agent_parts (
        conversation {bytes} NOT NULL,
        kind TEXT NOT NULL,
        run INTEGER NOT NULL,
        place INTEGER NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (conversation, kind, run, place)
    )""",
    """CREATE TABLE fsm_agent_texts (
        owner {bytes} NOT NULL,
        digest TEXT NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (owner, digest)
    )""",
)
_ROWS = (
    "SELECT id, holder, epoch, runs, status, updated, pending, carry FROM fsm_agent_conversations"
)
_LISTING = _ROWS.replace("carry", "NULL")
_ROWS_AT_ONCE = 100

Kind = Literal["journal", "messages", "context"]


class Row(NamedTuple):
    """A conversation."""

    id: bytes = b""
    holder: int | None = None
    epoch: int = 0  # drawn anew for each hold
    runs: int = 0
    status: str = "empty"  # of the last run
    updated: int = 0  # microseconds since 1970
    pending: bytes | None = None
    carry: bytes | None = None


class Part(NamedTuple):
    """A piece of a run, which never changes."""

    kind: Kind
    run: int
    place: int
    data: bytes


class Text(NamedTuple):
    """What many openings have in common."""

    owner: bytes
    digest: str
    data: bytes


def encoded(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


def decoded(name: bytes) -> str:
    return name.decode(errors="surrogatepass")


def key_of(name: str) -> bytes:
    return hashlib.sha256(encoded(name)).digest()


def prepare(database: Database, sql: Execute, *, create: bool) -> None:
    """Check that this is a store which can be read, or make an empty database one."""
    if create and not database.tables(sql):
        database.before_creating(sql)
        with database.transaction(sql):
            if not database.tables(sql):
                for statement in _SCHEMA:
                    sql(statement.format(bytes=database.BYTES))
                sql("INSERT INTO fsm_agent_schema VALUES (?)", [VERSION])
    if "fsm_agent_schema" not in database.tables(sql):
        raise database.error("this database is not an fsm_agent store. It was left as it is")
    [(version,)] = sql("SELECT max(version) FROM fsm_agent_schema").fetchall()
    if version != VERSION:
        raise database.error(
            f"the store has schema version {version!r:.20}, and this release reads version "
            f"{VERSION}. Upgrade fsm_agent to open a newer one"
        )


def row(sql: Execute, key: bytes) -> Row | None:
    found = sql(f"{_ROWS} WHERE conversation = ?", [key]).fetchall()
    return Row(*found[0]) if found else None


def recent(sql: Execute, limit: int) -> list[Row]:
    found = sql(f"{_LISTING} WHERE runs > 0 ORDER BY updated DESC LIMIT ?", [limit])
    return [Row(*each) for each in found.fetchall()]


def paused(sql: Execute) -> list[Row]:
    found = sql(f"{_LISTING} WHERE status = 'paused' ORDER BY updated")
    return [Row(*each) for each in found.fetchall()]


def take(database: Database, sql: Execute, key: bytes, name: str, epoch: int) -> Row | None:
    """Hold a conversation under this epoch. None if a living holder has it."""
    database.stand_for_token()
    mine = (database.token, epoch, key)
    claim = "UPDATE fsm_agent_conversations SET holder = ?, epoch = ? WHERE conversation = ? AND "
    sql(claim + "holder IS NULL", mine)
    found = row(sql, key)
    if found is None:
        sql(
            "INSERT INTO fsm_agent_conversations (holder, epoch, conversation, id)"
            " VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (*mine, encoded(name)),
        )
    elif found.epoch == epoch:
        return found
    elif found.holder is None or not database.is_alive(sql, found.holder):
        sql(claim + "epoch = ?", (*mine, found.epoch))
    found = row(sql, key)
    return found if found is not None and found.epoch == epoch else None


def parts(sql: Execute, key: bytes, kind: Kind, first: int, last: int) -> list[Part]:
    """Those of the runs from `first` to `last`, in order."""
    found = sql(
        "SELECT run, place, data FROM fsm_agent_parts"
        " WHERE conversation = ? AND kind = ? AND run BETWEEN ? AND ? ORDER BY run, place",
        (key, kind, first, last),
    )
    return [Part(kind, *each) for each in found.fetchall()]


def texts(sql: Execute, key: bytes, digests: Sequence[str]) -> dict[str, bytes]:
    found = sql(
        "SELECT digest, data FROM fsm_agent_texts"
        f" WHERE owner IN (?, ?) AND digest IN {_marks(digests)}",
        (SHARED, key, *digests),
    )
    return dict(found.fetchall())


@frozen
class Write:
    """One transaction of a hold. Making it twice changes nothing."""

    key: bytes
    holder: int
    epoch: int
    columns: Mapping[str, object]  # of the conversation. The names are this package's own
    parts: Sequence[Part] = ()
    texts: Sequence[Text] = ()
    lets_go: bool = False

    def make(self, database: Database, sql: Execute) -> bool:
        """False, with nothing written, if the hold is lost."""
        columns = {**self.columns, "holder": None if self.lets_go else self.holder}
        assignments = ", ".join(f"{name} = ?" for name in columns)
        held = "coalesce(holder, ?) = ?"  # the answer to a first try at letting go may be lost
        holders = (self.holder if self.lets_go else -1, self.holder)
        with database.transaction(sql):
            if not sql(
                f"UPDATE fsm_agent_conversations SET {assignments}"
                f" WHERE conversation = ? AND epoch = ? AND {held}",
                (*columns.values(), self.key, self.epoch, *holders),
            ).rowcount:
                return False
            _insert(sql, "fsm_agent_texts", self.texts)
            _insert(sql, "fsm_agent_parts", [(self.key, *each) for each in self.parts])
            if self.lets_go and not self.columns:
                sql(
                    "DELETE FROM fsm_agent_conversations WHERE conversation = ? AND runs = 0",
                    [self.key],
                )
        return True

    def pay(self, database: Database, sql: Execute, *, whole: bool = True) -> None:
        bare = Write(self.key, self.holder, self.epoch, {}, lets_go=True)
        (self if whole else bare).make(database, sql)


def delete(database: Database, sql: Execute, key: bytes) -> bool:
    """False, with nothing deleted, if a living holder has the conversation."""
    if (found := row(sql, key)) is None:
        return True
    if found.holder is not None and database.is_alive(sql, found.holder):
        return False
    with database.transaction(sql):
        statement = "DELETE FROM fsm_agent_conversations WHERE conversation = ? AND epoch = ?"
        if not sql(statement, (key, found.epoch)).rowcount:
            return row(sql, key) is None
        sql("DELETE FROM fsm_agent_parts WHERE conversation = ?", [key])
        sql("DELETE FROM fsm_agent_texts WHERE owner = ?", [key])
    return True


def _insert(sql: Execute, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    for at in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[at : at + _ROWS_AT_ONCE]
        statement = f"INSERT INTO {table} VALUES {', '.join(map(_marks, some))}"
        sql(f"{statement} ON CONFLICT DO NOTHING", [value for each in some for value in each])


def _marks(values: Iterable[object]) -> str:
    return f"({', '.join('?' for _ in values)})"
