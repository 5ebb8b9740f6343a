"""What a store costs, on SQLite and on a PostgreSQL that syncs to disk.

    python -m tests.benchmarks.stores

CPU is this process's, with its threads. The model is the mock on loopback.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from fsm_agent import Agent, Compaction, Limits, open_store
from fsm_agent.stores import tables
from tests.benchmarks.server import mock_url
from tests.stores.server import Server

CONNECTIONS = 20


async def lookup(key: str) -> str:
    """Look up a key."""
    return "x" * 1_000


def agent(url, scenario, **more):
    more |= {"base_url": url, "api_key": "dummy", "limits": Limits(iterations=100)}
    return Agent(f"openai/{scenario}", tools=[lookup], **more)


async def timed(work):
    """Milliseconds of CPU, and on the clock."""
    cpu, clock = time.process_time(), time.perf_counter()
    result = await work
    assert result.stop_reason == "completed", result
    return (time.process_time() - cpu) * 1e3, (time.perf_counter() - clock) * 1e3


def medians(samples):
    return [statistics.median(each) for each in zip(*samples, strict=True)]


async def crowd(url, store):
    served, began = agent(url, "loop:3"), time.perf_counter()
    chats = [store.conversation(f"crowd {at}") for at in range(1_000)]
    results = await asyncio.gather(*(served.run("Go", conversation=each) for each in chats))
    done = sum(each.stop_reason == "completed" for each in results)
    return f"{done:,} of 1,000 complete, in {time.perf_counter() - began:.1f} s"


def fill(store, first, last):
    """Copies of the rows of one real conversation."""
    database, model = store._database, tables.key_of("c0")

    def job(sql):
        row = tables.row(sql, model)
        parts = sql(
            "SELECT kind, run, place, data FROM fsm_agent_parts WHERE conversation = ?", [model]
        ).fetchall()
        texts = sql("SELECT digest, data FROM fsm_agent_texts WHERE owner = ?", [model]).fetchall()
        keys = {f"c{at}": tables.key_of(f"c{at}") for at in range(first, last)}
        with database.transaction(sql):
            rows = [(key, name.encode(), *row[1:]) for name, key in keys.items()]
            tables._insert(sql, "fsm_agent_conversations", rows)
            for table, each in (("parts", parts), ("texts", texts)):
                copies = [(key, *values) for key in keys.values() for values in each]
                tables._insert(sql, f"fsm_agent_{table}", copies)

    database.do(job)


async def opening(url, store):
    served, found = agent(url, "long:20"), []
    await served.run("Go", conversation=store.conversation("c0"))
    for first, last in ((1, 100), (100, 100_000)):
        fill(store, first, last)
        chats = (store.conversation(f"c{at}") for at in range(first, last, last // 100))
        found.append(medians([await timed(served.run("Go", conversation=x)) for x in chats])[1])
    return "{:.1f} ms among 100, {:.1f} ms among 100,000".format(*found)


async def length(url, store):
    compaction = Compaction(at_tokens=2_000, summarize=True)
    served, chat = agent(url, "long:20", compaction=compaction), store.conversation("long")
    samples = [await timed(served.run("word " * 40, conversation=chat)) for _ in range(1_025)]
    early, late = (statistics.mean(x[0] for x in samples[at - 25 : at + 25]) for at in (100, 1_000))
    return f"{early:.1f} ms at the 100th, {late:.1f} ms at the 1,000th"


async def turns(url, store):
    found = []
    for count, repeats in ((50, 15), (1, 200)):
        served, bare, kept = agent(url, f"loop:{count}"), [], []
        for at in range(repeats):
            bare.append(await timed(served.run("Go")))
            chat = store.conversation(f"turns {count} {at}")
            kept.append(await timed(served.run("Go", conversation=chat)))
        alone, both = (medians(each)[0] / count for each in (bare, kept))
        found.append(f"{alone:.2f} + {both - alone:.2f} ms in a run of {count}")
    return "; ".join(found)


def main():
    with mock_url() as url, Server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        for case in (crowd, opening, length, turns):
            for name, location in (
                ("SQLite", Path(folder, f"{case.__name__}.db")),
                ("PostgreSQL", server.fresh()),
            ):
                with open_store(location, connections=CONNECTIONS) as store:
                    print(f"{case.__name__}, {name}: {asyncio.run(case(url, store))}", flush=True)


if __name__ == "__main__":
    main()
