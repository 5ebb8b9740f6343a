import asyncio
from datetime import UTC, datetime

import pytest

from fsm_agent import Agent, Image, Limits, Message, Retry, ToolCall, open_store
from fsm_agent.errors import BusyError, ConfigError, InputError
from fsm_agent.events import RunFinished
from fsm_agent.providers import ModelError
from fsm_agent.runtime.run import started
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.stores.shop import Shop, replayed, said, until


@pytest.fixture
def shop():
    return Shop()


async def test_a_run_sees_every_earlier_run_and_has_its_own_budgets(
    shop, chat, elsewhere, location, tmp_path
):
    agent = shop.agent(
        call("look_up", order=1), "Ten.", "Bye.", system="Be brief.", limits=Limits(iterations=2)
    )
    picture = Message("user", "How much?", images=[Image.from_bytes(b"GIF89a")])
    await agent.run(picture, conversation=chat)
    result = await agent.run("Thanks", conversation=elsewhere)
    assert (result.stop_reason, result.iterations, result.journal) == ("completed", 1, None)
    assert shop.sent == ["Be brief.", "How much?", "", '{"order":1,"total":10}', "Ten.", "Thanks"]
    assert await chat.messages() == result.messages[1:]
    assert result.messages[1] == picture
    assert replayed(location, tmp_path)[-1].result.messages == result.messages


def test_blocking_code_can_use_a_conversation(shop, chat):
    agent = shop.agent(call("refund", order=1), "Done.")
    paused = agent.run_sync("Refund", conversation=chat)
    assert agent.resume_sync(chat, approve=[paused.pending[0].id]).text == "Done."


async def test_a_system_prompt_is_for_one_run(shop, chat):
    agent = shop.agent("A", "B", "C")
    await agent.run("1", conversation=chat, system="Speak French.")
    await agent.run("2", conversation=chat)
    assert shop.sent == ["1", "A", "2"]
    await agent.run("3", conversation=chat, system="Speak French.")
    assert shop.sent == ["Speak French.", "1", "A", "2", "B", "3"]


async def test_any_text_is_an_id_and_any_text_is_kept(shop, store):
    ids = ["", " ", "a", "A", "a\0", "\ud800", "\udc00", "é", "e\u0301", "x" * 100_000, "%s ?"]
    ids += ["x" * 100_001, "'; DROP TABLE fsm_agent_parts; --", "../a"]
    agent, text = shop.agent("\0 ' ? %s \r\u2028", repeat=True), "\0 \\u0000 ],\n\r"
    for number, each in enumerate(ids):
        await agent.run(f"{number}{text}", conversation=store.conversation(each))
    assert [each.id for each in await store.conversations()] == ids[::-1]
    for number, each in enumerate(ids):
        messages = await store.conversation(each).messages()
        assert said(messages) == [f"{number}{text}", "\0 ' ? %s \r\u2028"]


async def test_a_store_lists_and_deletes(shop, store, sql):
    before = datetime.now(UTC)
    a, b, c = map(store.conversation, "abc")
    assert (await a.status(), await a.messages(), await a.pending()) == ("empty", [], [])
    for chat, order in ((a, 1), (b, 2)):
        await shop.agent(call("refund", order=order)).run("Go", conversation=chat, system=chat.id)
    await shop.agent("Hello.").run("Hi", conversation=c, system="c")
    listed = await store.conversations(limit=2)
    assert [(x.id, x.status, x.runs) for x in listed] == [("c", "completed", 1), ("b", "paused", 1)]
    assert before <= listed[1].updated <= listed[0].updated <= datetime.now(UTC)
    waiting = [(x.id, [each.arguments for each in x.pending]) for x in await store.pending()]
    assert waiting == [("a", [{"order": 1}]), ("b", [{"order": 2}])]

    for chat in (a, c, c):
        await chat.delete()
    assert [each.id for each in await store.conversations(limit=0)] == ["b"]
    assert (await a.status(), said(await b.messages())) == ("empty", ["Go", ""])
    await b.delete()
    assert sql("SELECT count(*) FROM fsm_agent_parts") == [(0,)]
    assert sql("SELECT count(*) FROM fsm_agent_texts WHERE length(owner) > 0") == [(0,)]
    await shop.agent("Hello.").run("Anew", conversation=a)
    assert shop.sent == ["Anew"]


async def test_another_worker_approves_and_a_repeat_runs_nothing(shop, chat, elsewhere):
    paused = await shop.agent(call("refund", order=12)).run("Refund", conversation=chat)
    assert (await elsewhere.status(), await elsewhere.pending()) == ("paused", paused.pending)
    assert await elsewhere.messages() == paused.messages
    agent = shop.agent("Done.")
    for source in (elsewhere, chat, paused):
        result = await agent.resume(source, approve=(each.id for each in paused.pending))
        assert (result.text, result.iterations, shop.refunded) == ("Done.", 2, [12])
    assert (await chat.status(), await chat.pending()) == ("completed", [])


