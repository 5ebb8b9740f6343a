"""Lost holds, outages, full disks, and what is no store."""

import asyncio
import contextlib
import sqlite3
import sys
import traceback
from pathlib import Path

import pytest

from fsm_agent import Agent, open_store, tool
from fsm_agent.errors import MissingExtraError, StoreError
from fsm_agent.stores.database import OutageError
from fsm_agent.stores.store import journals, open_to_read
from fsm_agent.testing import ScriptedModel, call
from tests.stores.server import PASSWORD
from tests.stores.shop import Shop, replayed, said, until


@pytest.fixture
def shop():
    return Shop()


def shown(error):
    """All that a log would have of an error, but the lines of the tests."""
    error.__traceback__ = None
    return "".join(traceback.format_exception(error))


class Gate:
    """A hook that holds a run up, just before a tool or a model request."""

    def __init__(self, hook):
        self.reached, self.open = asyncio.Event(), asyncio.Event()
        setattr(self, hook, self.wait)

    async def wait(self, context):
        self.reached.set()
        await self.open.wait()


async def has_status(chat, status):
    async def check():
        return await chat.status() == status

    await until(check)


@pytest.mark.parametrize("below", [False, True], ids=["own", "a sub-agent's"])
@pytest.mark.parametrize(
    ("hook", "requests"), [("before_tool_execution", 1), ("before_model_call", 0)]
)
async def test_a_run_that_lost_its_hold_starts_nothing(
    shop, chat, elsewhere, sql, hook, requests, below
):
    gate, ran = Gate(hook), []
    shop.tools[1] = tool(lambda: ran.append(1), name="x", idempotent=True)
    agent = shop.agent(call("x"), "Done.", hooks=[gate])
    if below:
        agent = Agent(ScriptedModel([call("delegate", task="Go")]), tools=[agent.as_tool()])
    run, model = agent.start("Go", conversation=chat), shop.model
    await gate.reached.wait()
    sql("UPDATE fsm_agent_conversations SET holder = 1")  # as if its worker had seemed dead
    await shop.agent("Hello.").run("Hi", conversation=elsewhere)
    kept = await chat.messages()
    gate.open.set()
    with pytest.raises(StoreError, match="lost its hold"):
        await run.result()
    assert (ran, len(model.requests), await chat.messages()) == ([], requests, kept)


async def test_a_lost_hold_does_not_return_with_a_conversation_of_the_same_id(shop, chat, sql):
    run = shop.agent(call("ship", order=1), "Done.").start("Ship", conversation=chat)
    await shop.entered.wait()
    sql("UPDATE fsm_agent_conversations SET holder = 1")
    await chat.delete()
    gate = Gate("before_model_call")
    second = shop.agent("Hello.", hooks=[gate]).start("Hi", conversation=chat)
    await gate.reached.wait()
    shop.proceed.set()
    with pytest.raises(StoreError, match="lost its hold"):
        await run.result()
    gate.open.set()
    assert (await second.result()).messages == await chat.messages()


async def test_no_answer_of_the_database_need_arrive(shop, store, chat, location, tmp_path):
    """Each job is done, seems to have failed, and is done again."""
    do = store._database.do

    def twice(job, deadline=0):
        failures = [OutageError("The answer was lost.")]

        def attempt(sql):
            value = job(sql)
            if failures:
                raise failures.pop()
            return value

        return do(attempt, deadline)

    store._database.do = twice
    agent = shop.agent(call("refund", order=1), "Done.")
    paused = await agent.run("Refund", conversation=chat)
    result = await agent.resume(chat, approve=[paused.pending[0].id])
    assert (shop.refunded, await chat.messages()) == ([1], result.messages)
    assert replayed(location, tmp_path)[0].result.text == "Done."


@pytest.fixture
def outage(location, request):
    """A context in which the database takes no write."""

    @contextlib.contextmanager
    def outage():
        if location.startswith("postgresql://"):
            (server := request.getfixturevalue("server")).crash()
            try:
                yield
            finally:
                server.start()
        else:
            with contextlib.closing(sqlite3.connect(location, isolation_level=None)) as other:
                other.execute("BEGIN IMMEDIATE")
                yield

    return outage


