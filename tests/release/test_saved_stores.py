"""A store of schema 1 opens in every later release. Never change or regenerate its dump."""

import contextlib
import sqlite3
from pathlib import Path

from fsm_agent import Compaction, open_store, replay
from fsm_agent.testing import call
from tests.stores.conftest import location, server, sql
from tests.stores.shop import Shop, said

__all__ = ["location", "server", "sql"]  # fixtures

DUMP = Path(__file__).with_name("store-1.sql")
SETTINGS = {
    "system": "Be kind.",
    "compaction": Compaction(at_tokens=600, summarize=True),
    "rules": [{"name": "twice", "tool": "look_up", "at_most": 2}],
    "phases": {"check": {"next": [{"after": "look_up", "to": "pay"}]}, "pay": {}},
}


def load(location, sql):
    """The dump's own schema and rows, in either database."""
    with contextlib.closing(sqlite3.connect(":memory:")) as saved:
        saved.executescript(DUMP.read_text())
        found = saved.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL")
        for kind, name, statement in found.fetchall():
            is_postgres = location.startswith("postgresql://")
            sql(statement.replace("BLOB", "BYTEA") if is_postgres else statement)
            for row in saved.execute(f"SELECT * FROM {name}") if kind == "table" else ():
                sql(f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", *row)


async def test_it_replays_resumes_and_goes_on_under_its_rules(location, sql):
    load(location, sql)
    assert [each.stop_reason for each in replay(location)] == [*["completed"] * 4, "paused"]
    shop = Shop()
    turns = "Paid.", call("look_up", order=2), call("look_up", order=3), "Enough."
    agent = shop.agent(*turns, **SETTINGS | {"compaction": None})
    with open_store(location) as store:
        (waiting,) = await store.pending()
        chat = store.conversation(waiting.id)
        await agent.resume(chat, approve=[waiting.pending[0].id])
        result = await agent.run("More", conversation=chat)
        whole = said(await chat.messages())
    assert (waiting.id, shop.refunded, result.phase) == ("ticket-7", [12], "pay")
    assert [each.rule for each in result.violations] == ["twice"]
    assert any("The gist." in each for each in shop.sent)
    assert [each for each in whole if each.startswith("Q")] == [f"Q{at}" for at in range(5)]
