import contextlib
import sqlite3

import pytest

from fsm_agent import open_store
from tests.stores.server import Server


@pytest.fixture(scope="session")
def server():
    with Server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "chats.db")
    return request.getfixturevalue("server").fresh()


@pytest.fixture
def store(location):
    with open_store(location) as store:
        yield store


@pytest.fixture
def chat(store):
    return store.conversation("ticket-7")


@pytest.fixture
def elsewhere(location, chat):
    """The same conversation, as another worker has it."""
    with open_store(location) as store:
        yield store.conversation(chat.id)


@pytest.fixture
def sql(location, request):
    """Runs a statement behind the store's back."""

    def execute(statement, *values):
        if location.startswith("postgresql://"):
            server = request.getfixturevalue("server")
            return server.execute(statement.replace("?", "%s"), values or None, url=location)
        with contextlib.closing(sqlite3.connect(location, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()

    return execute