async def test_a_short_outage_is_waited_out(shop, chat, outage):
    run = shop.agent(call("ship", order=1), "Done.").start("Ship", conversation=chat)
    await shop.entered.wait()
    with outage():
        shop.proceed.set()
        await asyncio.sleep(0.4)
        assert len(shop.model.requests) == 1
    assert (await run.result()).messages == await chat.messages()
    assert said(await chat.messages()) == ["Ship", "", "Shipped 1.", "Done."]


async def test_a_long_outage_is_an_error_and_loses_no_result(shop, location, elsewhere, outage):
    async def is_saved():
        return "Shipped 1." in said(await elsewhere.messages())

    with open_store(location, timeout=0.1) as store:
        agent, chat = shop.agent(call("ship", order=1), "Done."), store.conversation("ticket-7")
        run = agent.start("Ship", conversation=chat)
        await shop.entered.wait()
        with outage():
            shop.proceed.set()
            for attempt in (run.result(), agent.resume(chat)):
                with pytest.raises(StoreError, match=r"connect|locked|has failed") as caught:
                    await attempt
                assert PASSWORD not in shown(caught.value)
        await until(is_saved)
        await has_status(elsewhere, "crashed")
        result = await agent.resume(elsewhere)
    assert said(result.messages) == ["Ship", "", "Shipped 1.", "Done."]


async def test_a_call_that_an_outage_kept_from_starting_runs_later(shop, location, outage):
    gate = Gate("before_tool_execution")
    agent = shop.agent(call("refund", order=1), "Done.", hooks=[gate], approve=lambda call: True)
    with open_store(location, timeout=0.1) as store:
        run = agent.start("Refund", conversation=(chat := store.conversation("ticket-7")))
        await gate.reached.wait()
        with outage():
            gate.open.set()
            with pytest.raises(StoreError):
                await run.result()
        assert shop.refunded == []
        await asyncio.sleep(0.1)
        assert (await agent.run(conversation=chat)).messages[-2].content == "Refunded 1."
    assert shop.refunded == [1]


async def test_after_a_restart_another_worker_may_take_over_and_no_call_runs_twice(shop, server):
    with open_store(url := server.fresh()) as first, open_store(url) as second:
        agent = shop.agent(call("ship", order=1), "Done.")
        run = agent.start("Ship", conversation=first.conversation("a"))
        await shop.entered.wait()
        server.crash()
        server.start()
        shop.entered.clear()
        result = await agent.resume(second.conversation("a"))
        assert "outcome is unknown" in result.messages[-2].content and not shop.entered.is_set()
        shop.proceed.set()
        with pytest.raises(StoreError, match="lost its hold"):
            await run.result()
        assert await first.conversation("a").messages() == result.messages


async def test_a_full_disk_stops_the_run_until_there_is_room(tmp_path):
    def limit(pages):
        store._database.do(lambda sql: sql(f"PRAGMA max_page_count = {pages}").fetchall())

    def fetch() -> str:
        limit(1)  # which means no more than it has
        return "x" * 20_000

    agent = Agent(ScriptedModel([call("fetch"), "Done."]), tools=[fetch])
    with open_store(tmp_path / "chats.db") as store:
        with pytest.raises(StoreError, match=r"chats\.db: .* the disk is full"):
            await agent.run("Go", conversation=(chat := store.conversation("a")))
        limit(1_000_000)
        assert said((await agent.resume(chat)).messages)[2:] == ["x" * 20_000, "Done."]


@pytest.mark.parametrize(
    ("code", "complaint", "kept"),
    [("disk_full", "the disk is full", "Shipped 1."), ("check_violation", "refused", "unknown")],
)
async def test_postgres_refuses_a_write(shop, server, code, complaint, kept):
    agent, url = shop.agent(call("ship", order=1), "Done."), server.fresh()
    with open_store(url) as store:
        run = agent.start("Ship", conversation=(chat := store.conversation("a")))
        await shop.entered.wait()
        server.execute(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS"
            f" $$BEGIN RAISE 'refused' USING ERRCODE = '{code}'; END$$;"
            "CREATE TRIGGER refuse BEFORE INSERT ON fsm_agent_parts EXECUTE FUNCTION refuse()",
            url=url,
        )
        shop.proceed.set()
        with pytest.raises(StoreError, match=complaint):
            await run.result()
        await has_status(chat, "running" if code == "disk_full" else "crashed")
        server.execute("DROP TRIGGER refuse ON fsm_agent_parts", url=url)
        assert kept in (await agent.resume(chat)).messages[-2].content