async def test_a_paused_result_resumes_through_its_store(shop, chat):
    agent = shop.agent(call("refund", order=1), call("refund", order=2), "Done.")
    first = await agent.run("Refund", conversation=chat)
    second = await agent.resume(first, approve=[first.pending[0].id])
    with pytest.raises(InputError, match="moved on"):
        await agent.resume(first, approve=[second.pending[0].id])
    await agent.resume(second, deny={second.pending[0].id: "Too much."})
    assert (shop.refunded, await chat.status()) == ([1], "completed")
    assert "Too much." in (await chat.messages())[-2].content


async def test_a_new_prompt_closes_a_pause(shop, chat, elsewhere, location, tmp_path):
    run = shop.agent([call("refund", order=1), call("ship", order=1)]).start(
        "Refund", conversation=chat
    )
    run.follow_up("And mail me.")
    paused = await run.result()
    await shop.agent("Fine.", "Sure.").run("Never mind", conversation=elsewhere)
    *_, refund, ship, follow_up, prompt = shop.sent
    assert "was not run" in refund and "was not run" in ship
    assert (follow_up, prompt, await chat.pending()) == ("And mail me.", "Never mind", [])
    with pytest.raises(InputError, match="of an earlier run"):
        await shop.agent().resume(chat, approve=[paused.pending[0].id])
    assert (shop.refunded, shop.entered.is_set()) == ([], False)
    assert [x.result.stop_reason for x in replayed(location, tmp_path)] == [
        "cancelled",
        "completed",
    ]


async def test_an_old_approval_cannot_cover_a_later_call(shop, chat):
    ids = []
    for order in range(4):
        agent = shop.agent(ToolCall("call_0", "refund", f'{{"order": {order}}}'))
        ids.append((await agent.run("Refund", conversation=chat)).pending[0].id)
    assert len(set(ids)) == 4
    for each in ids[:-1]:
        with pytest.raises(InputError, match="of an earlier run"):
            await agent.resume(chat, approve=each)
    await shop.agent("Done.").resume(chat, approve=ids[-1])
    assert shop.refunded == [3]


class Unreachable:
    def connect(self):
        raise ConfigError("The tool server is away.")


@pytest.mark.parametrize(
    ("prompt", "options", "arguments", "complaint"),
    [
        (" ", {}, {}, "prompt is empty"),
        ("Hi", {"history": ["Earlier"]}, {}, "only begin an empty conversation"),
        ("Hi", {"journal": "run.jsonl"}, {}, "takes no journal"),
        ("Hi", {"model": "nowhere/model"}, {}, "nowhere"),
        ("Hi", {}, {"tools": [Unreachable()]}, "tool server is away"),
        (None, {"system": "Other."}, {}, "keeps its system"),
    ],
)
async def test_a_run_that_cannot_start_changes_nothing(
    shop, chat, elsewhere, prompt, options, arguments, complaint
):
    paused = await shop.agent(call("refund", order=1)).run("Refund", conversation=chat)
    with pytest.raises(InputError, match=complaint):
        await shop.agent("Hello.", **arguments).run(prompt, conversation=chat, **options)
    await shop.agent("Done.").resume(elsewhere, approve=[paused.pending[0].id])
    assert shop.refunded == [1]


async def test_an_empty_conversation_needs_a_prompt_or_a_history(shop, store, chat, sql):
    agent = shop.agent("B", "C")
    with pytest.raises(InputError, match="needs a prompt"):
        await agent.run(conversation=chat)
    with pytest.raises(InputError, match="nothing to resume"):
        await agent.resume(chat)
    with pytest.raises(InputError, match=r"store\.conversation\(id\)"):
        await agent.run("Hi", conversation="ticket-7")
    with pytest.raises(InputError, match="must be text"):
        store.conversation(7)
    assert sql("SELECT count(*) FROM fsm_agent_conversations") == [(0,)]
    await agent.run("2", conversation=chat, history=["1", Message("assistant", "A")])
    await agent.run("3", conversation=chat)
    assert shop.sent == ["1", "A", "2", "B", "3"]


async def test_without_a_prompt_it_goes_on(shop, chat):
    turns = (ModelError("Down.", "retry"), call("look_up", order=1), call("refund", order=1), "Ok.")
    agent = shop.agent(*turns, retry=Retry(retries=0))
    assert (await agent.run("Refund", conversation=chat)).stop_reason == "error"
    spent = await agent.run(conversation=chat, limits=Limits(iterations=1))
    assert (spent.stop_reason, await chat.status()) == ("max_iterations",) * 2
    for _ in range(2):
        assert (await agent.run(conversation=chat)).stop_reason == "paused"
    for _ in range(2):  # the second finds nothing left to do
        assert (await agent.run(conversation=chat, approve=lambda call: True)).text == "Ok."
    assert (len(shop.model.requests), shop.refunded) == (4, [1])
    assert [each.content for each in await chat.messages() if each.from_person] == ["Refund"]


