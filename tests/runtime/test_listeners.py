import asyncio
import gc

import pytest

from fsm_agent import Agent, events
from fsm_agent.errors import ConfigError
from fsm_agent.runtime.listeners import BACKLOG
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import other_tasks

LONG = "w " * (BACKLOG * 2)


async def test_events_come_in_the_order_that_things_happened(bench):
    run = bench.agent(call("note"), "Done").start("Go")
    seen = await run.events()
    assert [getattr(each, "target", type(each).__name__) for each in seen] == [
        *("AwaitingModel", "Streaming", "TokensSpent", "ReplyReceived"),
        *("ExecutingTools", "ToolStarted", "ToolFinished", "Ready"),
        *("AwaitingModel", "Streaming", "TextDelta", "TokensSpent", "ReplyReceived"),
        *("Terminated", "RunFinished"),
    ]
    assert seen[-1].result is await run.result()


async def test_slow_readers_and_callbacks_all_get_everything(bench):
    called, awaited = [], []

    async def slowly(event):
        await asyncio.sleep(0)
        awaited.append(event)

    run = bench.agent(LONG).start("Go", on_event=called.append)
    reader, text = aiter(run), run.stream_text()
    await run.result()
    assert [event async for event in reader] == called
    assert "".join([piece async for piece in text]) == LONG
    await bench.agent(LONG).run("Go", on_event=slowly)
    assert (awaited[:-1], other_tasks()) == (called[:-1], set())


async def test_a_first_reader_may_be_late(bench):
    run = bench.agent("All of it").start("Go")
    await run.result()
    assert "".join([piece async for piece in run.stream_text()]) == "All of it"


@pytest.mark.parametrize("left_early", [False, True])
async def test_events_that_nobody_reads_do_not_pile_up(bench, left_early):
    def alive():
        gc.collect()
        return sum(type(each) is events.TextDelta for each in gc.get_objects())

    before = alive()
    run = bench.agent(LONG).start("Go")
    if left_early:
        async for _ in run:
            break
    assert (await run.result()).text == LONG
    assert alive() - before <= (0 if left_early else BACKLOG)


@pytest.mark.parametrize("sync", [False, True])
async def test_a_broken_callback_does_not_end_the_run(bench, caplog, sync):
    async def broken(event):
        raise KeyError

    result = await bench.agent("Done").run("Go", on_event=(lambda event: {}[1]) if sync else broken)
    assert (result.text, "KeyError" in caplog.text) == ("Done", True)


async def test_a_reader_hears_why_a_run_could_not_start(tmp_path):
    class Missing(ScriptedModel):
        async def prepare(self):
            raise ConfigError("No such model")

    run = Agent(Missing([])).start("Go", journal=tmp_path / "j")
    for wait in (run.events, run.result):
        with pytest.raises(ConfigError, match="No such model"):
            await wait()
    assert not (tmp_path / "j").exists()


async def test_a_snapshot_shows_the_run_and_does_not_follow_it(bench):
    run = bench.agent([call("hold"), call("note")], "Done").start("Go")
    async for event in run:
        if isinstance(event, events.ToolFinished):
            break
    view = run.snapshot()
    bench.release.set()
    await run.result()
    assert (view.state, view.iterations, view.usage.total_tokens > 0) == ("ExecutingTools", 1, True)
    assert [each.content for each in view.messages] == ["Go", "", "noted"]


async def test_a_callback_that_cannot_catch_up_is_warned_of(caplog):
    async def stuck(event):
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(["Done"]), hook_timeout=0.05)
    assert (await agent.run("Go", on_event=stuck)).text == "Done"
    assert "missed events" in caplog.text