async def test_closing_a_store_stops_its_runs_and_lets_go(shop, store, chat, elsewhere):
    run = shop.agent(call("ship", order=1), "Done.").start("Ship", conversation=chat)
    await shop.entered.wait()
    store.close()
    await has_status(elsewhere, "crashed")
    shop.proceed.set()
    for attempt in (run.result(), chat.messages()):
        with pytest.raises(StoreError, match="the store is closed"):
            await attempt


def test_a_newer_schema_is_refused(store, location, sql):
    sql("UPDATE fsm_agent_schema SET version = 2")
    with pytest.raises(StoreError, match=r"schema version 2, .* Upgrade fsm_agent"):
        open_store(location)


def test_a_foreign_database_is_left_alone(location, sql):
    sql("CREATE TABLE fsm_agent_parts (mine INTEGER)")
    with pytest.raises(StoreError, match="not an fsm_agent store"):
        open_store(location)
    assert sql("SELECT * FROM fsm_agent_parts") == []


def test_postgres_shares_a_database_with_other_tables(server):
    server.execute("CREATE TABLE orders (id INTEGER)", url=(url := server.fresh()))
    open_store(url).close()
    assert asyncio.run(open_to_read(url).conversations()) == []


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("notes.txt", "notes.txt: this file is not a database"),
        ("other.db", "other.db: this database is not an fsm_agent store"),
        (".", "this is a folder"),
        ("notes.txt/chats.db", "cannot be opened"),
        *((each, "path of a SQLite file") for each in ("", "a\0", None, "sqlite:///chats.db")),
        (f"mysql://agent:{PASSWORD}@db/chats", "begins with postgresql://"),
        (f"user=agent password={PASSWORD}", "begins with postgresql://"),
    ],
)
def test_what_is_no_store_is_left_as_it_is(tmp_path, monkeypatch, name, complaint):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("Buy milk.\n")
    with contextlib.closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(StoreError, match=complaint) as caught:
        open_store(name)
    assert PASSWORD not in shown(caught.value)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("password", "complaint"),
    [
        ("wrong-sesame", "password authentication failed"),
        *((each, "write @ as %40") for each in ("a@sesame", "sesame/sesame", "%sesame")),
    ],
)
def test_no_error_has_the_password(server, password, complaint):
    with pytest.raises(StoreError, match=complaint) as caught:
        open_store(server.fresh().replace(PASSWORD, password))
    assert "sesame" not in shown(caught.value)


def test_a_server_that_is_down_is_named(server):
    with open_store(url := server.fresh()) as store:
        assert "sesame" not in repr(store) + repr(store.conversation("a"))
    server.crash()
    with pytest.raises(StoreError, match=f":{server.port}/postgres: cannot connect") as caught:
        open_store(url)
    assert "sesame" not in shown(caught.value)


def test_postgres_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtraError, match='"postgres" extra'):
        open_store("postgresql://")


async def test_a_sqlite_store_is_private_and_notices_that_it_was_moved(shop, tmp_path):
    with open_store(path := tmp_path / "new folder" / "100% chats?.db") as store:
        run = shop.agent(call("ship", order=1)).start("Go", conversation=store.conversation("a"))
        await shop.entered.wait()
        assert {x.stat().st_mode & 0o777 for x in path.parent.iterdir() if x.is_file()} == {0o600}
        path.rename(tmp_path / "moved.db")
        shop.proceed.set()
        with pytest.raises(StoreError, match="moved, replaced or deleted"):
            await run.result()
    assert list(Path(f"{path}-holders").iterdir()) == []


async def test_a_store_in_memory_and_reading_make_no_file(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_store(":memory:") as store:
        await shop.agent("Hello.").run("Hi", conversation=store.conversation("a"))
        assert said(await store.conversation("a").messages()) == ["Hi", "Hello."]
    with pytest.raises(StoreError, match="No such file"):
        next(journals("chats.db"))
    assert list(tmp_path.iterdir()) == []