async def test_one_writer_at_a_time(shop, chat, elsewhere):
    agent = shop.agent(call("ship", order=1), "Done.", "Again.")
    run = agent.start("Ship", conversation=chat)
    await started(run)
    await shop.entered.wait()
    for each in (chat, elsewhere):
        assert (await each.status(), said(await each.messages())) == ("running", ["Ship", ""])
        for attempt in (agent.run("Hi", conversation=each), agent.resume(each), each.delete()):
            with pytest.raises(BusyError, match="'ticket-7': the conversation is busy"):
                await attempt
    second = agent.start("Hi", conversation=chat)
    with pytest.raises(BusyError):
        await started(second)
    with pytest.raises(BusyError):
        await second.events()
    assert not second.steer("Hello?")
    shop.proceed.set()
    async for event in run:
        if isinstance(event, RunFinished):  # by then it has let go
            assert (await agent.run("More", conversation=elsewhere)).text == "Again."


async def test_a_run_can_be_controlled_before_it_is_loaded(shop, chat, elsewhere):
    agent = shop.agent("Hello.")
    run = agent.start("Hi", conversation=chat)
    assert (run.snapshot().state, run.steer("In French.")) == ("Ready", True)
    assert [text async for text in run.stream_text()] == ["Hello."]
    assert (shop.sent, run.snapshot().iterations) == (["Hi", "In French."], 1)
    (run := agent.start("Stop", conversation=elsewhere)).cancel()
    assert ((await run.result()).stop_reason, await chat.status()) == ("cancelled",) * 2
    assert len(shop.model.requests) == 1


@pytest.mark.parametrize("rounds", [1, 2, 5, 20])
async def test_cancelling_every_task_lets_go(shop, chat, elsewhere, rounds):
    before = asyncio.all_tasks()
    shop.agent(call("ship", order=1)).start("Ship", conversation=chat)
    for _ in range(rounds):
        await asyncio.sleep(0)
    while tasks := asyncio.all_tasks() - before:
        for each in tasks:
            each.cancel()
        await asyncio.sleep(0)

    async def can_run():
        try:
            return await shop.agent("Hello.").run("Hi", conversation=elsewhere)
        except BusyError:
            return False

    await until(can_run)
    assert shop.sent[-1] == "Hi"


async def test_a_call_that_waits_for_an_approver_is_listed(shop, store, chat):
    async def approve(call):
        await until(store.pending)
        return await chat.pending() == [call] and await chat.status() == "running"

    await shop.agent(call("refund", order=1), "Ok.", approve=approve).run("Go", conversation=chat)
    assert (shop.refunded, await store.pending()) == ([1], [])


async def test_a_sub_agents_call_is_approved_from_another_worker(shop, chat, elsewhere):
    def lead(own, childs):
        child = shop.agent(*childs)
        return Agent(ScriptedModel(own), tools=[child.as_tool("billing")])

    turns = [call("billing", task="Refund 3")], [call("look_up", order=3), call("refund", order=3)]
    first = await lead(*turns).run("Refund", conversation=chat)
    paused = await lead(*turns).run("Try again", conversation=chat)
    assert "waiting for approval of refund, which did not run" in paused.messages[2].content
    [waiting] = await elsewhere.pending()
    assert (waiting.name, waiting.id == first.pending[0].id) == ("refund", False)
    result = await lead(["All done."], ["Paid."]).resume(elsewhere, approve=[waiting.id])
    assert (said(result.messages[-2:]), shop.refunded) == (["Paid.", "All done."], [3])


async def test_a_spec_that_does_not_end_on_cancel_keeps_its_pause(shop, chat, tmp_path):
    text = (needs.ROOT / "specs/agent_loop.yaml").read_text(encoding="utf-8")
    row = "  - {from: Paused, event: unattended"
    (spec := tmp_path / "spec.yaml").write_text(
        text.replace(row, f"  - {{from: Paused, event: cancel, when: [has_calls]}}\n{row}")
    )
    agent = shop.agent(call("refund", order=1), spec=spec)
    await agent.run("Refund", conversation=chat)
    with pytest.raises(ConfigError, match="Resume it first"):
        await agent.run("Never mind", conversation=chat)
    assert await chat.status() == "paused"


async def test_many_conversations_share_a_few_connections(location):
    arrived, everyone = [], asyncio.Event()

    async def meet() -> str:
        arrived.append(1)
        if len(arrived) == 100:
            everyone.set()
        await everyone.wait()
        return "Met."

    model = ScriptedModel([lambda x: call("meet") if len(x.messages) == 1 else "Ok."], repeat=True)
    agent = Agent(model, tools=[meet])
    with open_store(location, connections=3) as store:
        runs = (agent.run("Go", conversation=store.conversation(str(n))) for n in range(100))
        assert {each.text for each in await asyncio.gather(*runs)} == {"Ok."}
