"""What carries over from run to run, and what that takes to store."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent import Agent, Compaction, Limits, Memory, Move, Phase, Rule, events, replay
from fsm_agent.errors import DivergenceError, JournalError, StoreError
from fsm_agent.stores import packing
from fsm_agent.testing import ScriptedModel, call
from tests.stores.shop import Shop, replayed, said

SHORT = Compaction(at_tokens=600)
ONCE = Rule("one look an order", "look_up", at_most=1, per=lambda args: args["order"])
ORDERS = {"orders": Memory("look_up", key=lambda args: args["order"])}
KNOWN = Rule("known", "ship", check=lambda args, orders: args["order"] in orders)


@pytest.fixture
def shop():
    (shop := Shop()).proceed.set()
    return shop


async def chatter(shop, chat, runs=12, **arguments):
    agent = shop.agent("word " * 80, repeat=True, compaction=SHORT, **arguments)
    for number in range(runs):
        await agent.run(f"Question {number}", conversation=chat)


def broken(result):
    return [each.rule for each in result.violations]


async def test_a_summary_is_paid_for_once_and_the_record_keeps_everything(
    chat, elsewhere, location, tmp_path
):
    def turn(request):
        return "word " * 80 if request.messages[0].content == "Be kind." else "The gist."

    model, heard, results = ScriptedModel([turn], repeat=True), [], []
    compaction = Compaction(at_tokens=1_000, summarize=True)
    agent = Agent(model, system="Be kind.", compaction=compaction)
    for number in range(30):
        each = (chat, elsewhere)[number % 2]
        results.append(await agent.run(f"Q{number}", conversation=each, on_event=heard.append))
    summaries = sum(isinstance(each, events.Compacted) for each in heard)
    assert 3 <= summaries <= 7 and len(model.requests) == 30 + summaries
    last = said(model.requests[-1].messages)
    assert last[:2] == ["Be kind.", "Q0"] and "The gist." in last[2] and len(last) < 30
    assert said(await chat.messages())[::2] == [f"Q{number}" for number in range(30)]
    found = replayed(location, tmp_path)
    assert [each.result.messages for each in found] == [each.messages for each in results]


async def test_a_run_that_paused_after_a_compaction_passes_it_on(shop, chat):
    await chatter(shop, chat, 4)
    agent = shop.agent(call("refund", order=1), "Fine.", compaction=Compaction(at_tokens=400))
    paused = await agent.run("Refund", conversation=chat)
    shortened = shop.sent
    assert len(shortened) < len(paused.messages) - 1
    await shop.agent("Fine.").run("No", conversation=chat)
    assert shop.sent[:-3] == shortened


async def test_rules_and_memories_outlast_compaction(shop, chat, elsewhere, location, tmp_path):
    guards = {"rules": [ONCE, KNOWN], "remember": ORDERS}
    await shop.agent(call("look_up", order=1), "Ok.", **guards).run("Look", conversation=chat)
    await chatter(shop, chat, **guards)
    assert not any("total" in each for each in shop.sent)
    calls = [call("look_up", order=1), call("ship", order=1), call("ship", order=2)]
    result = await shop.agent(calls, "Ok.", **guards).run("Again", conversation=elsewhere)
    assert (broken(result), result.messages[-3].content) == ([ONCE.name, "known"], "Shipped 1.")
    assert replayed(location, tmp_path)[-1].result.violations == result.violations


@pytest.mark.parametrize("first", [[], [ONCE]], ids=["a new rule", "another agent between"])
async def test_a_rule_counts_the_calls_of_runs_that_did_not_have_it(shop, chat, first):
    await shop.agent(call("look_up", order=1), "Ok.", rules=first).run("1", conversation=chat)
    await shop.agent(call("look_up", order=2), "Ok.").run("2", conversation=chat)
    await chatter(shop, chat)
    calls = [call("look_up", order=order) for order in (1, 2, 3)]
    result = await shop.agent(calls, "Ok.", rules=[ONCE]).run("Again", conversation=chat)
    assert broken(result) == [ONCE.name] * 2
    assert '"order":3' in result.messages[-2].content


async def test_rules_count_a_closed_run_a_seeded_history_and_a_sub_agent(shop, chat):
    seed = await shop.agent(call("look_up", order=1), "Ok.", rules=[ONCE]).run("1")
    child = shop.agent(call("look_up", order=2), "Ok.").as_tool("child")
    arguments = {"tools": [*shop.tools, child], "rules": [ONCE]}
    turns = call("child", task="2"), call("look_up", order=3), call("refund", order=3)
    await shop.agent(*turns, **arguments).run("2", conversation=chat, history=seed.messages)
    await chatter(shop, chat, 1)
    calls = [call("look_up", order=order) for order in (1, 2, 3, 4)]
    result = await shop.agent(calls, "Ok.", **arguments).run("Again", conversation=chat)
    assert broken(result) == [ONCE.name] * 3


async def test_a_rule_of_one_run_starts_again(shop, chat):
    rules = [Rule("once a run", "look_up", at_most=1, scope="run")]
    for order in (1, 2):
        agent = shop.agent(call("look_up", order=order), "Ok.", rules=rules)
        assert broken(await agent.run("Look", conversation=chat)) == []


async def test_the_phase_goes_on_until_it_finishes(shop, chat):
    phases = {
        "find": Phase(tools=["look_up"], next=[Move(after="look_up", to="send")]),
        "send": Phase(tools=["ship", "refund"], next=[Move(after="ship", to="$finish")]),
    }

    async def phase_after(*turns):
        return (await shop.agent(*turns, phases=phases).run("Go", conversation=chat)).phase

    assert await phase_after(call("look_up", order=1), call("refund", order=1)) == "send"
    await chatter(shop, chat, phases=phases)
    assert await phase_after("Still here.") == "send"
    await phase_after(call("ship", order=1))
    assert await phase_after("Anew.") == "find"


async def test_storage_grows_with_what_is_new(shop, chat, sql):
    def stored():
        tables = ("fsm_agent_parts", "fsm_agent_texts")
        return sum(sql(f"SELECT sum(length(data)) FROM {each}")[0][0] for each in tables)

    orders, sizes = iter(range(100, 999)), []

    def turn(request):
        return call("look_up", order=next(orders)) if request.messages[-1].from_person else "Ok."

    agent = shop.agent(turn, repeat=True, system="Rules. " * 3_000, rules=[ONCE], remember=ORDERS)
    for _ in range(60):
        await agent.run("Next", conversation=chat)
        sizes.append(stored())
    early, late = sizes[10] - sizes[5], sizes[59] - sizes[54]
    assert late < early * 1.05 and late / 5 < 6_000


PIECES = st.lists(st.sampled_from(["],", "]", ",", "a", "é", "[1"]), max_size=20).map("".join)


@given(PIECES, PIECES)
def test_a_ledger_is_put_together_exactly(old, new):
    assert packing.edited(old, packing._edits(old, new)) == new


async def test_keys_stay_out_of_the_store(shop, chat, sql):
    key = "sk-" + "k" * 40

    def note(text: str) -> str:
        return "Noted."

    model = ScriptedModel([call("note", text=key), f"{key} " * 60, call("note", text=key + "2")])
    model.secrets = (key,)
    agent = Agent(
        model,
        tools=[note],
        system=key,
        compaction=Compaction(at_tokens=300),
        remember={"notes": Memory("note", value=lambda args: args["text"])},
        rules=[Rule("ask", "note", when=lambda args: args["text"][-1] == "2", otherwise="ask")],
    )
    await agent.run(f"My key is {key}", conversation=chat)
    assert (await agent.run("And?", conversation=chat)).pending
    for table in ("conversations", "parts", "texts"):
        rows = repr(sql(f"SELECT * FROM fsm_agent_{table}"))
        assert key not in rows and "key left out" in rows


@pytest.mark.parametrize(
    ("table", "old", "new"),
    [
        ("parts WHERE kind = 'messages' AND run = 1", b"First", b"Forged"),
        ("parts WHERE kind = 'journal' AND run = 2", b"order", b"other"),
        ("texts", b"Be kind", b"Be rude"),
        ("texts", b'"iterations":7', b'"iterations":8'),
    ],
)
async def test_a_change_behind_its_back_shows(shop, chat, sql, location, table, old, new):
    turns = "Hello.", call("refund", order=12)
    agent = shop.agent(*turns, system="Be kind.", limits=Limits(iterations=7))
    for prompt in ("First", "Second"):
        paused = await agent.run(prompt, conversation=chat)
    for (data,) in sql(f"SELECT data FROM fsm_agent_{table}"):
        statement = f"UPDATE fsm_agent_{table.split()[0]} SET data = ? WHERE data = ?"
        sql(statement, data.replace(old, new), data)
    with pytest.raises(JournalError, match=r"'ticket-7', run 2, line \d+: .* checksum"):
        await agent.resume(chat, approve=[paused.pending[0].id])
    with pytest.raises(DivergenceError, match="checksum"):
        replay(location)
    assert shop.refunded == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE fsm_agent_parts SET data = substr(data, 1, 9)",
        "UPDATE fsm_agent_conversations SET carry = id",
        "DELETE FROM fsm_agent_texts",
        "DELETE FROM fsm_agent_parts",
    ],
)
async def test_a_damaged_conversation_is_named_and_can_be_deleted(shop, chat, sql, damage):
    agent = shop.agent(call("refund", order=1))
    await agent.run("Refund", conversation=chat)
    sql(damage)
    for attempt in (chat.messages(), agent.resume(chat), agent.run("Hi", conversation=chat)):
        with pytest.raises(StoreError, match="'ticket-7': the conversation is damaged"):
            await attempt
    await chat.delete()
    assert await chat.status() == "empty"
